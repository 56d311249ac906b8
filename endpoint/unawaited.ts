/**
 * Promises for sends and writes that a program need not await. A peer, a store or a shutdown can make
 * one fail at any moment, which must neither end the process nor go unseen. So a rejection that
 * nobody has asked for by the end of the turn goes to a callback, and is never an unhandled one.
 */
import { afterPromises } from "./runtime.ts";

type Report = (error: unknown) => void;

/** `await`, `catch` and `finally` all call the `then` of a subclass. */
class NoticingPromise<T> extends Promise<T> {
  static override readonly [Symbol.species] = Promise;
  #isAwaited = false;

  override then<A = T, B = never>(
    onValue?: ((value: T) => A | PromiseLike<A>) | null,
    onError?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.#isAwaited = true;
    return super.then(onValue, onError);
  }

  reportUnlessAwaited(report: Report): void {
    super.then(undefined, (error) => afterPromises(() => this.#isAwaited || report(error)));
  }
}

export function reportedPromise<T = void>(report: Report): PromiseWithResolvers<T> {
  let resolve!: PromiseWithResolvers<T>["resolve"], fail!: Report;
  const promise = new NoticingPromise<T>((fulfil, reject) => {
    resolve = fulfil;
    fail = reject;
  });
  const reject = (error: unknown): void => {
    promise.reportUnlessAwaited(report);
    fail(error);
  };
  return { promise, resolve, reject };
}

/** The same, for a send that is refused through no mistake of its caller's. */
export function refusal(error: unknown, report: Report): Promise<never> {
  const { promise, reject } = reportedPromise<never>(report);
  reject(error);
  return promise;
}

/** The same, for work that has a promise already. */
export function reported<T>(work: Promise<T>, report: Report): Promise<T> {
  const { promise, resolve, reject } = reportedPromise<T>(report);
  work.then(resolve, reject);
  return promise;
}
