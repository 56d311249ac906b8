import { SessionClosedError } from "../../errors.ts";
import { LINGER_MS, OWNER_WAIT_MS } from "../../limits.ts";
import { Backoff } from "../../session/backoff.ts";
import type { Timer } from "../../session/clock.ts";
import { newTicket } from "../../session/handshake.ts";
import { Follow } from "../calls/follow.ts";
import { type CallOwner, type CallRouter, OutgoingCall } from "../calls/outgoing_call.ts";
import { targetOf } from "./connect.ts";
import { Dialer, type Target } from "./dialer.ts";
import type { ClientOptions } from "../api/option_types.ts";
import type { MethodsOf, Protocol } from "../api/protocol_types.ts";
import { checkNumber } from "../api/settings.ts";
import { realRuntime, type Runtime } from "../runtime.ts";
import { SessionHost } from "../host/session_host.ts";
import type { CallOptions, Calls, FollowOptions, Session } from "../api/session_types.ts";

/** A caller that outlives any one session. */
export interface Client<P extends Protocol = Protocol>
  extends Calls<MethodsOf<P, "server">>, AsyncDisposable {
  /** Replaces the link now, or dials without waiting. After a refusal it opens a new session. */
  reconnect(): void;
  /** Lets running calls finish, closes the session, and opens no more. `timeoutMs` limits that. */
  close(options?: { timeoutMs?: number }): Promise<void>;
}

/**
 * Makes a client that opens a new session after each loss, and moves over the calls that had not
 * started. It returns at once, and calls wait for a server until they are cancelled.
 */
export function createClient<P extends Protocol = Protocol>(
  urls: string | URL | readonly (string | URL)[],
  options: ClientOptions<P> = {},
): Client<P> {
  return createClientOn(realRuntime, urls, options as ClientOptions) as Client<P>;
}

export function createClientOn(
  runtime: Runtime,
  urls: Parameters<typeof createClient>[0],
  options: ClientOptions,
): Client {
  if ("store" in options && options.store) {
    throw new TypeError("createClient takes no store: use connect for a stored session");
  }
  const sessions = new SessionSeries(targetOf(runtime, urls, options), options.onSession);
  sessions.current();
  return {
    call: (name: string, input?: unknown, options?: CallOptions) =>
      new OutgoingCall(sessions, name).call(input, options),
    stream: (name: string, input?: unknown, options?: CallOptions) =>
      new OutgoingCall(sessions, name).stream(input, options),
    follow: (name: string, input?: unknown, options?: FollowOptions) =>
      new Follow(sessions, name, input, options),
    reconnect: () => sessions.reconnect(),
    close: (options) => sessions.close(options),
    [Symbol.asyncDispose]: () => sessions.close(),
  };
}

/** One session after another. An old one lives on while its running calls finish. */
class SessionSeries implements CallRouter {
  readonly #target: Target;
  readonly #onSession: ClientOptions["onSession"];
  readonly #backoff: Backoff;
  readonly #hosts = new Set<SessionHost>();
  #current: SessionHost | undefined;
  #openedAt = 0;
  #closed = false;
  #nextGiveUp: Timer | undefined;

  constructor(target: Target, onSession: ClientOptions["onSession"]) {
    this.#target = target;
    this.#onSession = onSession;
    this.#backoff = new Backoff(target.random);
  }

  current(): CallOwner {
    this.#target.options.signal?.throwIfAborted();
    if (this.#closed) throw new SessionClosedError("cannot call: the client is closed");
    if (!this.#current || this.#current.life.outcome || this.#current.life.closing) {
      this.#current = this.#open();
    }
    return this.#current.exchange.caller;
  }

  next(failed: CallOwner): CallOwner | undefined {
    if (this.#closed || this.#target.options.signal?.aborted || !this.outlives(failed)) return;
    if (failed === this.#current?.exchange.caller) {
      this.#current.closeWhenIdle();
      this.#current = undefined;
    }
    return this.current();
  }

  /** A refusal is final, so it waits for the application's next call. */
  outlives({ context }: CallOwner): boolean {
    return context.life.outcome?.reason !== "refused";
  }

  reconnect(): void {
    if (!this.#closed && !this.#target.options.signal?.aborted) this.current();
    for (const host of this.#hosts) host.reconnect();
  }

  async close(options?: { timeoutMs?: number }): Promise<void> {
    if (options?.timeoutMs !== undefined) checkNumber("timeoutMs", options.timeoutMs, 0);
    this.#closed = true;
    this.#giveUpOnServer(false);
    await Promise.all(Array.from(this.#hosts, (host) => host.close(options)))
      .finally(() => this.#nextGiveUp?.cancel());
  }

  /**
   * Aborts the sessions whose dials fail, if they never had a server. Once it has `waited`, it also
   * aborts those that would stay only to say goodbye.
   */
  #giveUpOnServer(waited: boolean): void {
    for (const host of this.#hosts) {
      const { state, lastLinkError } = host.life;
      const idle = waited && state === "reconnecting" && !host.busy && !host.loss.foresee();
      if (lastLinkError && (state === "connecting" || idle)) {
        host.session.abort(`the client was closed with no server (${lastLinkError})`);
      }
    }
    this.#nextGiveUp?.cancel();
    this.#nextGiveUp = this.#target.clock.after(LINGER_MS, () => this.#giveUpOnServer(true));
  }

  #open(): SessionHost {
    const { clock, random, settings } = this.#target;
    const host = new SessionHost(this.#target, newTicket(random));
    const dialer = new Dialer(host, this.#target, OWNER_WAIT_MS);
    // Sessions that die young are spaced out, as links are.
    if (clock.now() - this.#openedAt >= settings.heartbeatMs) this.#backoff.reset();
    const delayMs = this.#backoff.next();
    this.#openedAt = clock.now() + delayMs;
    this.#hosts.add(host);
    host.watch((_, transition) => {
      if (transition !== "linked" || host.life.reconnects > 0) return;
      host.runHandler("onSession", () => this.#onSession?.(host.session as Session));
    });
    host.loss.handOver();
    host.loss.closed.then(() => this.#current === host && this.next(host.exchange.caller));
    host.released().then(() => {
      this.#hosts.delete(host);
      if (!this.#closed) host.loss.reportUnlessHeard();
    });
    dialer.keepConnected(delayMs);
    return host;
  }
}
