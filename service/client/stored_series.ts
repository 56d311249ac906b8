/**
 * A series of sessions that are kept in a store, under one name.
 *
 * The store takes a moment to give a session, and gives none until the last has ended. Meanwhile
 * calls wait in a lobby: a session in memory that never dials, and so starts none of them.
 */
import { messageOf, SessionClosedError } from "../../errors.ts";
import { STORED_SESSION_TRIES } from "../../limits.ts";
import { newTicket } from "../../session/handshake.ts";
import { CLOSED } from "../../session/lifecycle.ts";
import { isTakeover } from "../../store/store.ts";
import { onAbort } from "../abort.ts";
import { timeoutOf } from "../api/option_names.ts";
import type { Settings } from "../api/settings.ts";
import type { CallOwner } from "../calls/outgoing_call.ts";
import { SessionHost } from "../host/session_host.ts";
import { pause } from "../runtime.ts";
import { type HeldName, holdName } from "./connect.ts";
import type { Target } from "./dialer.ts";
import { SessionSeries } from "./series.ts";

export class StoredSeries extends SessionSeries {
  /** What `onError` last heard since the store last gave a session, or failed to. */
  readonly #lastReport: { message?: string };
  #name: HeldName | undefined;
  /** The last session that the store gave. */
  #last: SessionHost | undefined;
  /** The last that it gave which had had a link before. */
  #resumed: SessionHost | undefined;
  #lettingGo: Promise<void> | undefined;
  /** Settles once the lobby has been left. */
  #opening: Promise<void> | undefined;
  /** Ends a wait for another tab, or between two tries of a store that has failed. */
  readonly #waits = new AbortController();
  readonly #stopListening: (() => void) | undefined;
  /** Whether it is too late for another session, even one that it had asked for. */
  #isOver = false;
  #isSuspended = false;

  constructor(target: Target) {
    const lastReport: { message?: string } = {};
    const report: Settings["report"] = (error, session) => {
      lastReport.message = messageOf(error);
      target.settings.report(error, session);
    };
    super({ ...target, settings: { ...target.settings, report } });
    this.#lastReport = lastReport;
    const { signal } = target.options;
    this.#stopListening = signal && onAbort(signal, () => queueMicrotask(() => this.#aborted()));
  }

  /** The outbox moves once the store has given a session, and never to a lobby. */
  override wakeOutbox(verb: string): void {
    this.wake(verb);
  }

  override next(failed: CallOwner): CallOwner | undefined {
    const leavesLobby = !failed.context.storage && this.latest!.storage;
    return leavesLobby && this.isClosed ? this.latest!.exchange.caller : super.next(failed);
  }

  /** If the server ended a stored session while nobody had it, that is no refusal of this client. */
  override outlives(failed: Pick<CallOwner, "context">): boolean {
    const { life } = failed.context;
    const wasOverAlready = failed.context === this.#resumed && life.outcome?.byPeer === true &&
      life.roundTripMs === undefined;
    return wasOverAlready || super.outlives(failed);
  }

