import { BATCH_DELAY_MS, MAX_BATCH_DELAY_MS, WRITE_BYTES } from "../limits.ts";
import type { Clock } from "../session/clock.ts";
import type { Outgoing } from "../session/link/outgoing.ts";
import type { Scheduler } from "../session/link/scheduler.ts";
import type { Link } from "../transport/link.ts";
import { RESOLVED } from "./promises.ts";
import { atEndOfTurn } from "./runtime.ts";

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
  /** How many writes it has started. */
  writes = 0;
  /** Set by a read, and cleared by the next write: what comes in between is probably a reply. */
  answering = false;
  readonly #link: Link;
  readonly #clock: Clock;
  readonly #onError: (error: unknown) => void;
  #scheduler: Scheduler | undefined;
  /** Bytes that go before the scheduler's, or after it has gone. */
  readonly #queue: Uint8Array[] = [];
  #onDrained: (() => void) | undefined;
  #writing: Uint8Array | undefined;
  #writingFor: Outgoing | undefined;
  /** Whether to write again as soon as the link has taken the pending write. */
  #due = false;
  /** A write ends with its slab. While more is coming, what lies past that joins the next write. */
  #midBurst = false;
  #microtaskQueued = false;
  #turnWatched = false;
  #wakes = 0;
  #readyBytes = 0;
  #waitingSince = Infinity;
  readonly #lastWrite: { at: number };
  #lastWriteWakes = 0;

  constructor(link: Link, clock: Clock, onError: (error: unknown) => void) {
    this.#link = link;
    this.#clock = clock;
    this.#onError = onError;
    this.#lastWrite = lastWrites.get(clock) ?? { at: -Infinity };
    lastWrites.set(clock, this.#lastWrite);
  }

  get lastWriteAt(): number {
    return this.#lastWrite.at;
  }

  pullFrom(scheduler: Scheduler | undefined): void {
    this.#scheduler = scheduler;
  }

  /** Writes bytes of the caller's own, and calls back when the link has taken them. */
  write(bytes: Uint8Array, onDrained?: () => void): void {
    this.#queue.push(bytes);
    this.#onDrained = onDrained;
    this.flush();
  }

  readonly wake = (bytes: number): void => {
    this.#wakes++;
    this.#readyBytes += bytes;
    if (this.#microtaskQueued) return;
    const lone = this.answering && this.#lastWriteWakes <= LONE_WAKES;
    if (bytes > 0 && (lone || this.#readyBytes >= WRITE_BYTES || this.#isOverdue())) {
      this.#microtaskQueued = true;
      RESOLVED.then(this.#microtask);
    } else this.#watchTurn();
  };

  #watchTurn(): void {
    if (!this.#turnWatched) atEndOfTurn(this.#turnEnded);
    this.#turnWatched = true;
  }

  #isOverdue(): boolean {
    const now = this.#clock.now();
    this.#waitingSince = Math.min(this.#waitingSince, now);
    if (now - this.#waitingSince >= MAX_BATCH_DELAY_MS) return true;
    if (now - this.#lastWrite.at < BATCH_DELAY_MS) return false;
    // Count the write now, so that the other links of a fan-out wait for the rest of their batch.
    this.#lastWrite.at = now;
    return true;
  }

  readonly #microtask = (): void => {
    this.#microtaskQueued = false;
    this.flush(this.#readyBytes >= WRITE_BYTES && this.#readyBytes < 2 * WRITE_BYTES);
    if (this.#midBurst) this.#watchTurn();
  };

  readonly #turnEnded = (): void => {
    this.#turnWatched = false;
    if (this.#wakes > 0 || this.#scheduler?.backlog) this.flush();
  };

  flush(midBurst: boolean = false): void {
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
    this.#midBurst = midBurst;
    this.#wakes = this.#readyBytes = 0;
    this.#waitingSince = Infinity;
    const bytes = this.#scheduler?.pull(this.#turnWatched);
    if (bytes) {
      this.#writingFor = this.#scheduler!.outgoing;
      this.#start(bytes);
    }
    this.#lastWrite.at = this.#clock.now();
  }

  #start(bytes: Uint8Array): void {
    this.#writing = bytes;
    this.writes++;
    this.answering = false;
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
    if (this.#due || (this.#scheduler?.backlog && !this.#midBurst)) this.flush();
  };
}
