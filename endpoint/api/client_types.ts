/** The public shape of what `createClient` returns. */
import type {
  ChannelMessage,
  Channels,
  InputOf,
  MethodName,
  MethodsOf,
  OrNoInput,
  Protocol,
  ResultOf,
  SentBy,
} from "./protocol_types.ts";
import type { Calls, Session, SessionStats } from "./session_types.ts";

/** A call that waits in a client's outbox until it has been answered. */
export interface QueuedCall<Input = unknown, Result = unknown, Name = string> {
  /** Text that is the same after a reload. The method's `context.id` is other text. */
  readonly id: string;
  /** What `enqueue` was given. */
  readonly method: Name;
  /** A copy of the input as it is sent, so after `beforeSend`. */
  readonly input: Input;
  /** A failed call stays in the outbox until `retry` or `discard`. */
  readonly state: "waiting" | "done" | "failed";
  /** Why it failed, or for one that is waiting why its last try did. */
  readonly error: (Error & { code?: string | number }) | undefined;
  /** The answer. It may be left unread. After `retry` this is a new promise. */
  readonly result: Promise<Result>;
  /** Makes a failed call wait again, in its old place. Resolves once a store has that. */
  retry(): Promise<void>;
  /** Takes it out of the outbox. One that is on its way may still run. */
  discard(): Promise<void>;
}

/** A protocol's queued calls, or those of one method. Each one's `method` tells its types. */
export type QueuedCallOf<P extends Protocol, Name = string> = [P] extends
  [{ serverMethods: infer Methods }] ? {
    [Each in keyof Methods]: QueuedCall<InputOf<Methods[Each]>, ResultOf<Methods[Each]>, Each>;
  }[keyof Methods & Name]
  : QueuedCall;

/** @internal */
export type InputArguments<Method> = undefined extends InputOf<Method> ? [input?: InputOf<Method>]
  : [input: InputOf<Method>];

/**
 * A client that outlives any one session. It fires `statechange` whenever `state` changes, and
 * `outboxchange` whenever `outbox` does.
 */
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
  /** The queued calls that are waiting or have failed, oldest first. It is replaced, never changed. */
  readonly outbox: readonly QueuedCallOf<P>[];
  /**
   * Resolves once the call is in the outbox. Queued calls run one at a time and in order, through
   * outages and lost sessions, and with a store through restarts.
   */
  enqueue<Name extends MethodName<MethodsOf<P, "server">, false>>(
    name: Name,
    ...rest:
      | InputArguments<MethodsOf<P, "server">[Name]>
      | OrNoInput<MethodsOf<P, "server">, Name, false>
  ): Promise<QueuedCallOf<P, Name>>;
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
