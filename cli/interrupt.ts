/** Ctrl-C and `kill` abort the session, so that the peer does not wait for it to resume. */
import { EXIT, Failure } from "./failure.ts";

/** Aborts at the first signal, with a `Failure` as its reason. A second one exits at once. */
export function interruptSignal(): AbortSignal {
  const controller = new AbortController();
  for (const name of ["SIGINT", "SIGTERM"] as const) {
    process.on(name, () => {
      if (controller.signal.aborted) process.exit(EXIT[name]);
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
