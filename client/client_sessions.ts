/**
 * A client's sessions, one after another. An old one lives on while its running calls finish.
 *
 * With no store the next session is there at once. A store takes a moment, during which messages wait
 * in the outbox and calls in the waiting room.
 */
import { onAbort } from "../endpoint/abort.ts";
import { timeoutOf } from "../endpoint/api/option_names.ts";
import type { ClientOptions } from "../endpoint/api/option_types.ts";
import type { Session, SessionStats } from "../endpoint/api/session_types.ts";
import type { CallOwner, CallRouter } from "../endpoint/calls/outgoing_call.ts";
import { WaitingRoom } from "../endpoint/calls/waiting_room.ts";
import { RESOLVED } from "../endpoint/promises.ts";
import { pause } from "../endpoint/runtime.ts";
import { SessionHost } from "../endpoint/session_host.ts";
import { HoldfastError, SessionClosedError, SessionLostError } from "../errors.ts";
import { LINGER_MS, OWNER_WAIT_MS } from "../limits.ts";
import { Backoff } from "../session/backoff.ts";
import type { Timer } from "../session/clock.ts";
import { newTicket } from "../session/handshake.ts";
import { Dialer, type Target } from "./dialer.ts";
import { canResend, Outbox } from "./outbox.ts";
import { CallQueue, type CallStore } from "./queue/call_queue.ts";
import { isPassing } from "./refusals.ts";
import { StoredSource } from "./stored_source.ts";
import { totalOf } from "./totals.ts";

export class ClientSessions implements CallRouter {
  readonly target: Target;
  readonly outbox: Outbox;
  readonly queue: CallQueue;
  /** The sessions that have not ended, or may have something left to read. Oldest first. */
  readonly hosts: Set<SessionHost> = new Set();
  /** Each is called when `state`, `hosts` or `failure` may have changed. */
  readonly watchers: Set<() => void> = new Set();
  /** Present once a refusal or a store has stopped the client. Its next use tries again. */
  failure: { error: unknown } | undefined;
  readonly #room: WaitingRoom;
  readonly #source: StoredSource | undefined;
  readonly #backoff: Backoff;
  readonly #stopListening: (() => void) | undefined;
  /** While closing it takes no new work, but a session that is on its way gets what is waiting. */
  #phase: "open" | "closing" | "closed" = "open";
  /** The session that takes new calls. It is absent while `#opening` waits for the store. */
  #latest: SessionHost | undefined;
  #opening: Promise<void> | undefined;
  /** The last session that had had a link when it came from the store. */
  #resumed: SessionHost | undefined;
  /** The tag of the user whom the client's last link was for. */
  #userTag: string | undefined;
  /** The counters of the sessions that have left `hosts`. */
  #totals = totalOf([]);
  #links = 0;
  #openedAt = 0;
  #isSuspended = false;
  #nextGiveUp: Timer | undefined;

