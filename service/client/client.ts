import { HoldfastError } from "../../errors.ts";
import { checkName, checkSignal } from "../api/checks.ts";
import { checkConfiguration, checkOptions, CONNECT_OPTIONS } from "../api/option_names.ts";
import type { ClientOptions } from "../api/option_types.ts";
import type {
  ChannelMessage,
  Channels,
  MethodsOf,
  Protocol,
  SentBy,
} from "../api/protocol_types.ts";
import type {
  CallOptions,
  Calls,
  FollowOptions,
  Session,
  SessionStats,
} from "../api/session_types.ts";
import { Follow } from "../calls/follow.ts";
import { OutgoingCall } from "../calls/outgoing_call.ts";
import { GuardedTarget } from "../host/guarded_target.ts";
import { guard } from "../promises.ts";
import { realRuntime, type Runtime } from "../runtime.ts";
import { refusal } from "../unawaited.ts";
import { targetOf } from "./connect.ts";
import { readSeries } from "./messages.ts";
import { SessionSeries } from "./series.ts";
import { StoredSeries } from "./stored_series.ts";

/** A client that outlives any one session. It fires `statechange` whenever `state` changes. */
export interface Client<P extends Protocol = Protocol>
  extends Calls<MethodsOf<P, "server">>, EventTarget, AsyncDisposable {
  /** It is `"closed"` after `close`, and after a refusal until it is used again. */
  readonly state: Session["state"];
  /** The counters of all its sessions together. */
  readonly stats: SessionStats;
  /**
   * Like a session's `send`. What a lost session hands back is sent on the next, first and in order,
   * so it can arrive twice. After a refusal it goes to `onLost` instead.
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
    options?: { channel?: ""; signal?: AbortSignal },
  ): AsyncIterableIterator<SentBy<P, "server">>;
  /** The same, for a named channel. */
  messages<Name extends keyof Channels<P> & string>(
    options: { channel: Name; signal?: AbortSignal },
  ): AsyncIterableIterator<ChannelMessage<Channels<P>[Name], "server">>;
  /** Replaces the link now, or dials without waiting. After a refusal it opens a new session. */
  reconnect(): void;
  /** Lets running calls finish, closes the session, and opens no more. `timeoutMs` limits that. */
  close(options?: { timeoutMs?: number }): Promise<void>;
  /** With a store, stops and keeps the session for the next start, as `await using` does. */
  suspend(): Promise<void>;
}

/**
 * Makes a client that opens a new session after each loss, and moves over its undelivered messages
 * and the calls that had not started. It returns at once, and both wait for a server.
 */
export function createClient<P extends Protocol = Protocol>(
  urls: string | URL | readonly (string | URL)[],
  options: ClientOptions<P> = {},
): Client<P> {
  return createClientOn(realRuntime, urls, options as ClientOptions) as unknown as Client<P>;
}

export function createClientOn(
  runtime: Runtime,
  urls: Parameters<typeof createClient>[0],
  options: ClientOptions,
): Client {
  checkConfiguration("createClient", options, [...CONNECT_OPTIONS, "onSession"]);
  const target = targetOf(runtime, urls, options);
  return new PublicClient(options.store ? new StoredSeries(target) : new SessionSeries(target));
}

/** Its methods are bound, so that an application can take them off it. */
class PublicClient extends GuardedTarget implements Client {
  readonly #series: SessionSeries;

  constructor(series: SessionSeries) {
    super();
    this.#series = series;
    series.wake("start");
    let announced = series.state;
    // Later, because a change comes in the middle of the move from one session to the next.
    series.watchers.add(() =>
      queueMicrotask(() => {
        if (announced === series.state) return;
        announced = series.state;
        this.dispatchEvent(new Event("statechange"));
      })
    );
  }

  get state(): Session["state"] {
    return this.#series.state;
  }

  get stats(): SessionStats {
    return this.#series.stats;
  }

  readonly call = (name: string, input?: unknown, options?: CallOptions): Promise<unknown> =>
    new OutgoingCall(this.#series, name).call(input, options);

  readonly stream = (name: string, input?: unknown, options?: CallOptions): Items =>
    new OutgoingCall(this.#series, name).stream(input, options);

  readonly follow = (name: string, input?: unknown, options?: FollowOptions): Items =>
    new Follow(this.#series, name, input, options);

  readonly send = (value: unknown, options?: { channel?: string }): Promise<void> => {
    try {
      const channel = channelOf("send", options, ["channel"]);
      this.#series.wakeOutbox("send");
      return this.#series.outbox.send(value, channel);
    } catch (error) {
      // A signal can abort at any moment, so that is no mistake of the caller's.
      const isAborted = this.#series.target.options.signal?.aborted;
      return isAborted
        ? refusal(error, this.#series.outbox.reportUnawaited)
        : Promise.reject(error);
    }
  };

  readonly flush = (): Promise<void> => this.#series.flush();

  readonly messages = (options?: { channel?: string; signal?: AbortSignal }): Items => {
    const channel = channelOf("messages", options, ["channel", "signal"]);
    checkSignal(options?.signal);
    if (this.#series.goesOn && !options?.signal?.aborted) this.#series.wakeOutbox("read");
    return readSeries(this.#series, channel, options?.signal);
  };

  readonly reconnect = (): void => this.#series.reconnect();

  readonly close = (options?: { timeoutMs?: number }): Promise<void> => this.#series.close(options);

  readonly suspend = (): Promise<void> =>
    this.#series instanceof StoredSeries
      ? this.#series.suspend()
      : Promise.reject(new HoldfastError("cannot suspend a client that has no store (use close)"));

  readonly [Symbol.asyncDispose] = (): Promise<void> =>
    this.#series instanceof StoredSeries ? this.suspend() : this.close();

  protected override runListener(run: () => unknown): void {
    guard(run, this.#series.target.settings.report);
  }
}

type Items = AsyncIterableIterator<unknown>;

function channelOf(
  method: string,
  options: { channel?: string } | undefined,
  known: string[],
): string {
  if (options === undefined) return "";
  checkOptions(method, options, known);
  const { channel = "" } = options;
  checkName(channel);
  return channel;
}
