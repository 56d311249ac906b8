/** Ctrl-C and `kill` abort the session, so that the peer does not wait for it to resume. */
import { EXIT, Failure } from "./failure.ts";

/** `deno task` and `npx` pass on a signal that the terminal has given to this process as well. */
const REPEAT_MS = 250;

/** Aborts at the first signal, with a `Failure` as its reason. A second one exits at once. */
export function interruptSignal(): AbortSignal {
  const controller = new AbortController();
  let firstAt = Infinity;
  for (const name of ["SIGINT", "SIGTERM"] as const) {
    process.on(name, () => {
      if (performance.now() - firstAt > REPEAT_MS) process.exit(EXIT[name]);
      firstAt = Math.min(firstAt, performance.now());
      controller.abort(new Failure(`interrupted by ${name}`, EXIT[name]));
    });
  }
  return controller.signal;
}

/** Rejects with the signal's reason. */
export function aborted(signal: AbortSignal): Promise<never> {
  return new Promise((_, reject) => {
    signal.throwIfAborted();
    signal.addEventListener("abort", () => reject(signal.reason));
  });
}
