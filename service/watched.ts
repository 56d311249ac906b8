/**
 * Promises whose rejection must neither end the process nor go unseen.
 *
 * A peer or a shutdown can make a send fail at any moment, and many programs do not await their
 * sends. So these promises never cause an unhandled rejection, and know whether anyone awaited them.
 */
import { handled } from "./promises.ts";
import { atEndOfTurn } from "./runtime.ts";

type OnError = (error: unknown) => void;

/**
 * Both `await` and `then` read a promise's `constructor`. When that gives `Promise`, they take no
 * longer than they would over a plain one.
 */
class WatchedPromise<T> extends Promise<T> {
  #isAwaited = false;
  #onAwaited: (() => void) | undefined;

  static {
    Object.defineProperty(this.prototype, "constructor", {
      get(this: object) {
        if (#isAwaited in this) {
          this.#isAwaited = true;
          this.#onAwaited?.();
          this.#onAwaited = undefined;
        }
        return Promise;
      },
    });
  }

  /** Calls back now if it has been awaited, and otherwise when it is. */
  whenAwaited(callback: () => void): void {
    if (this.#isAwaited) return callback();
    handled(this);
    this.#onAwaited = callback;
  }
}

/** `onHeard` runs once the promise has been both rejected and awaited, before any handler does. */
export function watchedPromise<T = void>(onHeard: OnError): PromiseWithResolvers<T> {
  return withResolvers((promise, error) => promise.whenAwaited(() => onHeard(error)));
}

/** `onUnheard` gets a rejection that nobody has awaited by the end of the turn. */
export function reportedPromise<T = void>(onUnheard: OnError): PromiseWithResolvers<T> {
  return withResolvers((promise, error) => {
    let isHeard = false;
    promise.whenAwaited(() => isHeard = true);
    atEndOfTurn(() => isHeard || onUnheard(error));
  });
}

/** The same, for a send that is refused through no mistake of its caller's. */
export function refusal(error: unknown, onUnheard: OnError): Promise<never> {
  const { promise, reject } = reportedPromise<never>(onUnheard);
  reject(error);
  return promise;
}

/** The same, for work that has a promise already. */
export function reported<T>(work: Promise<T>, onUnheard: OnError): Promise<T> {
  const { promise, resolve, reject } = reportedPromise<T>(onUnheard);
  work.then(resolve, reject);
  return promise;
}

function withResolvers<T>(
  onRejected: (promise: WatchedPromise<T>, error: unknown) => void,
): PromiseWithResolvers<T> {
  let resolve!: PromiseWithResolvers<T>["resolve"], reject!: OnError;
  let isSettled = false;
  const promise = new WatchedPromise<T>((fulfil, fail) => {
    resolve = (value) => {
      isSettled = true;
      fulfil(value);
    };
    reject = (error) => {
      if (isSettled) return;
      isSettled = true;
      onRejected(promise, error);
      fail(error);
    };
  });
  return { promise, resolve, reject };
}
