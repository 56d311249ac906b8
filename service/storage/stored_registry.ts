import { decode } from "../../codec/decode.ts";
import { SessionClosedError, SessionLostError } from "../../errors.ts";
import { Backoff } from "../../session/backoff.ts";
import type { Timer } from "../../session/clock.ts";
import type { Outcome } from "../../session/lifecycle.ts";
import type { Hello, Rejection } from "../../session/handshake.ts";
import { SESSION_RECORD, type SessionRecord } from "./records.ts";
import type { OpenStore, Store } from "../../store/store.ts";
import type { Connection } from "../link/connection.ts";
import { encodeIdentity } from "../server/identity.ts";
import type { ServeOptions } from "../api/option_types.ts";
import type { Protocol } from "../api/protocol_types.ts";
import { type Lock, Registry } from "../server/directory.ts";
import { pause, type Runtime } from "../runtime.ts";
import type { Server } from "../api/server_types.ts";
import type { SessionHost } from "../host/session_host.ts";
import type { Session } from "../api/session_types.ts";
import type { Settings } from "../api/settings.ts";
import type { Keeper } from "./committer.ts";
import { createSession, keep, type Place, restoreSession } from "./load.ts";
import type { StoredHost } from "./stored_host.ts";

export const SERVER_PREFIX = "session/";

const MOVING: Rejection = { reason: "unavailable", message: "it is handing the session over" };

/** A server's sessions when they are in a store, which other servers may share. */
export class StoredRegistry extends Registry {
  #onAdopted!: (host: StoredHost) => void;
  readonly #place: Place;
  readonly #runtime: Runtime;
  /** Every session whose key this server owns, including ended ones that have something left. */
  readonly #held = new Map<string, StoredHost>();
  /** Ended sessions whose clients may still ask how, each with the end of that wait. */
  readonly #unconfirmed = new Map<StoredHost, Timer>();
  /** Work on one session's key goes one step at a time. */
  readonly #turns = new Map<string, Promise<unknown>>();
  #claimed: Keeper | undefined;
  #adoption: Timer | undefined;