  override async close(options?: { timeoutMs?: number }): Promise<void> {
    const timeoutMs = timeoutOf("close", options);
    const { clock } = this.target;
    const startedAt = clock.now();
    await this.#finishOpening(timeoutMs);
    const leftMs = timeoutMs && Math.max(0, Math.ceil(startedAt + timeoutMs - clock.now()));
    const stranded = this.outbox.host?.loss.isResent && this.outbox.host.loss.error;
    await super.close({ timeoutMs: leftMs }).finally(() => this.#release());
    // No session came in time to take these over.
    if (stranded && stranded.unacknowledged.length > 0) throw stranded;
  }

  async suspend(): Promise<void> {
    this.#isSuspended = true;
    await this.#finishOpening();
    this.stop();
    await this.#release();
  }

  protected override stop(): void {
    this.#isOver = true;
    super.stop();
  }

  protected override open(): SessionHost {
    const { settings, random } = this.target;
    const telemetry = settings.telemetry && { ...settings.telemetry, watch(): void {} };
    const unseen = { ...this.target, settings: { ...settings, telemetry, emit: undefined } };
    const lobby = new SessionHost(unseen, newTicket(random));
    this.#opening = this.#replace(lobby);
    return lobby;
  }

  async #replace(lobby: SessionHost): Promise<void> {
    try {
      await this.#last?.loss.closed;
      if (this.#isOver) return;
      const delayMs = this.nextDelayMs();
      const hasFailed = this.#last?.storage?.end.isCommitted === false;
      if (hasFailed) await this.#letGoOfName(delayMs);
      const host = await this.#nextSession();
      if (this.#isOver) throw new SessionClosedError("the client is closed");
      this.latest = this.#last = host;
      if (host.life.state === "reconnecting") this.#resumed = host;
      this.start(host, hasFailed ? 0 : delayMs);
      this.outbox.moveTo(host);
      lobby.life.end(CLOSED);
      this.changed();
    } catch (error) {
      await this.#letGoOfName();
      this.#leaveEmptyHanded(lobby, error);
      this.#reportOnce(error);
    } finally {
      this.#lastReport.message = undefined;
    }
  }

  /** It takes several commits. After one has failed, it starts again from what the store has. */
  async #nextSession(): Promise<SessionHost> {
    for (let tries = 1;; tries++) {
      try {
        this.#name ??= await this.#holdName();
        return await this.#name.nextSession();
      } catch (error) {
        if (tries === STORED_SESSION_TRIES || isTakeover(error)) throw error;
        this.#reportOnce(error);
        if (!this.#waits.signal.aborted) await this.#letGoOfName(this.nextDelayMs());
        if (this.#waits.signal.aborted) throw error;
      }
    }
  }

  /** A session reports the failure of its own commit, and one try often fails as the last did. */
  #reportOnce(error: unknown): void {
    const isNews = messageOf(error) !== this.#lastReport.message;
    if (isNews && !this.#waits.signal.aborted) this.target.settings.report(error);
  }

  async #holdName(): Promise<HeldName> {
    const name = await holdName(this.target, this.#waits.signal);
    for (const host of name.ended) {
      host.loss.isResent = this.outlives({ context: host });
      // A loss is offered to one client at a time, and the next start can do more with it.
      if (!this.#isSuspended) this.add(host);
    }
    name.sendForClosedTabs(() => this.state === "connected");
    return name;
  }

  async #letGoOfName(restMs: number = 0): Promise<void> {
    if (this.#name) this.#lettingGo = this.#name.release();
    this.#name = undefined;
    await this.#lettingGo;
    const { signal } = this.#waits;
    if (restMs === 0 || signal.aborted) return;
    const { promise, resolve } = Promise.withResolvers<unknown>();
    await pause(this.target.clock, restMs, promise).finally(onAbort(signal, resolve));
  }

  #leaveEmptyHanded(lobby: SessionHost, error: unknown): void {
    lobby.exchange.caller.abortAll(error);
    lobby.life.end(CLOSED);
    this.fail(error);
  }

  /** Refuses new work, and lets a session that is on its way take what is waiting for it. */
  async #finishOpening(timeoutMs: number = this.target.settings.closeTimeoutMs): Promise<void> {
    this.isClosed = true;
    this.#waits.abort(new SessionClosedError("the client is closed"));
    if (!this.#last || this.#last.life.outcome) {
      await pause(this.target.clock, timeoutMs, this.#opening!);
    }
  }

  #aborted(): void {
    const { reason } = this.target.options.signal!;
    this.#waits.abort(reason);
    this.#release(reason);
  }

  async #release(error: unknown = this.#waits.signal.reason): Promise<void> {
    this.#isOver = true;
    this.#stopListening?.();
    const { latest } = this;
    if (!latest!.storage && !latest!.life.outcome) this.#leaveEmptyHanded(latest!, error);
    await this.#letGoOfName();
  }
}
