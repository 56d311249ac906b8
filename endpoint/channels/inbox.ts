import { MAX_BATCH_BYTES } from "../../limits.ts";
import { NOTHING, type Receiver, SKIP } from "../../session/lanes/receiver.ts";
import { onAbort } from "../abort.ts";
import type { Throttle } from "../throttle.ts";

const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

/** How an iteration ends once its messages have run out: cleanly, or with an error. */
export type Close = "done" | { error: unknown };
/** Runs on each message before it counts as delivered. */
export type Transform = ((value: unknown) => unknown) | undefined;

export interface InboxOwner {
  /** There is no message. Returns how the iteration ends, or nothing if more may come. */
  drained(receiver: Receiver | undefined): Close | undefined;
  /** A message could not be decoded. Returns what the iteration throws. */
  failed(cause: unknown): unknown;
  /** The application has left a loop early. */
  left?(): void;
  /** Where one loop may run at a time, it returns the error for a second. */
  secondLoop?(): Error;
  readonly allowsOneLoop?: boolean;
}

interface LoopOptions {
  outlivesSupersede?: boolean;
  signal?: AbortSignal;
  reuse?: boolean;
  /** The loop gets arrays of up to this many messages. */
  batch?: number;
}

class Loop implements AsyncIterableIterator<unknown> {
  readonly transform: Transform;
  readonly batch: number | undefined;
  readonly signal: AbortSignal | undefined;
  /** Absent if `supersede` does not apply to it. */
  generation: number | undefined;
  /** Whether it may take messages the short way. */
  isPlain = false;
  /** Until the application leaves it. */
  isOpen = true;
  /** Its latest call of `next` that is still waiting. */
  waiter: Waiter | undefined;
  /** It listens to its signal only while it waits, so a loop that is dropped leaves nothing there. */
  stopListening: (() => void) | undefined;
  readonly #inbox: Inbox;

  constructor(inbox: Inbox, transform: Transform, { batch, signal }: LoopOptions) {
    this.#inbox = inbox;
    this.transform = transform;
    this.batch = batch;
    this.signal = signal;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<unknown>> {
    const value = this.isPlain ? this.#inbox.takePlain() : NOTHING;
    return value === NOTHING ? this.#inbox.next(this) : Promise.resolve({ done: false, value });
  }

  return(): Promise<IteratorResult<unknown>> {
    this.#inbox.leave(this);
    return Promise.resolve(DONE);
  }
}

/** A call of `next`. Waiters form a list, so that any number come and go in constant time each. */
interface Waiter {
  loop: Loop;
  resolve(result: IteratorResult<unknown>): void;
  reject(error: unknown): void;
  before: Waiter | undefined;
  after: Waiter | undefined;
  /** The same loop's waiters on either side. */
  earlier: Waiter | undefined;
  later: Waiter | undefined;
}

/** Hands a lane's messages to the application's loops. A message is taken only for a waiting loop. */
export class Inbox {
  /** The loops that the application has not left. */
  openLoops = 0;
  /** Whether the last batch was ended by a message that was skipped. */
  hasSkippedAhead = false;
  throttle: Throttle | undefined;
  readonly #owner: InboxOwner;
  #receiver: Receiver | undefined;
  #first: Waiter | undefined;
  #last: Waiter | undefined;
  #failure: Close | undefined;
  #generation = 0;
  /** With `allowsOneLoop`, the latest loop that has asked for a message. */
  #only: Loop | undefined;
  /** The loop whose byte payloads may be written over once it asks for more, until another reads. */
  #reusing: Loop | undefined;
  /** Taking runs the application's hook, which may come back here. */
  #taking = false;
  #retry: (() => void) | undefined;

  constructor(owner: InboxOwner, throttle?: Throttle) {
    this.#owner = owner;
    this.throttle = throttle;
  }

  /** Loops may start before the peer has opened its lane. */
  attach(receiver: Receiver): void {
    this.#receiver = receiver;
    receiver.reader = this;
    this.#setReusing(this.#reusing);
    this.poll();
  }

  /** Ends every loop now, whatever is unread. */
  interrupt(close: Close): void {
    this.#failure ??= close;
    this.poll();
  }

