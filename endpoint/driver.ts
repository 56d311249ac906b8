/**
 * Runs all of a process's sessions. The links that have something to write wait in one list, and are
 * written to in one go. The sessions that are due at the same millisecond share one timer.
 */
import { BATCH_DELAY_MS, LINKS_PER_FLUSH } from "../limits.ts";
import type { Clock, Timer } from "../session/clock.ts";
import { RESOLVED } from "./promises.ts";
import { atEndOfTurn } from "./runtime.ts";
import type { SessionHost } from "./session_host.ts";
import type { WritePump } from "./write_pump.ts";

/** One timer, and the sessions that are due when it fires. */
export interface Slot {
  at: number;
  hosts: Set<SessionHost>;
  timer: Timer;
}

const drivers = new WeakMap<Clock, Driver>();

export class Driver {
  readonly clock: Clock;
  readonly #slots = new Map<number, Slot>();
  /** The links to write to in the next microtask, and once the application has yielded. */
  #soon: WritePump[] = [];
  #later: WritePump[] = [];
  /**
   * When any link last took a write. Timing each link by itself would make every one of them overdue
   * whenever writing to all of them takes a while, and a fan-out would then never batch.
   */
  #lastWriteAt = -Infinity;

  /** A process has one clock, unless it is a test. */
  static of(clock: Clock): Driver {
    if (!drivers.has(clock)) drivers.set(clock, new Driver(clock));
    return drivers.get(clock)!;
  }

  private constructor(clock: Clock) {
    this.clock = clock;
  }

  /** Whether any link waits for the application to yield. */
  get hasLater(): boolean {
    return this.#later.length > 0;
  }

  /** Whether no link has been written to for a while. If so, it records the caller's write as the latest. */
  claimWrite(now: number): boolean {
    if (now - this.#lastWriteAt < BATCH_DELAY_MS) return false;
    this.#lastWriteAt = now;
    return true;
  }

  addSoon(pump: WritePump): void {
    if (this.#soon.push(pump) === 1) RESOLVED.then(this.#microtask);
  }

  addLater(pump: WritePump): void {
    if (this.#later.push(pump) === 1) atEndOfTurn(this.#turnEnded);
  }

  /** Moves the session to the timer of its deadline. */
  schedule(host: SessionHost): void {
    const at = Math.ceil(host.life.deadline);
    const old = host.slot;
    if (old?.at === at) return;
    if (old?.hosts.delete(host) && old.hosts.size === 0) this.#remove(old);
    host.slot = at < Infinity ? this.#slots.get(at) ?? this.#addSlot(at) : undefined;
    host.slot?.hosts.add(host);
  }

  readonly #microtask = (): void => {
    const pumps = this.#soon;
    const now = this.#lastWriteAt = this.clock.now();
    this.#soon = [];
    for (const pump of pumps) pump.writeSoon(now);
  };

  readonly #turnEnded = (): void => {
    const pumps = this.#later;
    this.#later = [];
    this.#writeFrom(pumps, 0);
  };

  #writeFrom(pumps: WritePump[], start: number): void {
    const now = this.#lastWriteAt = this.clock.now();
    const end = Math.min(pumps.length, start + LINKS_PER_FLUSH);
    for (let index = start; index < end; index++) pumps[index].writeLater(now);
    if (end < pumps.length) RESOLVED.then(() => this.#writeFrom(pumps, end));
  }

  #addSlot(at: number): Slot {
    const timer = this.clock.after(Math.max(0, at - this.clock.now()), () => this.#fire(slot));
    const slot = { at, hosts: new Set<SessionHost>(), timer };
    this.#slots.set(at, slot);
    return slot;
  }

  #remove(slot: Slot): void {
    slot.timer.cancel();
    if (this.#slots.get(slot.at) === slot) this.#slots.delete(slot.at);
  }

  #fire(slot: Slot): void {
    // A timer can fire a little early.
    const now = Math.max(slot.at, this.clock.now());
    this.#remove(slot);
    for (const host of slot.hosts) {
      host.slot = undefined;
      host.inOwnContext(() => host.life.tick(now));
      this.schedule(host);
    }
  }
}
