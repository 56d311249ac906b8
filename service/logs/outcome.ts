import { WatchedPromise } from "../promises.ts";
import { atEndOfTurn } from "../runtime.ts";

/**
 * The promise of a write. A peer can make one fail, as by ending a feed or leaving a mailbox full.
 * That must not end the process, so a rejection that nobody awaits goes to `onUnheard`.
 */
export function outcome<T>(onUnheard: (error: unknown) => void): PromiseWithResolvers<T> {
  let heard = false;
  const { promise, resolve, reject } = WatchedPromise.create(() => heard = true);
  return {
    promise: promise as Promise<T>,
    resolve: resolve as (value: unknown) => void,
    reject(error) {
      reject(error);
      atEndOfTurn(() => heard || onUnheard(error));
    },
  };
}
