/** An `EventTarget` searches its list of listeners, so thousands on one signal take quadratic time. */
const listeners = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>();

function notify(this: AbortSignal): void {
  for (const listener of listeners.get(this)!) listener(this.reason);
}

/** Calls back when the signal is aborted. Returns how to stop listening. */
export function onAbort(signal: AbortSignal, listener: (reason: unknown) => void): () => void {
  const waiting = listeners.get(signal) ?? new Set();
  listeners.set(signal, waiting.add(listener));
  signal.addEventListener("abort", notify);
  return () => {
    if (waiting.delete(listener) && waiting.size === 0) signal.removeEventListener("abort", notify);
  };
}
