/** The public shape of a server. */
import type { ChannelMessage, Channels, Protocol, SentBy, Side } from "./protocol_types.ts";
import type { Session } from "./session_types.ts";

/** What `serve` resolves to. */
export interface Server<P extends Protocol = Protocol> extends AsyncDisposable {
  /** The first of `urls`, or `""` if it listens on nothing itself. */
  readonly url: string;
  /** Where it listens, with the real ports. */
  readonly urls: readonly string[];
  /** The sessions that have not ended, with or without a link. */
  readonly sessions: ReadonlySet<Session<P, "server">>;
  /** The group of this name. It exists for as long as it has members. */
  group(name: string): Group<P>;
  /** Answers a WebSocket request inside `Deno.serve`. `info` gives `authenticate` the address. */
  upgrade(request: Request, info?: { remoteAddr: Deno.Addr }): Response;
  /**
   * Takes no new sessions or calls, lets running calls finish, closes every session, and aborts
   * what is left after `timeoutMs` (default 10,000). Stored sessions are suspended instead.
   */
  shutdown(options?: { timeoutMs?: number }): Promise<void>;
}

/** Where a broadcast goes. */
export interface BroadcastOptions<Name extends string = string> {
  /** The default is the session's own channel. */
  channel?: Name;
  /** Sessions, or their IDs, that do not get it. */
  except?: string | { readonly id: string } | Iterable<string | { readonly id: string }>;
}

/** Sessions that get the same messages. With Valkey it spans all the servers on the store. */
export interface Group<P extends Protocol = Protocol> {
  /** What `server.group` was given. */
  readonly name: string;
  /** A session stays a member through reconnects, and with a store through restarts, until it ends. */
  add(session: Session<P, "server"> | Session<P, Side>): Promise<void>;
  /** It still gets what was sent before. */
  delete(session: Session<P, "server"> | Session<P, Side>): Promise<void>;
  /** The members' session IDs. */
  members(): Promise<string[]>;
  /** Resolves to the number of members that the message was queued for. */
  send(value: SentBy<P, "server">, options?: BroadcastOptions<"">): Promise<number>;
  /** The same, on a named channel. */
  send<Name extends keyof Channels<P> & string>(
    value: ChannelMessage<Channels<P>[Name], "server">,
    options: BroadcastOptions<Name> & { channel: Name },
  ): Promise<number>;
}
