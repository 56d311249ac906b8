import { BATCH_DELAY_MS, WRITE_BYTES } from "../limits.ts";
import type { Clock } from "../session/clock.ts";
import type { Scheduler } from "../session/scheduler.ts";
import type { Link } from "../transport/link.ts";
import { atEndOfTurn } from "./runtime.ts";

const RESOLVED = Promise.resolve();
/** Reading the clock costs as much as a small send, so a busy turn does it only this often. */
const WAKES_PER_CLOCK_READ = 64;
const LONE_WAKES = 2;

/**
 * When any link last took a write. Timing each link by itself would make every one of them overdue
 * whenever writing to all of them takes a while, and a fan-out would then never batch.
 */
const lastWrites = new WeakMap<Clock, { at: number }>();

/**
 * Decides when a link is written to. A lone message leaves in the next microtask. Messages that keep
 * coming leave together, when the application yields, a write's worth is ready, or time is up.
 */
export class WritePump {
  /** Whether a write has started since the owner last cleared this. */
  wrote = false;
  readonly #link: Link;
  readonly #clock: Clock;
  readonly #onError: (error: unknown) => void;
  #scheduler: Scheduler | undefined;
  /** Bytes that go before the scheduler's, or after it has gone. */
  readonly #queue: Uint8Array[] = [];
  #onDrained: (() => void) | undefined;
  #writing: Uint8Array | undefined;
  #writingFor: Scheduler | undefined;
  /** Whether to write again as soon as the link has taken the pending write. */
  #due = false;
  #microtaskQueued = false;
  #turnWatched = false;
  #wakes = 0;
  #readyBytes = 0;
  readonly #lastWrite: { at: number };
  #lastWriteWakes = 0;

  constructor(link: Link, clock: Clock, onError: (error: unknown) => void) {
    this.#link = link;
    this.#clock = clock;
    this.#onError = onError;
    this.#lastWrite = lastWrites.get(clock) ?? { at: -Infinity };
    lastWrites.set(clock, this.#lastWrite);
  }

  pullFrom(scheduler: Scheduler | undefined): void {
    this.#scheduler = scheduler;
  }

  /** Writes bytes of the caller's own, and calls back when the link has taken them. */
  write(bytes: Uint8Array, onDrained?: () => void): void {
    this.#queue.push(bytes);
    this.#onDrained = onDrained;
    this.#flush();
  }

  readonly wake = (bytes: number): void => {
    const wakes = ++this.#wakes;
    if ((this.#readyBytes += bytes) >= WRITE_BYTES) this.#flushSoon();
    if (!this.#turnWatched) {
      this.#turnWatched = true;
      atEndOfTurn(this.#turnEnded);
      if (bytes > 0 && (this.#lastWriteWakes <= LONE_WAKES || this.#isOverdue())) this.#flushSoon();
    } else if (
      bytes > 0 && isCheckpoint(wakes) && this.#isOverdue()
    ) {
      this.#flushSoon();
    }
  };

  #isOverdue(): boolean {
    return this.#clock.now() - this.#lastWrite.at >= BATCH_DELAY_MS;
  }

  #flushSoon(): void {
    if (this.#microtaskQueued) return;
    this.#microtaskQueued = true;
    RESOLVED.then(this.#microtask);
  }

  readonly #microtask = (): void => {
    this.#microtaskQueued = false;
    this.#flush();
  };

  readonly #turnEnded = (): void => {
    this.#turnWatched = false;
    if (this.#wakes > 0) this.#flush();
  };

  #flush(): void {
    this.#due = this.#writing !== undefined;
    if (this.#due) return;
    const queued = this.#queue.shift();
    if (queued) {
      this.#due = true;
      return this.#start(queued);
    }
    this.#onDrained?.();
    this.#onDrained = undefined;
    if (this.#wakes > 0) this.#lastWriteWakes = this.#wakes;
    this.#wakes = this.#readyBytes = 0;
    const bytes = this.#scheduler?.pull();
    if (bytes) {
      this.#writingFor = this.#scheduler;
      this.#start(bytes);
    }
    this.#lastWrite.at = this.#clock.now();
  }

  #start(bytes: Uint8Array): void {
    this.#writing = bytes;
    this.wrote = true;
    try {
      this.#link.write(bytes).then(this.#taken, this.#onError);
    } catch (error) {
      this.#onError(error);
    }
  }

  readonly #taken = (length: number): void => {
    const bytes = this.#writing!;
    // A write may take only part of the bytes, and the link reads them until the promise settles.
    if (length < bytes.length) return this.#start(bytes.subarray(length));
    this.#writingFor?.written();
    this.#writing = this.#writingFor = undefined;
    if (this.#due || this.#scheduler?.backlog) this.#flush();
  };
}

/** 1, 2, 4, 8 and so on, and then at a steady interval. */
function isCheckpoint(wakes: number): boolean {
  return wakes < WAKES_PER_CLOCK_READ
    ? (wakes & (wakes - 1)) === 0
    : wakes % WAKES_PER_CLOCK_READ === 0;
}
