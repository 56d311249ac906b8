import { SessionLostError } from "../../errors.ts";
import { onAbort } from "../abort.ts";
import type { SessionHost } from "../host/session_host.ts";
import type { SessionSeries } from "./series.ts";

/** One loop over a channel of each session in turn. */
export function messagesOf(
  series: SessionSeries,
  channel: string,
  signal: AbortSignal | undefined,
): AsyncIterableIterator<unknown> {
  const left = new AbortController();
  const messages = readEach(series, channel, signal, left);
  const iterator: AsyncIterableIterator<unknown> = {
    [Symbol.asyncIterator]: () => iterator,
    next: () => messages.next(),
    return() {
      // A generator would put this off until the message that it is waiting for had come.
      left.abort();
      return messages.return();
    },
  };
  return iterator;
}

async function* readEach(
  series: SessionSeries,
  channel: string,
  outer: AbortSignal | undefined,
  left: AbortController,
): AsyncGenerator<unknown, void> {
  const { signal } = left;
  const read = new WeakSet<SessionHost>();
  let wake: (() => void) | undefined;
  const watcher = (): void => wake?.();
  if (outer?.aborted) return;
  const stopListening = outer && onAbort(outer, () => left.abort());
  signal.onabort = watcher;
  series.watchers.add(watcher);
  try {
    while (!signal.aborted) {
      const host = [...series.hosts].find((host) => !read.has(host));
      if (host) {
        read.add(host);
        if (host.life.outcome && !host.life.lanes.channels.has(channel)) continue;
        try {
          yield* host.channels.get(channel).messages({ signal });
        } catch (error) {
          if (!(error instanceof SessionLostError)) throw error;
        }
      } else if (series.isClosed) return;
      else if (series.failure) throw series.failure.error;
      else await new Promise<void>((resolve) => wake = resolve);
    }
  } finally {
    stopListening?.();
    series.watchers.delete(watcher);
  }
}
