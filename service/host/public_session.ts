import type { SessionLostError } from "../../errors.ts";
import type { SessionState } from "../../session/lifecycle.ts";
import { OutgoingCall } from "../calls/outgoing_call.ts";
import type { OpenChannel } from "../session/channel.ts";
import { GuardedTarget } from "./guarded_target.ts";
import type { SessionHost } from "./session_host.ts";
import type { CallOptions, Channel, ChannelOptions, SessionStats } from "../api/session_types.ts";

/** The object that the application holds. `session_types.ts` documents its members. */
export class PublicSession extends GuardedTarget {
  readonly id: string;
  readonly identity: unknown;
  readonly server: unknown;
  readonly #host: SessionHost;

  constructor(host: SessionHost, id: string, identity: unknown, server: unknown) {
    super();
    this.#host = host;
    this.id = id;
    this.identity = identity;
    this.server = server;
  }

  get #main(): OpenChannel {
    return this.#host.main;
  }

  get state(): SessionState {
    return this.#host.core.state;
  }

  get stats(): SessionStats {
    const { core, lastLinkError, bufferedBytes } = this.#host;
    const { budget, retransmitted } = core.lanes;
    return {
      reconnects: core.reconnects,
      retransmitted,
      bufferedBytes,
      roundTripMs: core.roundTripMs ?? 0,
      sentMessages: budget.sentMessages,
      sentBytes: budget.sentBytes,
      receivedMessages: budget.receivedMessages,
      receivedBytes: budget.receivedBytes,
      lastLinkError,
    };
  }

  get closed(): Promise<SessionLostError | undefined> {
    this.#host.lossSeen = true;
    return this.#host.closed;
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

  send(value: unknown): Promise<void> {
    return this.#main.send(value);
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

  channel(name: string, options?: ChannelOptions): Channel {
    return this.#host.channels.get(name, options);
  }

  call(name: string, input?: unknown, options?: CallOptions): Promise<unknown> {
    return new OutgoingCall(this.#host.exchange, name).call(input, options);
  }

  stream(name: string, input?: unknown, options?: CallOptions): AsyncIterableIterator<unknown> {
    return new OutgoingCall(this.#host.exchange, name).stream(input, options);
  }

  close(): Promise<void> {
    return this.#host.close();
  }

  suspend(): Promise<void> {
    return this.#host.suspend();
  }

  abort(reason?: unknown): void {
    this.#host.abort(reason);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#host.dispose();
  }

  protected override runListener(run: () => unknown): void {
    this.#host.runHandler("a statechange listener", run);
  }
}
