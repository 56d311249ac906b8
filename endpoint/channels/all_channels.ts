/** What `createClient` and `serve` do to a session's channels. As methods, `connect` would ship them. */
import type { SenderLog } from "../../session/lanes/logs.ts";
import type { SessionHost } from "../session_host.ts";

/** Resolves once the peer has acknowledged what every channel has sent so far. */
export function flushAll({ life, channels }: SessionHost): Promise<unknown> {
  const unsent = life.lanes.channelSenders.filter(({ undelivered }) => undelivered > 0);
  return Promise.all(unsent.map(({ name }) => channels.get(name as string).flush()));
}

/** Present with a store. */
export function logOf({ life }: SessionHost, channel: string): SenderLog | undefined {
  return life.lanes.channels.get(channel)?.sender.log;
}

/** Ends every loop with this error, and forgets what has arrived and is unread. */
export function stopReading({ life, channels }: SessionHost, error: unknown): void {
  channels.interrupt({ error });
  for (const receiver of life.lanes.receivers.values()) receiver.stop();
}

/** With no `onSession`, a message on the default channel would wait unread for ever. */
export function refuseMessages({ life, channels }: SessionHost): void {
  const receiver = life.lanes.main.receiver!;
  const { reader } = receiver;
  const poll = (): void => {
    // Messages that came from a store were taken by a server that had a use for them.
    const isRefused = !channels.main.isRead && receiver.hasUnread && life.state === "connected";
    if (!isRefused) return reader?.poll();
    const message = "the server has no onSession, so it takes calls and not plain messages";
    life.end({ reason: "refused", message });
  };
  receiver.reader = { poll };
}
