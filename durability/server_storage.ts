import { SessionClosedError } from "../errors.ts";
import { ENDED_SESSIONS_STEP, KEEP_LOST_MS, MOVE_POLL_MS, STAY_WAIT_MS } from "../server_limits.ts";
import type { Random, Timer } from "../session/clock.ts";
import type { Hello, Rejection } from "../session/handshake.ts";
import { isShared, isTakeover, type OpenStore } from "../store/store.ts";
import { emitOutages } from "../endpoint/events.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import type { Connection } from "../endpoint/connection.ts";
import { atEndOfTurn, pause } from "../endpoint/runtime.ts";
import {
  type Deadline,
  type Directory,
  type DirectoryStorage,
  MOVING,
} from "../server/directory.ts";
import { decodeIdentity, jsonFormsOf } from "../server/identity.ts";
import { checkSecret, type Proof } from "../server/proof.ts";
import type { GroupPlace } from "../endpoint/storage_part.ts";
import * as modules from "../transport/node/modules.ts";
import { EndedSessions } from "./ended_sessions.ts";
import { FileRoster } from "./file_roster.ts";
import { load } from "./load.ts";
import { move } from "./move.ts";
import { Orphans } from "./orphans.ts";
import { ParkedSessions } from "./parked_sessions.ts";
import {
  GROUP_PREFIX,
  PARKED_RECORD,
  peekOpen,
  peekRecord,
  readPrefixed,
  SERVER_PREFIX,
  type SessionRecord,
} from "./records.ts";
import { runUntilDone } from "./retry.ts";
import { SessionStorage } from "./session_storage.ts";
import { dropLinkAndStay } from "./staying.ts";
import { SharedRoster } from "./shared_roster.ts";
import { own, type StorageContext } from "./storage_context.ts";

/** Moves a server's sessions between its directory and the store. */
export class ServerStorage implements DirectoryStorage, StorageContext {
  readonly endpoint: Directory;
  readonly store: OpenStore;
  readonly spoolBytes = 0;
  readonly #random: Random;
  readonly #ended: EndedSessions;
  readonly #parked: ParkedSessions;
  readonly #orphans: Orphans;
  /** The sessions that have come from the store and been offered. */
  readonly #offered = new WeakSet<SessionStorage>();
  #nextAdoption: Timer | undefined;
  #lastFullAdoption = -Infinity;

  constructor(store: OpenStore, directory: Directory, random: Random) {
    const { groups } = directory;
    this.store = store;
    this.endpoint = directory;
    this.#random = random;
    this.#parked = new ParkedSessions(
      store,
      directory,
      (id) => this.#takeIfFree(id).then((storage) => storage && this.#wake(storage)),
    );
    this.#ended = new EndedSessions(directory, this.#parked);
    this.#orphans = new Orphans(store, directory.clock);
    emitOutages(store, directory.settings);
    groups.newRoster = (name, fanOut) =>
      store.groups
        ? new SharedRoster(name, fanOut, store, groups.report)
        : new FileRoster(name, fanOut, (id) => this.#recall(id));
  }

  get isShared(): boolean {
    return isShared(this.store);
  }

