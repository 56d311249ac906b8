import { handled } from "../promises.ts";
import { atEndOfTurn } from "../runtime.ts";

/**
 * A promise that knows whether anyone has awaited it. Both `await` and `then` read its `constructor`,
 * and when that gives `Promise` they take no longer than they would over a plain one.
 */
class Outcome<T> extends Promise<T> {
  isHeard = false;

  static {
    Object.defineProperty(this.prototype, "constructor", {
      get(this: Outcome<unknown>) {
        this.isHeard = true;
        return Promise;
      },
    });
  }
}

/**
 * The promise of a write. A peer can make one fail, as by ending a feed or leaving a mailbox full.
 * That must not end the process, so a rejection that nobody awaits goes to `onUnheard`.
 */
export function outcome<T>(onUnheard: (error: unknown) => void): PromiseWithResolvers<T> {
  let resolve!: PromiseWithResolvers<T>["resolve"], fail!: (error: unknown) => void;
  const promise = new Outcome<T>((yes, no) => {
    resolve = yes;
    fail = no;
  });
  return {
    promise,
    resolve,
    reject(error) {
      const wasHeard = promise.isHeard;
      handled(promise);
      promise.isHeard = wasHeard;
      fail(error);
      atEndOfTurn(() => promise.isHeard || onUnheard(error));
    },
  };
}

/** The same, for work that has a promise already. */
export function outcomeOf<T>(work: Promise<T>, onUnheard: (error: unknown) => void): Promise<T> {
  const { promise, resolve, reject } = outcome<T>(onUnheard);
  work.then(resolve, reject);
  return promise;
}