  constructor(
    server: Server,
    settings: Settings,
    options: ServeOptions,
    runtime: Runtime,
    store: Store,
    opened: OpenStore,
  ) {
    super(server, settings, options, runtime.clock);
    this.#runtime = runtime;
    this.#place = {
      store,
      opened,
      settings,
      clock: runtime.clock,
      spoolBytes: 0,
      server,
      usage: this.usage,
    };
  }

  /**
   * Takes the sessions that have no owner, and returns how to hand them to the application. From
   * now on, `onAdopted` sees each session that comes from the store first.
   */
  async adoptOrphans(onAdopted: (host: StoredHost) => void): Promise<() => void> {
    this.#onAdopted = onAdopted;
    const keys = await this.#place.opened.unowned(SERVER_PREFIX);
    const hosts = await Promise.all(keys.map((key) => {
      const id = key.slice(SERVER_PREFIX.length);
      // One session that cannot be read must not keep the others from being served.
      return this.#inTurn(id, () => this.#adopt(id, false)).catch((error) =>
        void this.settings.report(error)
      );
    }));
    return () => {
      for (const host of hosts) if (host) this.#offer(host);
      this.#adoptLater();
    };
  }

  override admit(
    connection: Connection,
    hello: Hello,
    identity: unknown,
  ): Promise<Rejection | undefined> {
    return this.#inTurn(hello.id, async () => {
      const { id, secret } = hello;
      const lock = { secret, identity: encodeIdentity(identity) };
      let host = this.#held.get(id);
      if (host?.outcome) await host.closed;
      if (!host?.keeper.active) {
        if (this.shuttingDown) return MOVING;
        const bytes = await this.#place.opened.peek(SERVER_PREFIX + id, SESSION_RECORD);
        if (connection.isClosed) return;
        if (!bytes) return await this.#admitNew(connection, hello, identity);
        // Checked before the claim, which would take the session from its owner.
        const rejection = this.checkLock(decode(bytes) as SessionRecord & Lock, lock);
        if (rejection) return rejection;
        host = await this.#adopt(id, true);
        if (!host) return MOVING;
        this.#offer(host);
      }
      if (!host.outcome) return await super.admit(connection, hello, identity);
      await host.closed;
      const { record } = host;
      if (!record.farewell || !host.endIsCommitted) return MOVING;
      return this.checkLock(record as Lock, lock) ??
        this.tellEnding(connection, id, record.farewell);
    });
  }

  /** Suspends the sessions together, once no call is running that could still need one of them. */
  override async drain(): Promise<void> {
    this.shuttingDown = true;
    this.#adoption?.cancel();
    const exchanges = Array.from(this.entries.values(), ({ host }) => host.exchange);
    for (const { callee } of exchanges) callee.declining = true;
    await Promise.all(exchanges.map((exchange) => exchange.drain()));
    this.isClosing = true;
    await Promise.all(Array.from(this.entries.values(), ({ host }) => host.suspend()));
  }

  override abortAll(): void {
    for (const { host } of this.entries.values()) (host as StoredHost).abandon();
  }

  override async close(deadline: Promise<void>): Promise<void> {
    const hosts = [...this.#held.values()];
    await Promise.race([Promise.all(hosts.map((host) => host.suspend())), deadline]);
    for (const host of hosts) host.abandon();
    await this.#place.opened.close();
  }

  protected override open(id: string, lock: Lock, identity: unknown): SessionHost {
    const start = { id, ...lock, sentBefore: 0, receivedBefore: 0 };
    const host = createSession(this.#place, SERVER_PREFIX + id, this.#claimed!, start, identity);
    this.#claimed = undefined;
    return this.#hold(host);
  }

  protected override start(host: SessionHost): void {
    if (this.onSession) this.#runOnSession(host as StoredHost, this.onSession);
    else super.start(host);
  }

  protected override remember(
    host: SessionHost,
    lock: Lock,
    outcome: Outcome,
    farewell: Uint8Array,
  ): void {
    const stored = host as StoredHost;
    if (outcome.reason === "suspended" || outcome.byPeer || stored.record.confirmed) return;
    // A farewell acknowledges what its own commit holds, so it is not true until that has succeeded.
    stored.keeper.journal.afterCommit(() => super.remember(host, lock, outcome, farewell));
    const { clock, lanes } = stored.core;
    const leftMs = (stored.record.linkLostAt ?? 0) + lanes.budget.agreed.resumeTimeoutMs -
      clock.date();
    if (leftMs > 0 && stored.keeper.active) {
      this.#unconfirmed.set(
        stored,
        clock.after(leftMs, () => this.confirmed(stored.record.id)),
      );
    }
  }

  protected override confirmed(id: string): void {
    super.confirmed(id);
    const host = this.#held.get(id);
    if (!host) return;
    this.#stopWaitingFor(host);
    host.record.confirmed = true;
    host.keeper.journal.touch(host, true);
  }

  async #admitNew(
    connection: Connection,
    hello: Hello,
    identity: unknown,
  ): Promise<Rejection | undefined> {
    if (hello.resume) return await super.admit(connection, hello, identity);
    const keeper = (await keep(this.#place, SERVER_PREFIX + hello.id, true))!;
    if (keeper.claim.records.size > 0) {
      // Another server answered an earlier copy of this opening in the meantime.
      await keeper.stop("release");
      return MOVING;
    }
    this.#claimed = keeper;
    const admitted = super.admit(connection, hello, identity);
    this.#claimed?.stop("erase");
    this.#claimed = undefined;
    return await admitted;
  }

  async #adopt(id: string, takeOver: boolean): Promise<StoredHost | undefined> {
    if (this.shuttingDown || this.#held.get(id)?.keeper.active) return;
    const keeper = await keep(this.#place, SERVER_PREFIX + id, takeOver);
    if (!keeper) return;
    const host = this.shuttingDown
      ? undefined
      : restoreSession(this.#place, SERVER_PREFIX + id, keeper);
    if (!host) return void await keeper.stop(this.shuttingDown ? "release" : "erase");
    this.#hold(host);
    this.#onAdopted(host);
    await host.revive();
    return host;
  }

  #offer(host: StoredHost): void {
    if (!host.outcome || (host.hasUnfinished && host.keeper.active)) this.start(host);
    host.offerFoundLoss();
  }

  #hold(host: StoredHost): StoredHost {
    const { id, secret, identity } = host.record;
    this.#held.set(id, host);
    this.register(host, { secret, identity: identity! });
    host.onAftermath = () => {
      const needed = host.hasUnfinished || host.hasUndiscarded || this.#unconfirmed.has(host);
      if (!needed && !host.keeper.journal.isDirty) {
        Promise.resolve(host.leftGroups).then(() => host.keeper.stop("erase"));
      }
    };
    host.keeper.stopped.then(() => {
      this.#stopWaitingFor(host);
      if (this.#held.get(id) === host) this.#held.delete(id);
    });
    return host;
  }

  #stopWaitingFor(host: StoredHost): void {
    this.#unconfirmed.get(host)?.cancel();
    this.#unconfirmed.delete(host);
  }

  /** The messages are safe in the store, so a throw costs another try and not the session. */
  async #runOnSession(
    host: StoredHost,
    onSession: NonNullable<ServeOptions["onSession"]>,
  ): Promise<void> {
    const backoff = new Backoff(this.#runtime.random);
    const { budget } = host.core.lanes;
    while (host.keeper.active) {
      const before = budget.receivedMessages;
      try {
        await onSession(host.session as Session<Protocol, "server">);
        return host.finishTaken();
      } catch (error) {
        if (error instanceof SessionLostError && error.reason === "suspended" && host.outcome) {
          return;
        }
        if (error instanceof SessionClosedError && this.isClosing) return;
        this.settings.report(error, host.session);
        // A loop throws this only when it has nothing more to give.
        if (error === host.loss && budget.receivedMessages === before) return;
      }
      if (budget.receivedMessages > before + 1) backoff.reset();
      host.retake();
      await pause(this.clock, backoff.next(), host.keeper.stopped);
      if (host.outcome && !host.hasUnfinished) return;
    }
  }

  #adoptLater(): void {
    const { adoptEveryMs } = this.#place.opened;
    if (adoptEveryMs === Infinity || this.shuttingDown) return;
    this.#adoption = this.clock.after(adoptEveryMs, () => {
      this.adoptOrphans(this.#onAdopted).then((offer) => offer(), (error) => {
        if (!this.shuttingDown) this.settings.report(error);
        this.#adoptLater();
      });
    });
  }

  #inTurn<T>(id: string, step: () => Promise<T>): Promise<T> {
    const result = (this.#turns.get(id) ?? Promise.resolve()).then(step);
    const turn: Promise<unknown> = result.catch(() => {}).then(() =>
      this.#turns.get(id) === turn && this.#turns.delete(id)
    );
    this.#turns.set(id, turn);
    return result;
  }
}
