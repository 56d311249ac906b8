import { HoldfastError } from "../../errors.ts";
import { newTicket } from "../../session/handshake.ts";
import { isTakeover, type OpenStore } from "../../store/store.ts";
import type { Target } from "../client/dialer.ts";
import { emitOutages } from "../host/events.ts";
import type { SessionHost } from "../host/session_host.ts";
import { lossesInHand } from "../session/loss.ts";
import type { Committer } from "./committer.ts";
import type { Recorded } from "./journal.ts";
import { load } from "./load.ts";
import { CLIENT_PREFIX, readRecord } from "./records.ts";
import { SessionStorage } from "./session_storage.ts";
import { own, type StorageContext } from "./storage_context.ts";

const NAME_RECORD = "name";

/** What a client's name leads to: its session, and earlier ones that have something left. */
interface NameRecord {
  sessions: string[];
  /** The counts that a new session carries on from. */
  sent: number;
  received: number;
}

/** Finds the session that a stored client goes on with, and holds its name while that is in use. */
export class NamedClient implements StorageContext, Recorded {
  readonly endpoint: Target;
  readonly store: OpenStore;
  readonly spoolBytes: number;
  readonly #name: string;
  readonly #key: string;
  #committer!: Committer;
  #record: NameRecord = { sessions: [], sent: 0, received: 0 };

  constructor(store: OpenStore, target: Target, name: string, spoolBytes: number) {
    this.store = store;
    this.endpoint = target;
    this.spoolBytes = spoolBytes;
    this.#name = name;
    this.#key = CLIENT_PREFIX + encodeURIComponent(name);
    emitOutages(store, target.settings);
  }

  async findSession(): Promise<SessionHost> {
    try {
      await this.#claimName();
      const found: SessionStorage[] = [];
      for (const id of this.#record.sessions) {
        const storage = lossesInHand.has(id) ? undefined : await this.#restore(id);
        if (storage) found.push(storage);
      }
      const current = found.findLast(({ isOwned }) => isOwned) ?? await this.#create();
      current.released = current.released.then(() => this.#release());
      for (const storage of found) if (storage !== current) storage.host.loss.handOver();
      return current.host;
    } catch (error) {
      await this.store.close();
      throw error;
    }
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

  async #claimName(): Promise<void> {
    // On a shared store, the last owner may be a process that died with its lease still running.
    const committer = await own(this, this.#key, this.store.adoptEveryMs !== Infinity);
    if (!committer) {
      throw new HoldfastError(
        `the stored session "${this.#name}" is in use (suspend it first, or pass another name)`,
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

  async #release(): Promise<void> {
    await this.#committer.stop("release");
    await this.store.close();
  }
}
