/** The public shape of sessions and servers, each of which leads to the other. */
import type { RemoteError, SessionLostError } from "../../errors.ts";
import type { HttpServer } from "../../transport/link.ts";
import type { Feed, FeedOptions, Transaction } from "./feed_types.ts";
import type {
  ChannelMessage,
  Channels,
  HandedBack,
  InputOf,
  ItemOf,
  Member,
  MethodName,
  MethodsOf,
  Opposite,
  OrNoInput,
  Protocol,
  ResultOf,
  SentBy,
  Side,
} from "./protocol_types.ts";
import type { SessionReport } from "./report_types.ts";
import type {
  PresenceChange,
  PresenceOptions,
  ServerSession,
  SessionSummary,
  User,
} from "./user_types.ts";

/** An ordered stream of messages each way. A session is its own default channel. */
export interface MessageStream<Sent = unknown, Received = unknown> {
  /**
   * Accepts the message during the call, so the value may be changed at once. Resolves when the
   * window has room and, with a store, once the message is committed.
   */
  send(value: Sent): Promise<void>;
  /** Like `send`, for all of these messages or none. With a store, that is one commit. */
  sendAll(values: readonly Sent[]): Promise<void>;
  /** Resolves once the peer has acknowledged the messages sent so far on this channel. */
  flush(): Promise<void>;
  /** Sends no more, and goes on receiving. Resolves like `flush`. */
  end(): Promise<void>;
  /**
   * Ends when the peer has ended or closed. If the session is lost it throws, after what had
   * arrived. Leaving the loop early loses nothing.
   */
  [Symbol.asyncIterator](): AsyncIterableIterator<Received>;
  /** The same loop, which ends without taking another message once `signal` aborts. */
  messages(options?: { signal?: AbortSignal; reuse?: boolean }): AsyncIterableIterator<Received>;
  /** A loop over arrays of the messages that have arrived. None is empty, or waits to be filled. */
  batches(options?: BatchOptions): AsyncIterableIterator<Received[]>;
  /** The incoming messages as a Web Stream. It never reads ahead. */
  readonly readable: ReadableStream<Received>;
  /** The outgoing messages as a Web Stream. Closing it is `end`. */
  readonly writable: WritableStream<Sent>;
  /** Messages that `send` has accepted. */
  readonly sentCount: number;
  /** Messages that have been handed to the application. */
  readonly receivedCount: number;
}

/** Options of `batches`. */
export interface BatchOptions {
  /** The most that one array holds. */
  maxMessages?: number;
  /** Ends the loop, which then takes no more messages. */
  signal?: AbortSignal;
  /** A message that is a `Uint8Array` is good only until the loop asks for more. That is faster. */
  reuse?: boolean;
}

export type MessagesOptions = Omit<BatchOptions, "maxMessages">;

/** A named stream of a session, with its own order, window and end. */
export interface Channel<Sent = unknown, Received = unknown> extends MessageStream<Sent, Received> {
  /** What both sides call it. */
  readonly name: string;
  /** Messages that `"drop-oldest"` dropped: this side's, and the peer's before the last one read. */
  readonly dropped: number;
}

/** How this side sends on a channel. */
export interface ChannelOptions {
  /** What a full window does to `send`. The default is `"wait"`. */
  overflow?: "wait" | "drop-oldest";
}

/** Options for one call. */
export interface CallOptions {
  /** Cancels the call, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Cancels the call with a `TimeoutError` after this long, time offline included. */
  timeoutMs?: number;
  /** Reaches the method and its middleware as `context.metadata`. */
  metadata?: Record<string, unknown>;
}

/** Options for `follow`. */
export interface FollowOptions extends Omit<CallOptions, "timeoutMs"> {
  /** The first `context.after`: a cursor from an earlier loop. */
  after?: string | null;
  /** Hears of each fault of the method, which is then called again. A throw ends the loop. */
  onRetry?(error: RemoteError): void;
}

/** The arguments of a call after the method's name. */
export type CallArguments<Method> = undefined extends InputOf<Method>
  ? [input?: InputOf<Method>, options?: CallOptions]
  : [input: InputOf<Method>, options?: CallOptions];

/** The same for `follow`. */
export type FollowArguments<Method> = undefined extends InputOf<Method>
  ? [input?: InputOf<Method>, options?: FollowOptions]
  : [input: InputOf<Method>, options?: FollowOptions];

