import type { Clock, Timer } from "../clock.ts";

export interface Beater {
  beat(now: number): void;
}

interface Slot {
  timer: Timer;
  beaters: Set<Beater>;
}

const beatsByClock = new WeakMap<Clock, Beats>();

/** The heartbeats of every link on one clock. Those that are due together share a timer. */
export class Beats {
  readonly clock: Clock;
  readonly #slots = new Map<number, Slot>();

  private constructor(clock: Clock) {
    this.clock = clock;
  }

  static of(clock: Clock): Beats {
    if (!beatsByClock.has(clock)) beatsByClock.set(clock, new Beats(clock));
    return beatsByClock.get(clock)!;
  }

  add(beater: Beater, dueAt: number): void {
    let slot = this.#slots.get(dueAt);
    if (!slot) {
      const timer = this.clock.after(Math.ceil(dueAt - this.clock.now()), () => this.#run(dueAt));
      this.#slots.set(dueAt, slot = { timer, beaters: new Set() });
    }
    slot.beaters.add(beater);
  }

  remove(beater: Beater, dueAt: number): void {
    const slot = this.#slots.get(dueAt);
    if (!slot?.beaters.delete(beater) || slot.beaters.size > 0) return;
    slot.timer.cancel();
    this.#slots.delete(dueAt);
  }

  #run(dueAt: number): void {
    // A timer may fire a little early, and a beat must not be put back in the slot that is running.
    const now = Math.max(dueAt, this.clock.now());
    // One beat may stop another link, which then leaves this set before its turn.
    for (const beater of this.#slots.get(dueAt)!.beaters) beater.beat(now);
    this.#slots.delete(dueAt);
  }
}
