/** Ways to keep a rejection from going unhandled, which would end the process. */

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