/**
 * Calls the peer's methods. An async iterable as the input streams to the method.
 * @internal
 */
export interface Calls<Methods> {
  /** Resolves to the method's result. The method runs once, whatever the link does. */
  call<Name extends MethodName<Methods, false>>(
    name: Name,
    ...rest: CallArguments<Methods[Name]> | OrNoInput<Methods, Name, false>
  ): Promise<ResultOf<Methods[Name]>>;
  /** Iterates over what the method yields. The call starts with the iteration, and `break` cancels it. */
  stream<Name extends MethodName<Methods, true>>(
    name: Name,
    ...rest: CallArguments<Methods[Name]> | OrNoInput<Methods, Name, true>
  ): AsyncIterableIterator<ItemOf<Methods[Name]>>;
  /**
   * Like `stream`, but a call that is lost is made again, with the `cursor` of the loop's last item
   * as `context.after`. So the method may run many times. A close or shutdown does not wait for it.
   */
  follow<Name extends MethodName<Methods, true>>(
    name: Name,
    ...rest: FollowArguments<Methods[Name]> | OrNoInput<Methods, Name, true>
  ): AsyncIterableIterator<ItemOf<Methods[Name]>>;
}

/** A snapshot of a session's counters. Messages include those that make up calls. */
export interface SessionStats {
  /** Links after the first. */
  reconnects: number;
  /** Frames that were sent again after a link broke. */
  retransmitted: number;
  /** What it holds of messages that are unacknowledged or unread. */
  bufferedBytes: number;
  /** The last ping's round trip, or 0 before the first. */
  roundTripMs: number;
  /** Messages accepted on all channels, since this process had the session. */
  sentMessages: number;
  /** Their encoded size. */
  sentBytes: number;
  /** Messages handed over on all channels, since this process had the session. */
  receivedMessages: number;
  /** Their encoded size. */
  receivedBytes: number;
  /** Why the client's last link or dial failed. */
  lastLinkError: string | undefined;
}

/**
 * A conversation that outlives its links. It fires `statechange` whenever `state` changes. A bare
 * `Session` is either side's, `Session<P>` a client's, and `Session<P, "server">` a server's.
 */
export interface Session<
  P extends Protocol = Protocol,
  S extends Side = Protocol extends P ? Side : "client",
> extends
  MessageStream<SentBy<P, S>, SentBy<P, Opposite<S>>>,
  Calls<MethodsOf<P, Opposite<S>>>,
  EventTarget,
  AsyncDisposable {
  /** The same on both sides. It is safe to log: resuming takes a separate secret. */
  readonly id: string;
  /** Whether it has a link, or has ended. */
  readonly state: "connecting" | "connected" | "reconnecting" | "closed";
  /** Its counters as they stand now. */
  readonly stats: SessionStats;
  /** Never rejects. `undefined` means an orderly end, with all that this side sent delivered. */
  readonly closed: Promise<SessionLostError<HandedBack<P, S>> | undefined>;
  /** On a server, what `authenticate` returned. */
  readonly identity: S extends "server" ? Member<P, "identity", unknown> : undefined;
  /** On a server, what `userOf` made of the identity. */
  readonly user: S extends "server" ? string | undefined : undefined;
  /** On a server, the server. */
  readonly server: S extends "server" ? Server<P> : undefined;
  /** The channel of this name. Both sides just name it. */
  channel<Name extends keyof Channels<P> & string>(
    name: Name,
    options?: ChannelOptions,
  ): Channel<ChannelMessage<Channels<P>[Name], S>, ChannelMessage<Channels<P>[Name], Opposite<S>>>;
  /** A snapshot that says what it is waiting for. `console.log(session)` shows the same. */
  inspect(): SessionReport;
  /** Replaces the link now, so `authenticate` runs again. A client with no link dials at once. */
  reconnect(): void;
  /**
   * Reads no more, lets running calls finish, and delivers all that this side sent. Rejects with
   * the `SessionLostError` if some of that could not be delivered. At `timeoutMs` it cancels the calls
   * that are still running, and gives up on the rest.
   */
  close(options?: { timeoutMs?: number }): Promise<void>;
  /** Lets go of a stored session, and keeps it for the next start or another server. */
  suspend(): Promise<void>;
  /** Ends the session now, and tells the peer if it can. */
  abort(reason?: unknown): void;
}

