/** The public shape of the options of `connect`, `createClient` and `serve`. */
import type {
  RefusedError,
  RemoteError,
  SessionLostError,
  UnacknowledgedMessage,
} from "../../errors.ts";
import type { Store } from "../../store/store.ts";
import type { Peer } from "../../transport/link.ts";
import type { HoldfastEvent } from "./report_types.ts";
import type {
  Credentials,
  HandedBack,
  InputOf,
  Member,
  MethodsOf,
  Protocol,
  ResultOf,
  Side,
} from "./protocol_types.ts";
import type { Session } from "./session_types.ts";
import type { UndeliveredMessage } from "./user_types.ts";

/** Where a message that a hook sees is going, or came from. */
export interface HookContext<P extends Protocol = Protocol, S extends Side = Side> {
  /** Absent for a broadcast, and for what a client sends or calls while it is between sessions. */
  readonly session?: Session<P, S>;
  /** The default channel is `""`. Absent for the inputs, results and items of calls. */
  readonly channel?: string;
  /** For the inputs, results and items of a call, the method's name. */
  readonly method?: string;
}

/** A message that the peer's `afterReceive` threw over. */
export interface RejectedMessage extends UnacknowledgedMessage {
  /** What it threw, if that was deliberate. Otherwise its code is `"internal"`. */
  error: RemoteError;
}

/** What a method and its middleware know about one call. */
export interface CallContext<P extends Protocol = Protocol, S extends Side = "server"> {
  /** The session that the call came on. */
  readonly session: Session<P, S>;
  /** The method's name. */
  readonly method: string;
  /** Middleware may replace it before it calls `next`. */
  input: unknown;
  /** What the caller passed as `metadata`. */
  readonly metadata: Record<string, unknown>;
  /** For a `follow`, the cursor of the last item that the caller has, if it has one. */
  readonly after?: string;
  /** For a queued call, text that is the same each time that it runs, and that no other user can cause. */
  readonly id?: string;
  /** Aborted when the caller cancels or the session ends. */
  readonly signal: AbortSignal;
  /** Aborted when a shutdown or a close begins. That waits for this call, so it should finish soon. */
  readonly draining: AbortSignal;
}

/** Wraps every method. What it returns or throws is the call's outcome. */
export type Middleware<P extends Protocol = Protocol, S extends Side = "server"> = (
  context: CallContext<P, S>,
  next: () => Promise<unknown>,
) => unknown;

/** The functions that side `S` has to supply. */
export type Methods<P extends Protocol = Protocol, S extends Side = "server"> = {
  // The form of a method lets a program with no protocol type annotate its own inputs.
  [Name in keyof MethodsOf<P, S>]: string extends Name
    ? { method(input: unknown, context: CallContext<P, S>): unknown }["method"]
    : (
      input: InputOf<MethodsOf<P, S>[Name]>,
      context: CallContext<P, S>,
    ) => ResultOf<MethodsOf<P, S>[Name]> | Promise<ResultOf<MethodsOf<P, S>[Name]>>;
};

/** Watches sessions and calls. `otel.ts` makes one, and its members are not for applications. */
export interface Telemetry {
  /** Called once for each session. */
  watch(session: Session<Protocol, Side>): void;
  /** Called as a call is made. It may add to `metadata`, and returns what to call at its end. */
  calling(
    session: Session<Protocol, Side> | undefined,
    method: string,
    metadata: Record<string, unknown>,
  ): (error?: unknown) => void;
  /** Wraps the whole of an incoming call, its stream included. `known`: this side has the method. */
  serving(
    context: CallContext<Protocol, Side>,
    run: () => Promise<unknown>,
    known: boolean,
  ): Promise<unknown>;
}

/** The options that both sides have. */
export interface SessionOptions<P extends Protocol = Protocol, S extends Side = Side> {
  /** A link that is silent for three periods is dead. Default 5,000. */
  heartbeatMs?: number;
  /** How long a session waits for a link. Default 5 minutes, or 7 days with a store. */
  resumeTimeoutMs?: number;
  /** How long `close` waits without progress before it aborts. Default 30,000. */
  closeTimeoutMs?: number;
  /** How long a new link has for its handshake, authentication included. Default 10,000. */
  handshakeTimeoutMs?: number;
  /** Unread bytes per channel. A larger message goes alone. Default 4 MiB. */
  windowBytes?: number;
  /** The largest encoded message. Default 16 MiB. */
  maxMessageBytes?: number;
  /** What a session's channels may hold each way, if less than the fixed 64 MiB. */
  maxSessionBytes?: number;
  /** The named channels that a session may have open, if fewer than the fixed 4,096. */
  maxChannels?: number;
  /** The calls that may be in progress each way, and the follows, if fewer than the fixed 1,024. */
  maxCalls?: number;
  /** Whether to send what an object's `toJSON` returns, and not its fields. Default `true`. */
  useToJSON?: boolean;
  /** Aborts the session, or the server. */
  signal?: AbortSignal;
  /** Replaces each outgoing value. If it throws, that one send or call fails. */
  beforeSend?(value: unknown, context: HookContext<P, S>): unknown;
  /** Replaces each incoming value. A throw fails that call, or rejects that one message. */
  afterReceive?(value: unknown, context: HookContext<P, S>): unknown;
  /** What the peer may call. */
  methods?: Methods<P, S>;
  /** Runs around every one of `methods`, the first outermost. */
  middleware?: Middleware<P, S>[];
  /** Gets the errors that have no caller to go to. The default is `console.error`. */
  onError?(error: unknown, session?: Session<P, S>): void;
  /** A method of this side threw. Unset, a fault is logged: whatever the caller gets as `"internal"`. */
  onCallError?(error: unknown, context: CallContext<P, S>): unknown;
  /** Hears of links, sessions and the store as they come and go. A throw goes to `onError`. */
  onEvent?(event: HoldfastEvent): unknown;
  /** How long a store keeps an ended session's messages. Default 30 days on a server, else no limit. */
  keepLostMs?: number;
  /** Keeps sessions through restarts: from `sqliteStore`, `valkeyStore`, `postgresStore` or `indexedDbStore`. */
  store?: Store;
  /**
   * Runs when a session is lost, and with a store at every start until `error.discard()`. Unset, a loss
   * that cost messages goes to `onError`.
   */
  onLost?(error: SessionLostError<HandedBack<P, S>>, session: Session<P, S>): unknown;
  /** Gets back a message that the peer rejected. Unset, that goes to `onError`. */
  onRejected?(message: RejectedMessage & HandedBack<P, S>, session: Session<P, S>): unknown;
  /** What `telemetry()` from `otel.ts` returns. */
  telemetry?: Telemetry;
}

