/** Everything that Holdfast takes from the world outside. The simulator supplies its own. */
import type { Clock, Random } from "../session/clock.ts";
import type { Transport } from "../transport/link.ts";
import { network } from "../transport/network.ts";

export interface Runtime {
  clock: Clock;
  random: Random;
  transport: Transport;
}

/** `setTimeout` fires at once for anything longer. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

const clock: Clock = {
  now: () => performance.now(),
  date: () => Date.now(),
  after(ms, callback) {
    let handle: ReturnType<typeof setTimeout>;
    const wait = (leftMs: number): void => {
      handle = leftMs > LONGEST_TIMEOUT_MS
        ? setTimeout(wait, LONGEST_TIMEOUT_MS, leftMs - LONGEST_TIMEOUT_MS)
        : setTimeout(callback, leftMs);
    };
    wait(ms);
    return { cancel: () => clearTimeout(handle) };
  },
};

export const realRuntime: Runtime = {
  clock,
  random: (bytes) => crypto.getRandomValues(bytes),
  transport: network,
};

/** Calls back once the microtasks have run out. Unlike a timer, that adds no delay anywhere. */
export const atEndOfTurn: (callback: () => void) => void = "Deno" in globalThis
  ? process.nextTick
  : afterMessage();

function afterMessage(): (callback: () => void) => void {
  let waiting: (() => void)[] = [];
  return (callback) => {
    if (waiting.push(callback) > 1) return;
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => {
      port1.close();
      const due = waiting;
      waiting = [];
      for (const callback of due) callback();
    };
    port2.postMessage(0);
  };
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
