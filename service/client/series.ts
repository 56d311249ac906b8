import { SessionClosedError } from "../../errors.ts";
import { LINGER_MS, OWNER_WAIT_MS } from "../../limits.ts";
import { Backoff } from "../../session/backoff.ts";
import type { Timer } from "../../session/clock.ts";
import { newTicket } from "../../session/handshake.ts";
import { timeoutOf } from "../api/option_names.ts";
import type { ClientOptions } from "../api/option_types.ts";
import type { Session, SessionStats } from "../api/session_types.ts";
import type { CallOwner, CallRouter } from "../calls/outgoing_call.ts";
import { SessionHost } from "../host/session_host.ts";
import { RESOLVED } from "../promises.ts";
import { Dialer, type Target } from "./dialer.ts";
import { Outbox } from "./outbox.ts";

const TOTALS = [
  "retransmitted",
  "sentMessages",
  "sentBytes",
  "receivedMessages",
  "receivedBytes",
] as const;

/** One session after another. An old one lives on while its running calls finish. */
export class SessionSeries implements CallRouter {
  readonly target: Target;
  readonly outbox: Outbox;
  /** The sessions that have not ended, or may have something left to read. Oldest first. */
  readonly hosts: Set<SessionHost> = new Set();
  /** Each is called when `state`, `hosts` or `failure` may have changed. */
  readonly watchers: Set<() => void> = new Set();
  /** Whether the application has called `close` or `suspend`. */
  isClosed = false;
  /** Why it opens no session by itself. The application's next use of it tries again. */
  failure: { error: unknown } | undefined;
  /** The session that takes new calls. */
  protected latest: SessionHost | undefined;
  readonly #backoff: Backoff;
  /** Those of the sessions that it no longer has. */
  readonly #totals = Object.fromEntries(TOTALS.map((name) => [name, 0]));
  #links = 0;
  #openedAt = 0;
  #nextGiveUp: Timer | undefined;

  constructor(target: Target) {
    this.target = target;
    this.outbox = new Outbox(target.settings);
    this.#backoff = new Backoff(target.random);
  }

  get goesOn(): boolean {
    return !this.isClosed && !this.target.options.signal?.aborted;
  }

  get state(): Session["state"] {
    const { state } = this.latest!.life;
    if (state === "connected" || (state === "closed" && (this.isClosed || this.failure))) {
      return state;
    }
    return this.#links > 0 ? "reconnecting" : "connecting";
  }

