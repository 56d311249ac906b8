import { isPlainObject } from "./api/checks.ts";
import { HoldfastError, messageOf, type SessionLostError } from "../errors.ts";
import type { SessionState } from "../session/lifecycle.ts";
import { Follow } from "./calls/follow.ts";
import { OutgoingCall } from "./calls/outgoing_call.ts";
import type { OpenChannel } from "./channels/channel.ts";
import { GuardedTarget } from "./guarded_target.ts";
import type { SessionHost } from "./session_host.ts";
import type { SessionReport } from "./api/report_types.ts";
import type {
  BatchOptions,
  CallOptions,
  Channel,
  ChannelOptions,
  FollowOptions,
  MessagesOptions,
  SessionStats,
} from "./api/session_types.ts";

/** The object that the application holds. `session_types.ts` documents its members. */
export class PublicSession extends GuardedTarget {
  readonly id: string;
  readonly identity: unknown;
  readonly user: string | undefined;
  readonly server: unknown;
  readonly #host: SessionHost;
  #mainChannel: OpenChannel | undefined;

  constructor(
    host: SessionHost,
    id: string,
    identity: unknown,
    user: string | undefined,
    server: unknown,
  ) {
    super();
    this.#host = host;
    this.id = id;
    this.identity = identity;
    this.user = user;
    this.server = server;
  }

  get #main(): OpenChannel {
    return this.#mainChannel ??= this.#host.channels.main;
  }

  get state(): SessionState {
    return this.#host.life.state;
  }

  get stats(): SessionStats {
    const { life, bufferedBytes } = this.#host;
    const { budget, retransmitted } = life.lanes;
    return {
      reconnects: life.reconnects,
      retransmitted,
      bufferedBytes,
      roundTripMs: life.roundTripMs ?? 0,
      sentMessages: budget.sentMessages,
      sentBytes: budget.sentBytes,
      receivedMessages: budget.receivedMessages,
      receivedBytes: budget.receivedBytes,
      lastLinkError: life.lastLinkError,
    };
  }

  get closed(): Promise<SessionLostError | undefined> {
    return this.#host.loss.closed;
  }

  get sentCount(): number {
    return this.#main.sentCount;
  }

  get receivedCount(): number {
    return this.#main.receivedCount;
  }

  get readable(): ReadableStream<unknown> {
    return this.#main.readable;
  }

  get writable(): WritableStream<unknown> {
    return this.#main.writable;
  }

  send(value: unknown, options?: unknown): Promise<void> {
    if (options !== undefined && isPlainObject(options)) {
      throw new TypeError("a session's send takes no options (use session.channel(name).send)");
    }
    return this.#main.send(value);
  }

  sendAll(values: readonly unknown[]): Promise<void> {
    return this.#main.sendAll(values);
  }

  flush(): Promise<void> {
    return this.#main.flush();
  }

  end(): Promise<void> {
    return this.#main.end();
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<unknown> {
    return this.#main[Symbol.asyncIterator]();
  }

  messages(options?: MessagesOptions): AsyncIterableIterator<unknown> {
    return this.#main.messages(options);
  }

  batches(options?: BatchOptions): AsyncIterableIterator<unknown[]> {
    return this.#main.batches(options);
  }

  channel(name: string, options?: ChannelOptions): Channel {
    return this.#host.channels.get(name, options);
  }

  call(name: string, input?: unknown, options?: CallOptions): Promise<unknown> {
    return new OutgoingCall(this.#host.exchange, name).call(input, options);
  }

  stream(name: string, input?: unknown, options?: CallOptions): AsyncIterableIterator<unknown> {
    return new OutgoingCall(this.#host.exchange, name).stream(input, options);
  }

  follow(name: string, input?: unknown, options?: FollowOptions): AsyncIterableIterator<unknown> {
    return new Follow(this.#host.exchange, name, input, options);
  }

  inspect(): SessionReport {
    const { life: { state, heardAt, clock }, connection, channels, calls, throttle } = this.#host;
    return {
      id: this.id,
      state,
      user: this.user,
      address: connection?.address,
      lastHeardMs: heardAt === undefined ? undefined : Math.round(clock.now() - heardAt),
      isRateLimited: throttle?.isWaiting ?? false,
      channels: channels.list(),
      calls,
    };
  }

  [Symbol.for("nodejs.util.inspect.custom")](): SessionReport {
    return this.inspect();
  }

  [Symbol.for("Deno.customInspect")](
    show: (value: unknown, options: unknown) => string,
    options: unknown,
  ): string {
    return show(this.inspect(), options);
  }

  reconnect(): void {
    this.#host.reconnect();
  }

  close(options?: { timeoutMs?: number }): Promise<void> {
    return this.#host.close(options);
  }

  suspend(): Promise<void> {
    return this.#host.storage?.suspend() ??
      Promise.reject(new HoldfastError("cannot suspend a session that has no store (use close)"));
  }

  abort(reason?: unknown): void {
    const { life, storage } = this.#host;
    storage?.aborting();
    const message = reason === undefined ? "abort was called" : messageOf(reason);
    life.end({ reason: "aborted", message, cause: reason });
  }

  /** It throws a loss only if the session was still going: an earlier one may have been dealt with. */
  [Symbol.asyncDispose](): Promise<void> {
    const host = this.#host;
    if (host.storage) return host.storage.suspend();
    const wasEnding = host.life.outcome || host.life.peerClosing;
    return wasEnding ? host.close().catch(() => {}) : host.close();
  }

  protected override runListener(run: () => unknown): void {
    this.#host.runHandler("a statechange listener", run);
  }
}
