import { SessionLostError } from "../errors.ts";
import { onAbort } from "../endpoint/abort.ts";
import type { MessagesOptions } from "../endpoint/api/session_types.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import type { ClientSessions } from "./client_sessions.ts";

/** One loop over a channel of each session in turn. */
export function readAcrossSessions(
  sessions: ClientSessions,
  channel: string,
  options: MessagesOptions,
): AsyncIterableIterator<unknown> {
  const left = new AbortController();
  const messages = readEach(sessions, channel, options, left);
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
  sessions: ClientSessions,
  channel: string,
  { signal: outer, reuse }: MessagesOptions,
  left: AbortController,
): AsyncGenerator<unknown, void> {
  const { signal } = left;
  const read = new WeakSet<SessionHost>();
  let wake: (() => void) | undefined;
  let { failure } = sessions;
  const watcher = (): void => {
    // The application's next send may clear it before this loop has looked.
    failure ??= sessions.failure;
    wake?.();
  };
  if (outer?.aborted) return;
  const stopListening = outer && onAbort(outer, () => left.abort());
  signal.onabort = watcher;
  sessions.watchers.add(watcher);
  try {
    while (!signal.aborted) {
      const host = [...sessions.hosts].find((host) => !read.has(host));
      if (host && (host.life.outcome || !failure)) {
        read.add(host);
        if (host.life.outcome && !host.life.lanes.channels.has(channel)) continue;
        try {
          yield* host.channels.get(channel).messages({ signal, reuse });
        } catch (error) {
          if (!host.life.outcome) throw error;
          if (!failure) passOver(host, error);
        }
      } else if (sessions.isClosed) return;
      else if (failure) throw failure.error;
      else await new Promise<void>((resolve) => wake = resolve);
    }
  } finally {
    stopListening?.();
    sessions.watchers.delete(watcher);
  }
}

/** A loop goes on past a lost session, so a message that could not be read is reported here. */
function passOver(host: SessionHost, error: unknown): void {
  const { reason, byPeer } = host.life.outcome!;
  if (error instanceof SessionLostError && (reason !== "protocol" || byPeer)) return;
  host.settings.report(error, host.session);
}
