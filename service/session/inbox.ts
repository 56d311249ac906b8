import { NOTHING, type Receiver } from "../../session/lanes/receiver.ts";

const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

/** How an iteration ends once its messages have run out: cleanly, or with an error. */
export type Close = "done" | { error: unknown };

export interface InboxOwner {
  /** Runs on each message before it counts as delivered. */
  transform: ((value: unknown) => unknown) | undefined;
  /** There is no message. Returns how the iteration ends, or nothing if more may come. */
  drained(receiver: Receiver | undefined): Close | undefined;
  /** A message could not be decoded or transformed. Returns what the iteration throws. */
  failed(cause: unknown): unknown;
  /** The application has left a loop early. */
  left?(): void;
}

interface Waiter {
  iterator: object;
  resolve(result: IteratorResult<unknown>): void;
  reject(error: unknown): void;
}

/** Hands a lane's messages to the application's loops. A message is taken only for a waiting loop. */
export class Inbox {
  readonly #owner: InboxOwner;
  #receiver: Receiver | undefined;
  #waiters: Waiter[] = [];
  #failure: Close | undefined;
  #generation = 0;

  constructor(owner: InboxOwner) {
    this.#owner = owner;
  }

  /** Loops may start before the peer has opened its lane. */
  attach(receiver: Receiver): void {
    this.#receiver = receiver;
    receiver.onReadable = this.poll;
    this.poll();
  }

  /** Ends every loop now, whatever is unread. */
  interrupt(close: Close): void {
    this.#failure ??= close;
    this.poll();
  }

  /** The iterators made so far never yield again. Ending them would look like the peer's end. */
  supersede(): void {
    this.#generation++;
    this.#waiters = [];
  }

  iterator(): AsyncIterableIterator<unknown> {
    const generation = this.#generation;
    const iterator: AsyncIterableIterator<unknown> = {
      [Symbol.asyncIterator]: () => iterator,
      next: () => {
        if (generation !== this.#generation) return new Promise(() => {});
        const value = this.#waiters.length === 0 ? this.#take() : NOTHING;
        return value === NOTHING ? this.#wait(iterator) : Promise.resolve({ done: false, value });
      },
      return: () => {
        for (const waiter of this.#waiters) if (waiter.iterator === iterator) waiter.resolve(DONE);
        this.#waiters = this.#waiters.filter((waiter) => waiter.iterator !== iterator);
        this.#owner.left?.();
        return Promise.resolve(DONE);
      },
    };
    return iterator;
  }

  /** Serves the waiting loops, if something has changed for them. */
  readonly poll = (): void => {
    while (this.#waiters.length > 0) {
      // Taking runs the application's hook, which may come back here.
      const waiter = this.#waiters.shift()!;
      const value = this.#take();
      if (value !== NOTHING) {
        waiter.resolve({ done: false, value });
        continue;
      }
      const close = this.#failure ?? this.#owner.drained(this.#receiver);
      if (!close) return void this.#waiters.unshift(waiter);
      if (close === "done") waiter.resolve(DONE);
      else waiter.reject(close.error);
    }
  };

  #wait(iterator: object): Promise<IteratorResult<unknown>> {
    return new Promise((resolve, reject) => {
      const first = this.#waiters.push({ resolve, reject, iterator }) === 1;
      // The first in line has just found no message, so only an end would be news.
      if (!first || this.#failure || this.#owner.drained(this.#receiver)) this.poll();
    });
  }

  #take(): unknown {
    if (!this.#receiver || this.#failure) return NOTHING;
    try {
      return this.#receiver.take(this.#owner.transform);
    } catch (cause) {
      // Set first, so that nothing is taken while the owner ends the session.
      const waiters = this.#waiters.splice(0);
      this.#failure = { error: cause };
      this.#failure = { error: this.#owner.failed(cause) };
      this.#waiters = waiters;
      return NOTHING;
    }
  }
}
