/// <reference lib="dom" />
/** Web Locks, which the browser lets go of when their page dies, however it dies. */

export type Release = () => Promise<unknown>;

export function lockName(...parts: string[]): string {
  return JSON.stringify(["holdfast", ...parts]);
}

/** Resolves to nothing if `ifAvailable` is set and the lock is held. */
export function takeLock(
  name: string,
  options: LockOptions,
  onStolen?: () => void,
): Promise<Release | undefined> {
  return new Promise((resolve, reject) => {
    let isHeld = false;
    const request = navigator.locks.request(name, options, (lock) => {
      if (!lock) return resolve(undefined);
      isHeld = true;
      return new Promise<void>((letGo) => resolve(() => (letGo(), request)));
    }).catch((error) => isHeld ? onStolen?.() : reject(error));
  });
}

export async function heldLocks(): Promise<Set<string | undefined>> {
  const { held = [] } = await navigator.locks.query();
  return new Set(held.map(({ name }) => name));
}