  async adopt(): Promise<void> {
    const directory = this.endpoint;
    const parked = this.#parked;
    if (this.isShared && directory.isWorker) return this.#adoptLater();
    // Parked sessions are offered at a start, and again long before a store would let them expire.
    const isFull = directory.clock.now() - this.#lastFullAdoption >= KEEP_LOST_MS / 2;
    const later = new Set(isFull && this.store.parked ? await parked.ids() : []);
    let seen = 0;
    for await (let ids of this.#orphans.pages()) {
      if (directory.isDraining) break;
      // No limit bounds the ended sessions, so they must not all be in memory at once.
      if ((seen += ids.length) > ENDED_SESSIONS_STEP) {
        await parked.peekEach(ids, ({ id }) => later.add(id));
        ids = ids.filter((id) => !later.has(id));
      }
      // One session that cannot be read must not keep the others from being served.
      const adopted = await Promise.all(ids.map((id) => this.#takeIfFree(id).catch(parked.report)));
      // At a start, every one is back in its groups before the application sees any of them.
      directory.whenStarted(() => {
        if (directory.isDraining) return;
        for (const storage of adopted.splice(0)) if (storage) this.#offerAdopted(storage);
      });
    }
    if (isFull) this.#lastFullAdoption = directory.clock.now();
    directory.whenStarted(() => parked.each([...later], (id) => this.#offerEnded(id)));
    if (this.store.parked) parked.sweepLater();
    this.#adoptLater();
  }

  async fetch(id: string, proof: Proof, connection: Connection): Promise<Rejection | undefined> {
    const directory = this.endpoint;
    await this.#untilEndIsCommitted(id);
    if (directory.hostOf(id)) return;
    if (directory.isDraining) return MOVING;
    let storage: SessionStorage | undefined;
    for (let waitedMs = 0; !storage; waitedMs += MOVE_POLL_MS) {
      const record = await peekRecord(this.store, id);
      if (!record || connection.isClosed) return;
      // Checked before the claim, which would take the session from its owner.
      const rejection = checkSecret(record as Proof, proof);
      if (rejection) return rejection;
      const isStaying = !record.outcome && (record.staysUntil ?? 0) > directory.clock.date();
      storage = await this.#take(id, !isStaying);
      if (storage || !isStaying || waitedMs >= STAY_WAIT_MS) break;
      await pause(directory.clock, MOVE_POLL_MS, connection.closed);
    }
    if (storage) this.#wake(storage);
    await this.#untilEndIsCommitted(id);
    // If it has gone again without a recorded end, it is still somewhere.
    return storage?.isOwned || storage?.end.isCommitted ? undefined : MOVING;
  }

  async open(
    hello: Hello,
    proof: Proof,
    identity: unknown,
    user: string | undefined,
  ): Promise<SessionHost | Rejection> {
    const key = SERVER_PREFIX + hello.id;
    const who = {
      id: hello.id,
      ...proof,
      jsonForms: jsonFormsOf(identity),
      hasHandler: this.endpoint.hasOnSession,
    };
    const committer = (await own(this, key, true))!;
    // While the claim was on its way, another server may have answered an earlier copy of this
    // opening, or this one may have filled up.
    const exists = committer.claim.records.size > 0;
    const rejection = exists ? MOVING : this.endpoint.checkNewcomer(hello, user);
    if (rejection) return await committer.stop(exists ? "release" : "erase").then(() => rejection);
    const createdAt = this.endpoint.clock.date();
    const record = { ...who, sentBefore: 0, receivedBefore: 0, createdAt };
    return this.#list(new SessionStorage(this, key, committer, { record, identity }));
  }

  run(host: SessionHost, onSession: () => unknown): void {
    const storage = host.storage as SessionStorage;
    // Only a server that has an `onSession` needs this, and on Node 22 it slows every promise.
    const scope = this.endpoint.methodScope ??= new (modules.asyncHooks().AsyncLocalStorage)<
      string
    >();
    // A method's broadcast can be what brings a session back.
    const outsideMethods = () => scope.getStore() ? scope.run("", onSession) : onSession();
    storage.end.keepDuring(runUntilDone(storage, outsideMethods, this.endpoint, this.#random));
  }

  dropLinkSafely({ storage }: SessionHost, drop: () => void): boolean {
    if (this.isShared) dropLinkAndStay(storage as SessionStorage, drop);
    return this.isShared;
  }

  used({ storage }: SessionHost): void {
    this.#ended.used(storage as SessionStorage);
  }

  /** Only a session's records say which groups and mailbox it is in, so it has to leave them first. */
  async retire(host: SessionHost): Promise<boolean> {
    await this.endpoint.groups.left(host);
    await this.endpoint.mailboxes.memberOf(host)?.left;
    return true;
  }

  async unownedOf(user: string): Promise<string[]> {
    const keys = await this.store.unowned(SERVER_PREFIX);
    const ids: string[] = [];
    const check = async (key: string): Promise<void> => {
      const { id, identity } = await peekOpen(this.store, key.slice(SERVER_PREFIX.length)) ?? {};
      if (identity && this.endpoint.userOf(decodeIdentity(identity)) === user) ids.push(id!);
    };
    for (let at = 0; at < keys.length; at += ENDED_SESSIONS_STEP) {
      await Promise.all(keys.slice(at, at + ENDED_SESSIONS_STEP).map(check));
    }
    return ids;
  }

  seize<T>(id: string, step: () => T): Promise<T> {
    const directory = this.endpoint;
    return directory.inOrder(id, async () => {
      await this.#untilEndIsCommitted(id);
      if (!await peekOpen(this.store, id)) return step();
      const storage = await this.#take(id, true);
      if (!storage && directory.isDraining && !directory.open.has(id)) {
        throw new SessionClosedError(`cannot reach session ${id}: the server is shutting down`);
      }
      const result = step();
      if (storage && !this.#canHandle(storage.record)) storage.suspend();
      else if (storage) directory.whenStarted(() => this.#offer(storage));
      return result;
    });
  }

  move(hosts: SessionHost[], deadline: Deadline, workDone: () => Promise<void>): Promise<void> {
    const storages = hosts.map((host) => host.storage as SessionStorage);
    return move(storages, this, deadline, workDone);
  }

  async close(deadline: Promise<void>): Promise<void> {
    const storages = this.endpoint.hosts.map((host) => host.storage!);
    this.#nextAdoption?.cancel();
    this.#ended.close();
    this.#parked.close();
    // The servers that stay may want what this one did not read.
    const unparked = this.store.unpark?.().catch(() => {});
    const suspended = Promise.all(storages.map((storage) => storage.suspend()));
    await Promise.race([suspended.then(() => unparked), deadline]);
    for (const storage of storages) storage.abandon();
    await this.store.close();
  }

  /** Brings back a session that was suspended, because its group has something for it. */
  #recall(id: string): Promise<void> {
    const directory = this.endpoint;
    return directory.inOrder(id, async () => {
      await this.#untilEndIsCommitted(id);
      const storage = await this.#take(id, true).catch((error) => {
        directory.settings.report(error);
        throw error;
      });
      // Later, so that the broadcast is queued whatever `onSession` does.
      if (storage) atEndOfTurn(() => this.#offer(storage));
      else if (directory.isDraining) throw new SessionClosedError("the server is shutting down");
    });
  }

  #takeIfFree(id: string): Promise<SessionStorage | undefined> {
    return this.endpoint.inOrder(id, async () => {
      const mayNotHandle = this.isShared && !this.endpoint.hasOnSession;
      const record = mayNotHandle && await peekRecord(this.store, id);
      if (!record || this.#canHandle(record)) return this.#take(id, false);
    });
  }

  /** A server that has a store to itself has to take them all. */
  #canHandle({ hasHandler }: SessionRecord): boolean {
    const { hasOnSession, isWorker } = this.endpoint;
    return !this.isShared || hasOnSession || !(hasHandler || isWorker);
  }

  async #offerEnded(id: string): Promise<void> {
    // Its client may have asked for it in the meantime.
    const storage = await this.#takeIfFree(id) ?? this.endpoint.hostOf(id)?.storage;
    if (!storage) return;
    this.#offer(storage as SessionStorage);
    await storage.committed();
  }

  async #take(id: string, takeOver: boolean): Promise<SessionStorage | undefined> {
    const directory = this.endpoint;
    if (directory.isDraining || directory.hostOf(id)) return;
    // A claim that overtook this server's own erase would bring the session back.
    await directory.untilLetGo(id);
    const committer = await own(this, SERVER_PREFIX + id, takeOver);
    const saved = committer && await load(committer).catch((error) => {
      if (!isTakeover(error)) throw error;
    });
    if (!saved) return;
    if (directory.isDraining) return void await committer.stop("release");
    this.#parked.delete(saved.record);
    saved.record.staysUntil = undefined;
    const storage = new SessionStorage(this, SERVER_PREFIX + id, committer, saved);
    const host = this.#list(storage);
    const places = readPrefixed<GroupPlace>(committer.claim.records, GROUP_PREFIX);
    for (const [name, place] of places) {
      directory.groups.join(name, host, place).catch(directory.groups.report);
    }
    storage.resume(saved);
    return storage;
  }

  #list({ host, record, released }: SessionStorage): SessionHost {
    released.then(() => this.endpoint.tidy(host.id));
    return this.endpoint.add(host, record.identity!);
  }

  /**
   * A client that has just lost its link is probably on its way to some server. That would take the
   * session over in the middle of a message, and handle it again. So unread messages wait for the
   * client, for as long as a new link may take.
   */
  #offerAdopted(storage: SessionStorage): void {
    const { host, hasUnfinished, linkLostBefore = -Infinity } = storage;
    const { life, settings: { handshakeTimeoutMs } } = host;
    const leftMs = Math.min(
      handshakeTimeoutMs,
      linkLostBefore + handshakeTimeoutMs - life.clock.date(),
    );
    const mayMove = this.isShared && life.state === "reconnecting" && leftMs > 0;
    if (!mayMove || !hasUnfinished) return this.#offer(storage);
    const timer = life.clock.after(leftMs, () => this.#offer(storage));
    storage.onWelcome = () => this.#offer(storage);
    host.watch(() => {
      timer.cancel();
      if (life.outcome?.reason !== "suspended") queueMicrotask(() => this.#offer(storage));
    });
  }

  #offer(storage: SessionStorage): void {
    if (this.#offered.has(storage)) return;
    this.#offered.add(storage);
    this.#runIfNeeded(storage);
    storage.host.loss.handOver();
  }

  /** A session that was parked has been offered, and only goes on if its handler was put off. */
  #wake(storage: SessionStorage): SessionStorage {
    if (!storage.committer.claim.records.has(PARKED_RECORD)) this.#offer(storage);
    else if (storage.record.retryAt) this.#runIfNeeded(storage);
    else storage.awaitsHandler = false;
    return storage;
  }

  #runIfNeeded(storage: SessionStorage): void {
    const { host, hasUnfinished, end } = storage;
    if (end.uses > 0 || storage.isParking) return;
    storage.awaitsHandler = true;
    storage.record.retryAt = undefined;
    // With no room in memory, this parks it to be tried later.
    if (host.life.outcome && hasUnfinished) this.#ended.used(storage);
    storage.awaitsHandler = false;
    const isNeeded = hasUnfinished && storage.isOwned && !storage.isParking;
    if (!host.life.outcome || isNeeded) this.endpoint.runOnSession(host);
  }

  async #untilEndIsCommitted(id: string): Promise<void> {
    const host = this.endpoint.hostOf(id);
    if (host?.life.outcome) await host.loss.closed;
  }

  #adoptLater(): void {
    const { endpoint: directory, store: { adoptEveryMs } } = this;
    if (adoptEveryMs === Infinity || directory.isDraining) return;
    this.#nextAdoption = directory.clock.after(adoptEveryMs, () => {
      this.adopt().catch((error) => {
        this.#parked.report(error);
        this.#adoptLater();
      });
    });
  }
}
