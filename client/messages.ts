import { SessionLostError } from "../errors.ts";
import { onAbort } from "../endpoint/abort.ts";
import type { MessagesOptions } from "../endpoint/api/session_types.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import type { Series } from "./series.ts";

/** One loop over a channel of each session in turn. */
export function readSeries(
  series: Series,
  channel: string,
  options: MessagesOptions,
): AsyncIterableIterator<unknown> {
  const left = new AbortController();
  const messages = readEach(series, channel, options, left);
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
  series: Series,
  channel: string,
  { signal: outer, reuse }: MessagesOptions,
  left: AbortController,
): AsyncGenerator<unknown, void> {
  const { signal } = left;
  const read = new WeakSet<SessionHost>();
  let wake: (() => void) | undefined;
  let { failure } = series;
  const watcher = (): void => {
    // The application's next send may clear it before this loop has looked.
    failure ??= series.failure;
    wake?.();
  };
  if (outer?.aborted) return;
  const stopListening = outer && onAbort(outer, () => left.abort());
  signal.onabort = watcher;
  series.watchers.add(watcher);
  try {
    while (!signal.aborted) {
      const host = [...series.hosts].find((host) => !read.has(host));
      if (host && (host.life.outcome || !failure)) {
        read.add(host);
        if (host.life.outcome && !host.life.lanes.channels.has(channel)) continue;
        try {
          yield* host.channels.get(channel).messages({ signal, reuse });
        } catch (error) {
          if (!host.life.outcome) throw error;
          if (!failure) passOver(host, error);
        }
      } else if (series.isClosed) return;
      else if (failure) throw failure.error;
      else await new Promise<void>((resolve) => wake = resolve);
    }
  } finally {
    stopListening?.();
    series.watchers.delete(watcher);
  }
}

/** A loop goes on past a lost session, so a message that could not be read is reported here. */
function passOver(host: SessionHost, error: unknown): void {
  const { reason, byPeer } = host.life.outcome!;
  if (error instanceof SessionLostError && (reason !== "protocol" || byPeer)) return;
  host.settings.report(error, host.session);
}
