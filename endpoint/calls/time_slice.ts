import { ITEMS_PER_CLOCK_READ, SLICES_PER_SLEEP, STREAM_SLICE_MS } from "../../limits.ts";
import type { Clock } from "../../session/clock.ts";
import { afterIo } from "../runtime.ts";

const slices = new WeakMap<Clock, TimeSlice>();

/**
 * A generator that never waits runs in microtasks, where it keeps every link from being read. So all
 * the streams of a process share a slice of time, and stop together when it is used up.
 */
export class TimeSlice {
  readonly #clock: Clock;
  #startedAt: number;
  #items = 0;
  #slices = 0;
  #next: Promise<void> | undefined;

  static of(clock: Clock): TimeSlice {
    if (!slices.has(clock)) slices.set(clock, new TimeSlice(clock));
    return slices.get(clock)!;
  }

  private constructor(clock: Clock) {
    this.#clock = clock;
    this.#startedAt = clock.now();
  }

  /** Counts one item. */
  isUsedUp(): boolean {
    if (this.#next) return true;
    if (++this.#items % ITEMS_PER_CLOCK_READ !== 0) return false;
    return this.#clock.now() - this.#startedAt >= STREAM_SLICE_MS;
  }

  next(): Promise<void> {
    return this.#next ??= new Promise<void>((resolve) => {
      // Deno looks at its sockets only every sixty turns or so, unless it gets to sleep.
      if (++this.#slices % SLICES_PER_SLEEP === 0) this.#clock.after(1, resolve);
      else afterIo(resolve);
    }).then(() => {
      this.#next = undefined;
      this.#startedAt = this.#clock.now();
    });
  }
}