  /** The loops made so far never yield again. Ending them would look like the peer's end. */
  supersede(): void {
    this.#generation++;
    if (this.#only?.generation !== undefined) this.#only = undefined;
    for (let waiter = this.#first; waiter; waiter = waiter.after) {
      if (waiter.loop.generation !== undefined) this.#remove(waiter);
    }
  }

  iterator(transform: Transform, options: LoopOptions = {}): AsyncIterableIterator<unknown> {
    const { outlivesSupersede, signal, batch, reuse } = options;
    if (this.#isTaken && !signal?.aborted) throw this.#owner.secondLoop!();
    const loop = new Loop(this, transform, options);
    if (!outlivesSupersede) loop.generation = this.#generation;
    loop.isPlain = !transform && !signal && !batch && !reuse && !this.throttle;
    // A hook may keep what it is given.
    this.#setReusing(reuse && !transform ? loop : undefined);
    this.openLoops++;
    return loop;
  }

  leave(loop: Loop): void {
    this.#endWaits(loop);
    if (loop === this.#only) this.#receiver?.log?.left();
    this.#owner.left?.();
  }

  /** Serves the waiting loops, if something has changed for them. */
  poll(): void {
    for (let waiter; (waiter = this.#first) && !this.#taking;) {
      const value = this.#take(waiter.loop);
      // The hook may have had this very loop superseded.
      if (waiter !== this.#first) continue;
      if (value !== NOTHING) {
        this.#remove(waiter).resolve({ done: false, value });
        continue;
      }
      const close = this.#failure ?? this.#owner.drained(this.#receiver);
      if (!close) return;
      this.#only = undefined;
      if (close === "done") this.#remove(waiter).resolve(DONE);
      else this.#remove(waiter).reject(close.error);
    }
  }

  get #isTaken(): boolean {
    return this.#only !== undefined && this.#only.isOpen && !this.#only.signal?.aborted;
  }

  next(loop: Loop): Promise<IteratorResult<unknown>> {
    const { generation, signal } = loop;
    if (generation !== undefined && generation !== this.#generation) return new Promise(() => {});
    if (this.#owner.allowsOneLoop && loop !== this.#only && !signal?.aborted) {
      if (this.#isTaken) return Promise.reject(this.#owner.secondLoop!());
      this.#only = loop;
    }
    if (loop === this.#only) this.#receiver?.log?.finishAll();
    if (signal?.aborted) {
      this.#endWaits(loop);
      return Promise.resolve(DONE);
    }
    if (loop === this.#reusing) this.#receiver?.reuseTaken();
    const value = this.#first || this.#taking ? NOTHING : this.#take(loop);
    if (value !== NOTHING) return Promise.resolve({ done: false, value });
    if (signal) loop.stopListening ??= onAbort(signal, () => this.#endWaits(loop));
    return this.#wait(loop);
  }

  /**
   * The short way to most messages of a busy lane. It is small enough for V8 to put in the loop. It
   * can ignore `supersede`, which only happens with a store, where no message is plain.
   */
  takePlain(): unknown {
    const receiver = this.#receiver;
    if (!receiver || this.#first || this.#failure || this.#taking || this.#reusing) return NOTHING;
    try {
      return receiver.takePlain();
    } catch (cause) {
      this.#failure = { error: this.#owner.failed(cause) };
      return NOTHING;
    }
  }

  #wait(loop: Loop): Promise<IteratorResult<unknown>> {
    return new Promise((resolve, reject) => {
      const before = this.#last, earlier = loop.waiter;
      const waiter = { loop, resolve, reject, before, after: undefined, earlier, later: undefined };
      if (before) before.after = waiter;
      else this.#first = waiter;
      if (earlier) earlier.later = waiter;
      this.#last = loop.waiter = waiter;
      // The first in line has just found no message, so only an end would be news.
      if (before || this.#failure || this.#owner.drained(this.#receiver)) this.poll();
    });
  }

  #endWaits(loop: Loop): void {
    // A hook that ends the loop has been given a message already, which the loop must still get.
    if (this.#taking) return queueMicrotask(() => this.#endWaits(loop));
    if (loop.isOpen) this.openLoops--;
    loop.isOpen = false;
    if (loop === this.#reusing) this.#setReusing(undefined);
    while (loop.waiter) this.#remove(loop.waiter).resolve(DONE);
  }

  #remove(waiter: Waiter): Waiter {
    const { loop, before, after, earlier, later } = waiter;
    if (before) before.after = after;
    else this.#first = after;
    if (after) after.before = before;
    else this.#last = before;
    if (earlier) earlier.later = later;
    if (later) later.earlier = earlier;
    else loop.waiter = earlier;
    if (loop.stopListening && !loop.waiter) {
      loop.stopListening();
      loop.stopListening = undefined;
    }
    return waiter;
  }

  #take(loop: Loop): unknown {
    if (this.#reusing && loop !== this.#reusing) this.#setReusing(undefined);
    let value;
    do value = this.#takeOrSkip(loop); while (value === SKIP);
    if (!this.#reusing || value === NOTHING) return value;
    // The bytes inside other values are the application's to keep.
    const arePayloads = loop.batch ? (value as unknown[]).every(isBytes) : isBytes(value);
    if (!arePayloads) this.#receiver!.keepTaken();
    return value;
  }

  #setReusing(loop: Loop | undefined): void {
    this.#reusing = loop;
    this.#receiver?.setReuse(!!loop);
  }

  #takeOrSkip(loop: Loop): unknown {
    const receiver = this.#receiver;
    if (!receiver || this.#failure || receiver.log?.isPaused) return NOTHING;
    const { throttle } = this;
    if (
      throttle && receiver.hasUnread &&
      !throttle.admitsMessage(this.#retry ??= this.poll.bind(this))
    ) {
      // The sender has these back. Kept for later, they would pile up outside every limit.
      if (throttle.hasEnded) this.#failure = this.#owner.drained(undefined);
      return NOTHING;
    }
    let batch: unknown[] | undefined;
    this.#taking = true;
    try {
      const value = receiver.take(loop.transform);
      if (value === NOTHING) return value;
      this.hasSkippedAhead = false;
      throttle?.tookMessages(1, receiver.lastSize);
      if (value === SKIP) return value;
      receiver.log?.took();
      if (loop.batch === undefined) return value;
      const most = Math.min(loop.batch, 1 + (throttle?.messages ?? Infinity));
      const mostBytes = Math.min(MAX_BATCH_BYTES, throttle?.bytes ?? Infinity);
      const bytes = receiver.takeMore(batch = [value], most, mostBytes, loop);
      throttle?.tookMessages(batch.length - 1, bytes);
      this.hasSkippedAhead = batch.at(-1) === SKIP;
      if (this.hasSkippedAhead) batch.pop();
      return batch;
    } catch (cause) {
      this.#failure = { error: this.#owner.failed(cause) };
      // Those that were taken before the failure count as delivered.
      return batch ?? NOTHING;
    } finally {
      this.#taking = false;
    }
  }
}

function isBytes(value: unknown): boolean {
  return value instanceof Uint8Array;
}