/** The options of `connect`. */
export interface ConnectOptions<P extends Protocol = Protocol> extends SessionOptions<P, "client"> {
  /** Returns at once. What is sent waits for the first link, with no timeout. */
  startOffline?: boolean;
  /** What the server's `authenticate` gets: a value, or a function that is called before each dial. */
  credentials?: Credentials<P> | (() => Credentials<P> | Promise<Credentials<P>>);
  /**
   * Runs when the credentials are refused, and the client waits for it. If it resolves, the client
   * dials again. If it rejects, or is unset, the session is lost as `"refused"`.
   */
  onRefused?(error: RefusedError): unknown;
  /** With a store, what finds this client's session again. Default `"default"`, or one for each tab. */
  name?: string;
  /** With a store, how much `send` takes without waiting while there is no link. Default 1 GiB. */
  maxSpoolBytes?: number;
  /** Authorities to trust besides the usual ones, and this client's own certificate, as PEM text. */
  tls?: { caCerts?: string[]; cert?: string; key?: string };
  /** The ways to reach a `ws://` or `wss://` URL, best first. Default: `["websocket", "http"]`. */
  transports?: readonly ("websocket" | "http")[];
  /** For the requests to such a URL, outside a browser. A function is called before each dial. */
  headers?:
    | Record<string, string>
    | (() => Record<string, string> | Promise<Record<string, string>>);
}

/** The options of `createClient`. */
export interface ClientOptions<P extends Protocol = Protocol> extends ConnectOptions<P> {
  /** Runs for each session once it has connected. A throw aborts that session. */
  onSession?(session: Session<P>): unknown;
}

/**
 * What `authenticate` may return. `true` needs a type of identity that allows `undefined`.
 * @internal
 */
export type Admission<P extends Protocol, Identity = Member<P, "identity", unknown>> =
  | Identity
  | (undefined extends Identity ? true : never)
  | false
  | 0
  | ""
  | null
  | undefined;

/** The options of `serve`. */
export interface ServeOptions<P extends Protocol = Protocol> extends SessionOptions<P, "server"> {
  /** Runs once per session. Returning leaves the session open, and throwing aborts it. */
  onSession?(session: Session<P, "server">): unknown;
  /**
   * Runs on every connect and resume, and gives `session.identity`, which must be plain data. `true`
   * admits a client with no identity. A falsy result or a `RefusedError` refuses it, and
   * after any other throw the client tries again.
   */
  authenticate?(credentials: Credentials<P>, peer: Peer): Admission<P> | Promise<Admission<P>>;
  /** Gives `session.user`: non-empty text, or `undefined` for none. Anything else refuses the client. */
  userOf?(identity: Member<P, "identity", unknown>): string | undefined;
  /** A user's new session past this many ends their oldest, taking one with no link first. */
  maxSessionsPerUser?: number;
  /** Gets a mailbox's message that nobody acknowledged in time, at least once. Unset, `onError` is told. */
  onUndelivered?(message: UndeliveredMessage & HandedBack<P, "server">): unknown;
  /** How long a user stays present in a group after losing their link. Default 5,000. */
  presenceGraceMs?: number;
  /** How fast each user's messages reach loops, and calls start. With no user, it is per session. */
  rateLimit?: { messagesPerSecond?: number; bytesPerSecond?: number; callsPerSecond?: number };
  /**
   * The certificate chain and key for `tls://` and `wss://`, as PEM text. With `clientCaCerts`, a
   * client needs a certificate that one of those authorities has signed.
   */
  tls?: { cert: string; key: string; clientCaCerts?: string[] };
  /** The origins of other sites whose pages may connect. */
  origins?: string[];
  /** How many proxies stand in front, each adding to `X-Forwarded-For`. Default: 0. */
  trustedProxies?: number;
  /** A path of its `ws://` and `wss://` ports that answers 200, or 503 once a shutdown has begun. */
  healthPath?: string;
  /** Past this many, a user who has far more than others gives one up, or a new session is turned away. Default 100,000, or what fits in memory. */
  maxSessions?: number;
  /** The same, for the bytes that all open sessions hold. Default 1 GiB, or what fits. */
  maxBufferedBytes?: number;
  /** Past this, sessions of the user who holds most are ended. Default 2 GiB or what fits, and at least twice `maxBufferedBytes`. */
  maxMemoryBytes?: number;
  /** New sessions are turned away while this many links are in their handshake. Default 1,024. */
  maxHandshakes?: number;
  /** A group's member that is this far behind loses its session. It limits a mailbox too. Default 16 MiB. */
  maxBacklogBytes?: number;
}
