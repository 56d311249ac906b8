/** The public shape of what `createClient` returns. */
import type { ChannelMessage, Channels, MethodsOf, Protocol, SentBy } from "./protocol_types.ts";
import type { Calls, Session, SessionStats } from "./session_types.ts";

/** A client that outlives any one session. It fires `statechange` whenever `state` changes. */
export interface Client<P extends Protocol = Protocol>
  extends Calls<MethodsOf<P, "server">>, EventTarget, AsyncDisposable {
  /** It is `"closed"` after `close`, and after a refusal until it is used again. */
  readonly state: Session["state"];
  /** The counters of all its sessions together. */
  readonly stats: SessionStats;
  /**
   * Like a session's `send`. What a lost session hands back is sent on the next, first and in order,
   * so it can arrive twice. After a refusal it goes to `onLost` instead. If this rejects, it is never delivered.
   */
  send(value: SentBy<P, "client">, options?: { channel?: "" }): Promise<void>;
  /** The same, on a named channel. */
  send<Name extends keyof Channels<P> & string>(
    value: ChannelMessage<Channels<P>[Name], "client">,
    options: { channel: Name },
  ): Promise<void>;
  /** Resolves once a server has acknowledged everything sent so far, on every channel. */
  flush(): Promise<void>;
  /** Reads each session in turn. It ends at `close` or when `signal` aborts, and throws a refusal. */
  messages(
    options?: { channel?: ""; signal?: AbortSignal; reuse?: boolean },
  ): AsyncIterableIterator<SentBy<P, "server">>;
  /** The same, for a named channel. */
  messages<Name extends keyof Channels<P> & string>(
    options: { channel: Name; signal?: AbortSignal; reuse?: boolean },
  ): AsyncIterableIterator<ChannelMessage<Channels<P>[Name], "server">>;
  /** Replaces the link now, or dials without waiting. After a refusal it opens a new session. */
  reconnect(): void;
  /** Lets running calls finish, closes the session, and opens no more. `timeoutMs` limits that. */
  close(options?: { timeoutMs?: number }): Promise<void>;
  /** With a store, stops and keeps the session for the next start, as `await using` does. */
  suspend(): Promise<void>;
}
