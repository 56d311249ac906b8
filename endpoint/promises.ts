/** Ways to order promises, and to keep a rejection from going unhandled and ending the process. */

/** Shared by everything that has no need to wait, since a new promise each time is not free. */
export const RESOLVED: Promise<void> = Promise.resolve();

/** `closed` reports a lost session, so a promise that nobody awaits must not crash the process. */
export function handled<T>(promise: Promise<T>): Promise<T> {
  promise.catch(() => {});
  return promise;
}

/** Runs the application's code now, and sends what it throws or rejects with to `onFailure`. */
export async function guard(
  run: () => unknown,
  onFailure: (error: unknown) => void,
): Promise<void> {
  try {
    await run();
  } catch (error) {
    onFailure(error);
  }
}

/** Runs the steps that have the same key one after another. */
export class SerialQueue<Key> {
  readonly #last = new Map<Key, Promise<unknown>>();

  get isIdle(): boolean {
    return this.#last.size === 0;
  }

  run<T>(key: Key, step: () => Promise<T>): Promise<T> {
    const result = (this.#last.get(key) ?? RESOLVED).then(step);
    const forget = (): unknown => this.#last.get(key) === last && this.#last.delete(key);
    const last = result.then(forget, forget);
    this.#last.set(key, last);
    return result;
  }
}

/**
 * Wraps `work` so that one run goes at a time. A caller gets a run that starts after its call, and
 * shares it with the others that came before that start.
 */
export function coalesced(work: () => unknown): () => Promise<unknown> {
  let running: Promise<unknown> = RESOLVED;
  let next: Promise<unknown> | undefined;
  const start = (): unknown => {
    next = undefined;
    return work();
  };
  return () => next ??= running = running.then(start, start);
}
