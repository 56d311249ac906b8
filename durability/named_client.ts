import type { HeldName } from "../client/connect.ts";
import type { Target } from "../client/dialer.ts";
import type { CallStore } from "../client/queue/call_queue.ts";
import { emitOutages } from "../endpoint/events.ts";
import { lossesBeingHandled } from "../endpoint/loss.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import { HoldfastError } from "../errors.ts";
import { DEFAULTS } from "../limits.ts";
import { UNREAD_SESSIONS } from "../server_limits.ts";
import { newTicket } from "../session/handshake.ts";
import { isShared, isTakeover, type OpenStore } from "../store/store.ts";
import { ClosedTabs } from "./closed_tabs.ts";
import type { Committer } from "./committer.ts";
import type { Recorded } from "./journal.ts";
import { load } from "./load.ts";
import { CLIENT_PREFIX, readRecord, SESSION_RECORD } from "./records.ts";
import { resend } from "./resend.ts";
import { SessionStorage } from "./session_storage.ts";
import { claimOptions, own, type StorageContext } from "./storage_context.ts";
import { CALLS_KEY, callStoreOn } from "./stored_calls.ts";

const NAME_RECORD = "name";
const UNREAD_ADVICE =
  "lost sessions are piling up in the client's store, because they have unread " +
  "messages (read every channel that the server sends on, or set keepLostMs)";

/** What a client's name leads to: its session, and earlier ones that have something left. */
interface NameRecord {
  sessions: string[];
  /** The counts that a new session carries on from. */
  sent: number;
  received: number;
}

/** Holds a stored client's name, and finds or makes the sessions that it goes on with. */
export class NamedClient implements HeldName, StorageContext, Recorded {
  readonly endpoint: Target;
  readonly store: OpenStore;
  readonly spoolBytes: number;
  calls: CallStore | undefined;
  readonly #key: string;
  #committer!: Committer;
  #record: NameRecord = { sessions: [], sent: 0, received: 0 };
  /** Those whose keys it owns, or whose messages have yet to be sent again. Oldest first. */
  #sessions: SessionStorage[] = [];
  #closedTabs: ClosedTabs | undefined;

