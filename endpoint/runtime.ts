/** Everything that Holdfast takes from the world outside. The simulator supplies its own. */
import type { Clock, Random, Timer } from "../session/clock.ts";
import type { Transport } from "../transport/link.ts";
import { network } from "../transport/network.ts";
import type { Platform } from "../transport/platform.ts";
import { onAbort } from "./abort.ts";
import { platform } from "../transport/this_platform.ts";

export interface Runtime {
  clock: Clock;
  random: Random;
  transport: Transport;
}

/** `setTimeout` fires at once for anything longer. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

class RealTimer implements Timer {
  #handle: ReturnType<typeof setTimeout> | undefined;

  constructor(ms: number, callback: () => void) {
    this.#wait(ms, callback);
  }

  cancel(): void {
    clearTimeout(this.#handle);
    this.#handle = undefined;
  }

  #wait(ms: number, callback: () => void): void {
    this.#handle = ms > LONGEST_TIMEOUT_MS
      ? setTimeout(() => this.#wait(ms - LONGEST_TIMEOUT_MS, callback), LONGEST_TIMEOUT_MS)
      : setTimeout(callback, ms);
  }
}

const clock: Clock = {
  now: () => performance.now(),
  date: () => Date.now(),
  after: (ms, callback) => new RealTimer(ms, callback),
};

export const realRuntime: Runtime = {
  clock,
  random: (bytes) => crypto.getRandomValues(bytes),
  transport: network,
};

/** The sessions that have the same clock share its timers. */
export function clientRuntime(): Runtime {
  return platform.keepsClientsApart ? { ...realRuntime, clock: { ...clock } } : realRuntime;
}

export const atEndOfTurn: (callback: () => void) => void = platform.atEndOfTurn;
export const afterIo: (callback: () => void) => void = platform.afterIo;
export const files: Platform["files"] = platform.files;

/** Like `atEndOfTurn`, for a callback that may ask again: promises get to settle in between. */
export function afterPromises(callback: () => void): void {
  queueMicrotask(() => atEndOfTurn(callback));
}

/** Resolves after `ms`, or as soon as `until` does. It leaves no timer behind. */
export function pause(clock: Clock, ms: number, until: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = clock.after(ms, resolve);
    until.then(() => {
      timer.cancel();
      resolve();
    });
  });
}

/** The same, until a signal aborts. */
export function rest(clock: Clock, ms: number, signal: AbortSignal): Promise<void> {
  if (signal.aborted || ms === 0) return Promise.resolve();
  const { promise, resolve } = Promise.withResolvers<unknown>();
  return pause(clock, ms, promise).finally(onAbort(signal, resolve));
}