  /** `onQueueChanged` hears that the list of queued calls has been replaced. */
  constructor(target: Target, onQueueChanged: () => void) {
    const { settings, clock, random, options: { store, signal } } = target;
    this.target = { ...target, resends: (host) => this.#resends(host) };
    this.outbox = new Outbox(settings);
    this.#room = new WaitingRoom(settings, clock);
    this.#backoff = new Backoff(random);
    this.queue = new CallQueue(target, {
      changed: onQueueChanged,
      declined: (host) => this.next(host),
      wake: (verb) => this.wake(verb),
      store: store && (() => this.#callStore()),
    });
    if (!store) return;
    this.#source = new StoredSource(this.target, (name) => {
      // A loss is offered to one client at a time, and the next start can do more with it.
      if (!this.#isSuspended) name.ended.forEach((host) => this.#add(host));
      this.queue.load(name.calls!.saved);
      name.sendForClosedTabs(() => this.state === "connected");
    });
    this.#stopListening = signal &&
      onAbort(signal, (reason) => queueMicrotask(() => this.#release(reason)));
  }

  /** Whether the application has called `close` or `suspend`. */
  get isClosed(): boolean {
    return this.#phase !== "open";
  }

  get goesOn(): boolean {
    return !this.isClosed && !this.target.options.signal?.aborted;
  }

  get state(): Session["state"] {
    const state = this.#opening ? "connecting" : this.#latest?.life.state ?? "closed";
    if (state === "connected") return state;
    if (state === "closed" && (this.isClosed || this.failure)) return state;
    return this.#links > 0 ? "reconnecting" : "connecting";
  }

  get stats(): SessionStats {
    const { roundTripMs = 0, lastLinkError } = this.#latest?.session.stats ?? {};
    const waiting = { bufferedBytes: this.outbox.waitingBytes + this.#room.bytes };
    const own = Array.from(this.hosts, ({ session }) => session.stats);
    const reconnects = Math.max(0, this.#links - 1);
    return { ...totalOf([this.#totals, waiting, ...own]), reconnects, roundTripMs, lastLinkError };
  }

  current(): CallOwner {
    this.wake("call");
    return this.#latest?.exchange.caller ?? this.#room;
  }

  /** Makes sure that there is a session, for something that the application wants to do. */
  wake(verb: string): void {
    this.target.options.signal?.throwIfAborted();
    if (this.isClosed) throw new SessionClosedError(`cannot ${verb}: the client is closed`);
    this.failure = this.outbox.givenUp = undefined;
    const life = this.#latest?.life;
    if (!this.#opening && (!life || life.outcome || life.closing)) this.#open();
  }

  /** The same for messages. From now on, what a lost session hands back is sent on the next. */
  wakeOutbox(verb: string): void {
    this.wake(verb);
    if (this.#latest) this.outbox.moveTo(this.#latest);
  }

  next(failed: SessionHost): CallOwner | undefined {
    if (!this.goesOn || !this.outlives(failed)) return;
    if (failed === this.#latest) {
      this.#latest.closeWhenIdle();
      this.#latest = undefined;
    }
    return this.current();
  }

  /**
   * A refusal is final, unless the server ended a stored session while nobody had it. So is a
   * suspension that no failure of the store has caused.
   */
  outlives(failed: SessionHost): boolean {
    const { outcome, roundTripMs } = failed.life;
    if (failed === this.#resumed && outcome?.byPeer && roundTripMs === undefined) return true;
    return isPassing(failed) && (outcome?.reason !== "suspended" || outcome.cause !== undefined);
  }

  /** Once the client has stopped, this tells how its last messages fared. */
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
    let timeoutMs = timeoutOf("close", options);
    const { clock } = this.target;
    const deadline = clock.now() + (timeoutMs ?? 0);
    if (!this.isClosed) this.#phase = "closing";
    if (this.#source) await this.#finishOpening(timeoutMs);
    if (!this.queue.isUnused) {
      const until = timeoutMs === undefined
        ? clock.now() + this.target.settings.closeTimeoutMs
        : deadline;
      await this.queue.finish(() =>
        this.#mayHaveServer && !this.queue.isHeldUp && clock.now() < until
      );
    }
    timeoutMs &&= Math.max(0, Math.ceil(deadline - clock.now()));
    const stranded = this.outbox.host?.loss.isResent && this.outbox.host.loss.error;
    this.#stop();
    this.#giveUpOnServer(false);
    // Such a session's messages have gone to the next one or to `onLost`, so `close` need not throw.
    const isDealtWith = ({ loss, storage }: SessionHost) => loss.isResent || storage?.end.wasFound;
    const closeOne = (host: SessionHost) =>
      isDealtWith(host) ? host.released() : host.close({ timeoutMs });
    const results = await Promise.allSettled(Array.from(this.hosts, closeOne));
    this.#nextGiveUp?.cancel();
    if (this.#source) await this.#release();
    for (const result of results) if (result.status === "rejected") throw result.reason;
    // No session came in time to take these over.
    if (stranded && stranded.unacknowledged.length > 0) throw stranded;
  }

  async suspend(): Promise<void> {
    if (!this.#source) {
      throw new HoldfastError("cannot suspend a client that has no store (use close)");
    }
    this.#isSuspended = true;
    if (!this.isClosed) this.#phase = "closing";
    await this.#finishOpening();
    if (!this.queue.isUnused) await this.queue.finish(() => false);
    this.#stop();
    await this.#release();
  }

  get #isOver(): boolean {
    return this.#phase === "closed" || this.target.options.signal?.aborted === true;
  }

  get #mayHaveServer(): boolean {
    const { state, lastLinkError } = this.#latest?.life ?? {};
    return state === "connected" || (!!state && state !== "closed" && !lastLinkError);
  }

  async #callStore(): Promise<CallStore> {
    const source = this.#source!;
    while (!source.calls && this.#opening) await this.#opening;
    if (source.calls) return source.calls;
    throw this.failure?.error ?? new SessionClosedError("the client is closed");
  }

  #open(): void {
    this.#latest = undefined;
    if (this.#source) this.#opening = this.#openStored(this.#source);
    else this.#start(new SessionHost(this.target, newTicket(this.target.random)));
    this.#changed();
  }

  async #openStored(source: StoredSource): Promise<void> {
    try {
      await source.last?.loss.closed;
      if (this.#isOver || this.failure) return void (this.#opening = undefined);
      const host = await source.next(() => this.#nextDelayMs());
      if (this.#isOver) return await source.release();
      this.#opening = undefined;
      if (host.life.state === "reconnecting") this.#resumed = host;
      this.#start(host);
      this.outbox.moveTo(host);
      // A process that died while closing has left a session that takes no calls.
      if (host.life.closing && this.goesOn) this.#open();
      else this.#room.moveTo(host.exchange.caller);
      this.#changed();
    } catch (error) {
      this.#opening = undefined;
      this.#fail(error);
    }
  }

  /** Sessions that die young are spaced out, as links are. */
  #nextDelayMs(): number {
    const { clock, settings } = this.target;
    if (clock.now() - this.#openedAt >= settings.heartbeatMs) this.#backoff.reset();
    const delayMs = this.#backoff.next();
    this.#openedAt = clock.now() + delayMs;
    return delayMs;
  }

  #start(host: SessionHost): void {
    const { onSession } = this.target.options as ClientOptions;
    const dialer = new Dialer(host, this.target, OWNER_WAIT_MS);
    let hasLinked = false;
    this.#latest = host;
    this.#userTag = host.userTag ??= this.#userTag;
    if (host.userTag) host.storage?.save();
    this.#add(host);
    host.watch((_, transition) => {
      if (transition === "ended") this.#ended(host);
      this.#changed();
      if (transition !== "linked") return;
      this.#links++;
      this.#userTag = host.userTag;
      if (!hasLinked) host.runHandler("onSession", () => onSession?.(host.session as Session));
      hasLinked = true;
    });
    host.loss.closed.then(() => this.#latest === host && this.next(host));
    dialer.keepConnected(this.#nextDelayMs());
  }

  async #add(host: SessionHost): Promise<void> {
    this.hosts.add(host);
    host.loss.handOver();
    await host.released();
    const { loss: { error, isResent }, settings: { onLost, report } } = host;
    // A refusal stops the client, so it matters even if it cost no message.
    const hasStopped = !isPassing(host) && !isResent && !this.isClosed;
    if (hasStopped && !onLost) report(error, host.session);
    // A stored session keeps its key for as long as it has unread messages.
    if (host.storage) await host.storage.released;
    this.#totals = totalOf([this.#totals, { ...host.session.stats, bufferedBytes: 0 }]);
    this.hosts.delete(host);
  }

  /** A session that is not in `hosts` has ended in the store, or on its way from there. */
  #resends(host: SessionHost): boolean {
    if (!isPassing(host) || host.life.outcome!.reason === "suspended") return false;
    return !this.hosts.has(host) || (host === this.outbox.host && this.goesOn && canResend(host));
  }

  /** This runs before the application hears of the end, so that nothing can jump the queue. */
  #ended(host: SessionHost): void {
    if (this.isClosed) return;
    if (this.goesOn && this.outlives(host)) {
      if (host === this.outbox.host) this.wakeOutbox("send");
    } else if (host === this.#latest || host === this.outbox.host) this.#fail(host.loss.error);
  }

  /** Stops the client, and forgets its user: the application may now sign in as another. */
  #fail(error: unknown): void {
    this.failure = { error };
    this.#userTag = undefined;
    this.#room.abortAll(error);
    this.outbox.giveUp(error);
    if (this.target.options.signal?.aborted) this.queue.close(error);
    else if (error instanceof SessionLostError && error.reason === "refused") {
      this.queue.failAll(error);
    }
    this.#changed();
  }

  #stop(): void {
    this.#phase = "closed";
    this.outbox.giveUp(new SessionClosedError("cannot send: the client is closed"));
    this.queue.close(new SessionClosedError("the client was closed before the call was answered"));
    this.#changed();
  }

  #changed(): void {
    const host = this.#latest?.life.outcome ? undefined : this.#latest;
    this.queue.use(host, host?.userTag ?? this.#userTag);
    for (const watcher of this.watchers) watcher();
  }

  async #finishOpening(timeoutMs: number = this.target.settings.closeTimeoutMs): Promise<void> {
    const { waits, last } = this.#source!;
    waits.abort(new SessionClosedError("the client is closed"));
    if (this.#opening && (!last || last.life.outcome)) {
      await pause(this.target.clock, timeoutMs, this.#opening);
    }
  }

  async #release(error?: unknown): Promise<void> {
    const source = this.#source!;
    source.waits.abort(error);
    this.#stopListening?.();
    this.#opening = undefined;
    this.queue.close(source.waits.signal.reason);
    if (!this.#latest) this.#fail(source.waits.signal.reason);
    await source.release();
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