/** What `serve` resolves to. */
export interface Server<P extends Protocol = Protocol> extends AsyncDisposable {
  /** The first of `urls`, or `""` if it listens on nothing itself. */
  readonly url: string;
  /** Where it listens, with the real ports. */
  readonly urls: readonly string[];
  /** It is `"draining"` from the start of a shutdown until that has finished. */
  readonly state: "serving" | "draining" | "closed";
  /** Aborted when a shutdown starts. */
  readonly draining: AbortSignal;
  /** The sessions that have not ended, with or without a link. */
  readonly sessions: ReadonlySet<Session<P, "server">>;
  /** The group of this name. It exists for as long as it has members. */
  group(name: string): Group<P>;
  /** The feed of this name. Its first `append` or `end` makes it, with these options. */
  feed<Value = unknown>(name: string, options?: FeedOptions): Feed<Value>;
  /** The user of this name, as `userOf` gives it. They need not have a session. */
  user(name: string): User<P>;
  /** The sessions of all the servers on the store, or those of one user or in one group. */
  listSessions(filter?: { user?: string; group?: string }): AsyncIterableIterator<SessionSummary>;
  /** Ends a session as `"refused"`, on whichever server. Resolves to 1, or 0 if there is none. */
  abortSession(id: string, reason?: unknown): Promise<number>;
  /** Answers a WebSocket request inside `Deno.serve`. `info` gives `authenticate` the address. */
  upgrade(request: Request, info?: { remoteAddr: object }): Response;
  /** Answers the requests of HTTP links, and inside `Deno.serve` those for WebSockets too. */
  readonly fetch: (
    request: Request,
    info?: { address?: string; remoteAddr?: object },
  ) => Promise<Response>;
  /** Takes the links of one path (default `/`) from a `node:http` server, until `shutdown`. */
  attach(httpServer: HttpServer, options?: { path?: string }): void;
  /** Replaces the `tls` option for new links, and drops none. What is left out stays. */
  setTls(
    tls:
      | { cert: string; key: string; clientCaCerts?: string[] }
      | { cert?: undefined; key?: undefined; clientCaCerts: string[] },
  ): void;
  /**
   * Takes no new sessions or calls, lets running calls finish, closes every session, and aborts
   * what is left after `timeoutMs` (default 10,000). Stored sessions are suspended instead, and on
   * a shared store each moves to another server as soon as it is idle.
   */
  shutdown(options?: { timeoutMs?: number }): Promise<void>;
  /** Makes `shutdown` keep the store open for this work, up to its deadline. `onError` gets a rejection. */
  waitUntil(work: PromiseLike<unknown>): void;
}

/** Where a broadcast goes. */
export interface BroadcastOptions<Name extends string = string> {
  /** The default is the session's own channel. */
  channel?: Name;
  /** Sessions, or their IDs, that do not get it. */
  except?: string | { readonly id: string } | Iterable<string | { readonly id: string }>;
  /** With a `postgresStore`, it is sent if and when this transaction commits. */
  transaction?: Transaction;
}

/** Sessions that get the same messages. With Valkey or Postgres it spans all the servers on the store. */
export interface Group<P extends Protocol = Protocol> {
  /** What `server.group` was given. */
  readonly name: string;
  /** A session stays a member through reconnects, and with a store through restarts, until it ends. */
  add(session: ServerSession): Promise<void>;
  /** It still gets what was sent before. */
  delete(session: ServerSession): Promise<void>;
  /** The members' session IDs. */
  members(): Promise<string[]>;
  /** Yields the users who are present, and then who joins and leaves. An abort makes it throw. */
  presence<Data = unknown>(
    options?: PresenceOptions<Data>,
  ): AsyncIterableIterator<PresenceChange<Data>>;
  /** Replaces the data of the session's user, if they are present. It throws past 1 KiB. */
  setPresence(session: ServerSession, data: unknown): void;
  /** Resolves to the number of members that the message was queued for. */
  send(value: SentBy<P, "server">, options?: BroadcastOptions<"">): Promise<number>;
  /** The same, on a named channel. */
  send<Name extends keyof Channels<P> & string>(
    value: ChannelMessage<Channels<P>[Name], "server">,
    options: BroadcastOptions<Name> & { channel: Name },
  ): Promise<number>;
}