  static async hold(
    store: OpenStore,
    target: Target,
    signal: AbortSignal | undefined,
  ): Promise<NamedClient> {
    try {
      const { options: { name }, settings: { report } } = target;
      const ownName = await store.tabs?.take(name, signal, report) ?? name ?? DEFAULTS.name;
      const client = new NamedClient(store, target, ownName);
      await client.#claimName(ownName);
      if (target.resends) {
        const options = claimOptions(target, true);
        client.calls = callStoreOn((await store.claim(client.#key + CALLS_KEY, options))!);
      }
      for (const id of client.#record.sessions) {
        const storage = lossesBeingHandled.has(id) ? undefined : await client.#restore(id);
        if (storage) client.#sessions.push(storage);
      }
      return client;
    } catch (error) {
      await store.close();
      throw error;
    }
  }

  private constructor(store: OpenStore, target: Target, name: string) {
    this.store = store;
    this.endpoint = target;
    this.spoolBytes = target.options.maxSpoolBytes ?? DEFAULTS.maxSpoolBytes;
    this.#key = CLIENT_PREFIX + encodeURIComponent(name);
    emitOutages(store, target.settings);
  }

  get ended(): SessionHost[] {
    return this.#sessions.map(({ host }) => host).filter(({ life }) => life.outcome);
  }

  async onlySession(): Promise<SessionHost> {
    const found = this.#sessions.splice(0);
    try {
      const current = found.findLast(({ isOwned }) => isOwned) ?? await this.#create();
      current.released = current.released.then(() => this.release());
      for (const storage of found) if (storage !== current) storage.host.loss.handOver();
      return current.host;
    } catch (error) {
      await this.store.close();
      throw error;
    }
  }

  async nextSession(): Promise<SessionHost> {
    let next = this.#sessions.findLast(({ host }) => !host.life.outcome);
    if (!next) this.#sessions.push(next = await this.#create());
    const { life, loss } = next.host;
    // A process that died while closing has left a session that takes no more.
    if (life.closing) return next.host;
    for (const lost of this.#sessions) if (lost.host.loss.isResent) await resend(lost, next);
    // After a refused commit the store still has it, so a second session would get the same messages.
    if (life.outcome?.reason === "suspended") next.committer.throwIfFailed();
    if (life.outcome) {
      await loss.closed;
      return await this.nextSession();
    }
    this.#sessions = this.#sessions.filter(({ isOwned }) => isOwned);
    for (const storage of this.#sessions) if (storage !== next) storage.end.checkDeadlines();
    if (this.#sessions.length === UNREAD_SESSIONS + 1) {
      this.endpoint.settings.report(new HoldfastError(UNREAD_ADVICE));
    }
    return next.host;
  }

  sendForClosedTabs(isConnected: () => boolean): void {
    const { store: { tabs }, endpoint } = this;
    if (tabs && endpoint.options.name === undefined) {
      this.#closedTabs = new ClosedTabs(tabs, endpoint, isConnected);
    }
  }

  async release(): Promise<void> {
    const sessions = this.#sessions.splice(0);
    await Promise.all([this.#closedTabs?.stop(), ...sessions.map((storage) => storage.suspend())]);
    await this.#committer.stop("release");
    await this.store.close();
  }

  /** The next session carries on this one's counts, so they are saved before it is erased. */
  async retire({ channels: { main }, settings, session }: SessionHost): Promise<boolean> {
    const record = this.#record;
    record.sent = Math.max(record.sent, main.sentCount);
    record.received = Math.max(record.received, main.receivedCount);
    const { active } = this.#committer;
    const saved = await this.#save();
    const { failure } = this.#committer;
    if (active && failure && !isTakeover(failure.error)) settings.report(failure.error, session);
    return saved;
  }

  checkpoint(): void {
    this.#committer.journal.record(NAME_RECORD, this.#record);
  }

  async #claimName(name: string): Promise<void> {
    // On a shared store, the last owner may be a process that died with its lease still running. In
    // a browser it is this tab's turn, and the last page may not have let go of everything yet.
    const committer = await own(this, this.#key, isShared(this.store) || !!this.store.tabs);
    if (!committer) {
      throw new HoldfastError(
        `the stored session "${name}" is in use (suspend it first, or pass another name)`,
      );
    }
    this.#committer = committer;
    this.#record = readRecord(committer.claim.records, NAME_RECORD) ?? this.#record;
  }

  /** A session that has ended is let go of at once, unless it has messages to read. */
  async #restore(id: string): Promise<SessionStorage | undefined> {
    const key = `${this.#key}/${id}`;
    const committer = (await own(this, key, true))!;
    const saved = await load(committer);
    const storage = saved && new SessionStorage(this, key, committer, saved);
    if (!storage) this.#record.sessions = this.#record.sessions.filter((other) => other !== id);
    storage?.resume(saved!);
    if (storage?.host.life.outcome) await storage.host.loss.closed;
    committer.throwIfFailed();
    return storage;
  }

  async #create(): Promise<SessionStorage> {
    const ticket = newTicket(this.endpoint.random);
    await this.#prune();
    // The name leads to the session before the session exists, so that none can be orphaned.
    this.#record.sessions.push(ticket.id);
    await this.#save();
    this.#committer.throwIfFailed();
    const key = `${this.#key}/${ticket.id}`;
    const { sent: sentBefore, received: receivedBefore } = this.#record;
    const committer = (await own(this, key, true))!;
    const record = { ...ticket, sentBefore, receivedBefore, createdAt: this.endpoint.clock.date() };
    const storage = new SessionStorage(this, key, committer, { record });
    // Neither the server nor the application may learn an ID that a crash would change.
    await committer.committed();
    committer.throwIfFailed();
    return storage;
  }

  #save(): Promise<boolean> {
    this.#committer.journal.touch(this, true);
    return this.#committer.committed();
  }

  /** Takes the sessions that have been erased off the name's list. */
  async #prune(): Promise<void> {
    const kept = [];
    for (const id of this.#record.sessions) {
      if (await this.store.peek(`${this.#key}/${id}`, SESSION_RECORD)) kept.push(id);
    }
    this.#record.sessions = kept;
  }
}