  get stats(): SessionStats {
    const stats = {
      ...this.latest!.session.stats,
      ...this.#totals,
      reconnects: Math.max(0, this.#links - 1),
      bufferedBytes: this.outbox.waitingBytes,
    };
    for (const { session: { stats: own } } of this.hosts) {
      for (const name of [...TOTALS, "bufferedBytes"] as const) stats[name] += own[name];
    }
    return stats;
  }

  current(): CallOwner {
    return this.wake("call").exchange.caller;
  }

  /** Makes sure that there is a session, for something that the application wants to do. */
  wake(verb: string): SessionHost {
    this.target.options.signal?.throwIfAborted();
    if (this.isClosed) throw new SessionClosedError(`cannot ${verb}: the client is closed`);
    this.failure = this.outbox.givenUp = undefined;
    if (!this.latest || this.latest.life.outcome || this.latest.life.closing) {
      this.latest = this.open();
      this.changed();
    }
    return this.latest;
  }

  /** The same for messages. From now on, what a lost session hands back is sent on the next. */
  wakeOutbox(verb: string): void {
    this.outbox.moveTo(this.wake(verb));
  }

  next(failed: CallOwner): CallOwner | undefined {
    if (!this.goesOn || !this.outlives(failed)) return;
    if (failed.context === this.latest) {
      this.latest.closeWhenIdle();
      this.latest = undefined;
    }
    return this.current();
  }

  /** A refusal is final, and so is a suspension that no failure of the store has caused. */
  outlives({ context }: Pick<CallOwner, "context">): boolean {
    const { reason, cause } = context.life.outcome ?? {};
    return reason !== "refused" && (reason !== "suspended" || cause !== undefined);
  }

  /** Once it has stopped, this tells how its last messages fared. */
  flush(): Promise<void> {
    if (this.goesOn && !this.failure) this.wakeOutbox("flush");
    else if (!this.outbox.host) return this.failure ? Promise.reject(this.failure.error) : RESOLVED;
    return this.outbox.flush();
  }

  reconnect(): void {
    if (this.goesOn) this.wake("reconnect");
    for (const host of this.hosts) host.reconnect();
  }

  async close(options?: { timeoutMs?: number }): Promise<void> {
    timeoutOf("close", options);
    this.stop();
    this.#giveUpOnServer(false);
    // The messages of these are no longer theirs to hand back.
    const isDealtWith = ({ loss, storage }: SessionHost) => loss.isResent || storage?.end.wasFound;
    const results = await Promise.allSettled(
      Array.from(this.hosts, (host) => isDealtWith(host) ? host.released() : host.close(options)),
    );
    this.#nextGiveUp?.cancel();
    for (const result of results) if (result.status === "rejected") throw result.reason;
  }

  protected open(): SessionHost {
    const host = new SessionHost(this.target, newTicket(this.target.random));
    this.start(host, this.nextDelayMs());
    return host;
  }

  /** Sessions that die young are spaced out, as links are. */
  protected nextDelayMs(): number {
    const { clock, settings } = this.target;
    if (clock.now() - this.#openedAt >= settings.heartbeatMs) this.#backoff.reset();
    const delayMs = this.#backoff.next();
    this.#openedAt = clock.now() + delayMs;
    return delayMs;
  }

  protected start(host: SessionHost, delayMs: number): void {
    const { onSession } = this.target.options as ClientOptions;
    const dialer = new Dialer(host, this.target, OWNER_WAIT_MS);
    let hasLinked = false;
    this.add(host);
    host.watch((_, transition) => {
      if (transition === "ended") this.#ended(host);
      this.changed();
      if (transition !== "linked") return;
      this.#links++;
      if (!hasLinked) host.runHandler("onSession", () => onSession?.(host.session as Session));
      hasLinked = true;
    });
    host.loss.closed.then(() => this.latest === host && this.next(host.exchange.caller));
    dialer.keepConnected(delayMs);
  }

  protected add(host: SessionHost): void {
    this.hosts.add(host);
    host.loss.handOver();
    host.released().then(async () => {
      const { loss: { error, isResent }, settings: { onLost, report } } = host;
      // A refusal stops the client, so it matters even if it cost no message.
      const hasStopped = error?.reason === "refused" && !isResent && !this.isClosed;
      if (hasStopped && !onLost) report(error, host.session);
      // A stored session keeps its key for as long as it has unread messages.
      if (host.storage) await host.storage.released;
      const { stats } = host.session;
      for (const name of TOTALS) this.#totals[name] += stats[name];
      this.hosts.delete(host);
    });
  }

  protected stop(): void {
    this.isClosed = true;
    this.outbox.giveUp(new SessionClosedError("cannot send: the client is closed"));
    this.changed();
  }

  protected fail(error: unknown): void {
    this.failure = { error };
    this.outbox.giveUp(error);
    this.changed();
  }

  protected changed(): void {
    for (const watcher of this.watchers) watcher();
  }

  /** This runs before the application hears of the end, so that nothing can jump the queue. */
  #ended(host: SessionHost): void {
    if (this.isClosed) return;
    if (!this.goesOn || !this.outlives({ context: host })) {
      if (host === this.latest || host === this.outbox.host) this.fail(host.loss.error);
    } else if (host === this.outbox.host) {
      const { reason } = host.life.outcome!;
      host.loss.isResent = reason !== "suspended" && reason !== "refused" &&
        this.outbox.canResend(host);
      this.wakeOutbox("send");
    }
  }

  /**
   * Aborts the sessions whose dials fail, if they never had a server. Once it has `waited`, it also
   * aborts those that would stay only to say goodbye.
   */
  #giveUpOnServer(waited: boolean): void {
    for (const host of this.hosts) {
      const { state, lastLinkError } = host.life;
      const idle = waited && state === "reconnecting" && !host.busy && !host.loss.foresee();
      if (lastLinkError && (state === "connecting" || idle)) {
        host.session.abort(`the client was closed with no server (${lastLinkError})`);
      }
    }
    this.#nextGiveUp?.cancel();
    this.#nextGiveUp = this.target.clock.after(LINGER_MS, () => this.#giveUpOnServer(true));
  }
}
