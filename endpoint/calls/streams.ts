/** Moves the items of a call's streams on and off their lanes. */
import type { Run } from "../../codec/encoded_run.ts";
import { NOTHING, type Receiver } from "../../session/lanes/receiver.ts";
import type { Sender } from "../../session/lanes/sender.ts";
import type { AnySession, Settings } from "../api/settings.ts";
import type { Transform } from "../channels/inbox.ts";
import type { SessionHost } from "../session_host.ts";
import type { StreamRoom } from "./stream_room.ts";
import { TimeSlice } from "./time_slice.ts";

/** A source whose items are encoded already, so that many streams can share them. */
export interface RunSource extends AsyncIterator<unknown> {
  /**
   * Once it has items, it offers a `Run` of those that are at most `maxBytes` each, or else one
   * item. What `take` does not accept is offered again. Resolves to whether it has ended.
   */
  [NEXT_RUN](
    maxBytes: number,
    take: (items: unknown, isRun?: boolean) => boolean,
  ): Promise<boolean>;
}

export const NEXT_RUN: unique symbol = Symbol();

/** Items that a later one outdates. A stream takes nothing more from its source until one is read. */
export const sentAlone: WeakSet<object> = new WeakSet();

/** Sends an async iterable down a lane, no faster than the peer reads it. */
export class StreamWriter {
  /** What `write` threw, if that was for an item that could not be sent. */
  unsendable: unknown;
  readonly #sender: Sender;
  readonly #room: StreamRoom;
  readonly #slice: TimeSlice;
  readonly #onCloseError: ((error: unknown) => void) | undefined;
  #stopped = false;
  #abandoned = false;
  #source: AsyncIterator<unknown> | undefined;
  #sourceClosed: Promise<void> | undefined;
  #woken: PromiseWithResolvers<void> | undefined;

  /** `onCloseError` gets what the source throws when it is stopped early. */
  constructor(room: StreamRoom, name: number, onCloseError?: (error: unknown) => void) {
    const { lanes, clock } = room.life;
    this.#room = room;
    this.#onCloseError = onCloseError;
    this.#sender = lanes.open(name);
    this.#sender.writer = this;
    this.#slice = TimeSlice.of(clock);
  }

  progressed(): void {
    const { clock, roundTripMs } = this.#room.life;
    this.#sender.share!.follow(this.#sender.credit, clock, roundTripMs);
    this.#wake();
    this.#room.freed();
  }

  /** Ends the lane when `items` ends. If that throws, the caller must `stop`. */
  async write(items: AsyncIterable<unknown>, transform: Transform): Promise<void> {
    const sender = this.#sender;
    const source = this.#source = iterate(items);
    const runs = !transform && NEXT_RUN in source ? source as RunSource : undefined;
    const { budget } = this.#room.life.lanes;
    try {
      while (!this.#stopped) {
        if (this.#room.isFull) {
          await this.#roomFreed();
          continue;
        }
        const step = runs
          ? { done: await runs[NEXT_RUN](budget.agreed.maxMessageBytes, this.#takeRun) }
          : await source.next();
        if (step.done) {
          this.#source = undefined;
          return sender.end();
        }
        if (!runs) {
          const { value: item } = step as IteratorResult<unknown>;
          const value = transform && !this.#stopped ? transform(item) : item;
          if (this.#stopped) return;
          this.#append(value);
          if (sentAlone.has(item as object)) {
            while (!sender.isRead && !this.#stopped) await this.#progress();
          }
        }
        while (!sender.hasRoom && !this.#stopped) await this.#progress();
        if (this.#slice.isUsedUp()) await this.#slice.next();
      }
    } finally {
      await this.#closeSource();
    }
  }

  /** Ends the lane as broken, unless it has ended. The source hears now: it may never yield again. */
  stop(): void {
    this.#stopped = true;
    this.#sender.end(true);
    this.#closeSource();
    this.#wake();
  }

  /** The session has ended, so the lane will never be read. */
  abandon(): void {
    this.#abandoned = true;
    this.stop();
  }

  /**
   * Ends the lane as broken unless it has ended, and waits for the peer to read it. That holds for a
   * cancelled call too, or a peer could pile up lanes by cancelling one after another.
   */
  async delivered(): Promise<void> {
    this.#sender.end(true);
    while (!this.#sender.finished && !this.#abandoned) await this.#progress();
  }

  /** The room may have filled while many streams waited for the same items. */
  readonly #takeRun = (items: unknown, isRun?: boolean): boolean => {
    if (this.#stopped || this.#room.isFull) return false;
    if (isRun) this.#sender.appendRun(items as Run);
    else this.#append(items);
    return true;
  };

  #append(item: unknown): void {
    try {
      this.#sender.append(item);
    } catch (error) {
      throw this.unsendable = error;
    }
  }

  async #roomFreed(): Promise<void> {
    const stopWaiting = this.#room.whenFree(() => this.#wake());
    await this.#progress();
    stopWaiting();
  }

  #wake(): void {
    this.#woken?.resolve();
    this.#woken = undefined;
  }

  #closeSource(): Promise<void> | undefined {
    const source = this.#source;
    return this.#sourceClosed ??= source && cleanUp(() => source.return?.(), this.#onCloseError);
  }

  #progress(): Promise<void> {
    this.#sender.want();
    return (this.#woken ??= Promise.withResolvers()).promise;
  }
}

/** Lets a source that will never be read free what it holds. */
export function closeUnread(items: AsyncIterable<unknown>): Promise<void> {
  return cleanUp(() => iterate(items).return?.());
}

/** Runs a clean-up outside the caller's stack. Its call has an outcome already, which stands. */
function cleanUp(run: () => unknown, onError = (_: unknown): void => {}): Promise<void> {
  return Promise.resolve().then(run).then(() => {}, onError);
}

/** A `ReadableStream`'s own iterator does not cancel until a pending read has finished. */
function iterate(items: AsyncIterable<unknown>): AsyncIterator<unknown> {
  if (!(items instanceof ReadableStream)) return items[Symbol.asyncIterator]();
  const reader = items.getReader();
  return {
    next: () => reader.read() as Promise<IteratorResult<unknown>>,
    return: async () => ({ done: true, value: await reader.cancel() }),
  };
}

/** Reads and forgets a stream that nobody wants any more, so that its lane can finish. */
export function discard(receiver: Receiver, host: SessionHost): void {
  const poll = (): void => {
    try {
      while (receiver.take() !== NOTHING);
    } catch (cause) {
      receiver.reader = undefined;
      breakOff(host, cause);
    }
  };
  receiver.reader = { poll };
  // Later, because this may be called from a hook in the middle of a `take`.
  queueMicrotask(poll);
}

/** Binds one of the hooks to a call. */
export function hookFor(
  { settings, session }: { settings: Settings; session?: AnySession },
  name: "beforeSend" | "afterReceive",
  method: string,
): Transform {
  // Every call comes here four times, and `settings[name]` is slow.
  const hook = name === "beforeSend" ? settings.beforeSend : settings.afterReceive;
  return hook && ((value) => hook(value, { session, method }));
}

/** A hook's throw ends the stream. The item still counts as taken, so the rest can be discarded. */
export function guardItems(
  transform: (item: unknown) => unknown,
  onError: (error: unknown) => void,
): (item: unknown) => unknown {
  return (item) => {
    try {
      return transform(item);
    } catch (error) {
      onError(error);
      return NOTHING;
    }
  };
}

/** Ends the session over bytes that the peer should not have sent, and returns the error. */
export function breakOff(host: SessionHost, cause: unknown): unknown {
  host.life.breakOff(cause);
  return host.loss.error ?? cause;
}
