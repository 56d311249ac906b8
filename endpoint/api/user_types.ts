/** The public shape of users, their mailboxes and their presence. */
import type { Transaction } from "./feed_types.ts";
import type { ChannelMessage, Channels, Protocol, SentBy } from "./protocol_types.ts";

/** Where a mailbox's message goes, and how long it waits. */
export interface MailOptions<Name extends string = string> {
  /** The default is the session's own channel. */
  channel?: Name;
  /** With no acknowledgement in this time, it goes to `onUndelivered`. Default 7 days. */
  ttlMs?: number;
  /** With a `postgresStore`, it is sent if and when this transaction commits. */
  transaction?: Transaction;
}

/** A person or device, who may have several sessions or none. */
export interface User<P extends Protocol = Protocol> {
  /** What `userOf` gives for their sessions. */
  readonly name: string;
  /**
   * Resolves once the message is in the user's mailbox. Each of their sessions gets it, in order and
   * once, until one has acknowledged it.
   */
  send(value: SentBy<P, "server">, options?: MailOptions<"">): Promise<void>;
  /** The same, on a named channel. */
  send<Name extends keyof Channels<P> & string>(
    value: ChannelMessage<Channels<P>[Name], "server">,
    options: MailOptions<Name> & { channel: Name },
  ): Promise<void>;
  /** Ends their sessions as `"refused"`, on every server. Resolves to how many. */
  abort(reason?: unknown): Promise<number>;
}

/** A mailbox's message that no session acknowledged in time. */
export interface UndeliveredMessage {
  /** Whom it was for. */
  user: string;
  /** The default channel is `""`. */
  channel: string;
  /** The value as it would have arrived, so after `beforeSend`. */
  value: unknown;
}

/** What `server.listSessions` yields. */
export interface SessionSummary {
  /** The session's own. */
  id: string;
  /** The session's own. */
  user: string | undefined;
  /** The session's own. */
  state: "connecting" | "connected" | "reconnecting";
  /** The other end of its latest link on the server that has it. */
  address: string | undefined;
  /** When the client's last bytes came on that link. */
  lastHeardAt: Date | undefined;
  /** What it holds of messages that are unacknowledged or unread. */
  bufferedBytes: number;
}

/**
 * A session of a server's, whatever its protocol.
 * @internal
 */
export interface ServerSession {
  readonly id: string;
  readonly server: object | undefined;
}

/** Options of `group.presence`. */
export interface PresenceOptions<Data = unknown> {
  /** Makes the loop throw the signal's reason. */
  signal?: AbortSignal;
  /** A session whose user is present while the loop runs, member or not. */
  as?: ServerSession;
  /** With `as`, that user's first data. */
  data?: Data;
}

/** What `group.presence` yields. */
export interface PresenceChange<Data = unknown> {
  /** Whether `joined` is everyone, in place of all that came before. */
  reset: boolean;
  /** The users who have become present. */
  joined: string[];
  /** Those who no longer are. */
  left: string[];
  /** By user, the data that is new or changed, if there is any. `undefined` is data that has gone. */
  data?: Map<string, Data | undefined>;
}
