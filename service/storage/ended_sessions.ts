/**
 * A server's sessions that have ended and are still needed: they have messages to read or hand back,
 * or a client that may ask how they ended. They belong in the store, and not in memory.
 *
 * The application may go on reading one for as long as it likes, and nothing says when it has
 * finished. So the server holds each only weakly. Once it has been collected its key is parked: let go
 * of, and left alone until a server starts or stops, or a deadline of the session passes.
 */
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { ENDED_SESSIONS_STEP, MAX_SWEEP_MS, MIN_SWEEP_MS } from "../../limits.ts";
import type { Timer } from "../../session/clock.ts";
import type { Claim, OpenStore } from "../../store/store.ts";
import type { Directory } from "../server/directory.ts";
import { deadlinesOf, PARKED_RECORD, SERVER_PREFIX } from "./records.ts";
import { SESSION_RECORD, type SessionRecord } from "./records.ts";
import type { SessionStorage } from "./session_storage.ts";

/** All that is strongly held of one. */
interface Held {
  id: string;
  claim: Claim;
  storage: WeakRef<SessionStorage>;
  timer?: Timer;
}

export class EndedSessions {
  readonly #store: OpenStore;
  readonly #directory: Directory;
  /** Brings a session into memory, where it acts on its deadlines. */
  readonly #take: (id: string) => Promise<unknown>;
  readonly #held = new Set<Held>();
  readonly #collected = new FinalizationRegistry<Held>((held) => this.#park(held));
  #nextSweep: Timer | undefined;

  constructor(store: OpenStore, directory: Directory, take: (id: string) => Promise<unknown>) {
    this.#store = store;
    this.#directory = directory;
    this.#take = take;
  }

  /** Takes a session whose end has been committed. */
  add(storage: SessionStorage): void {
    const { host: { id }, committer: { claim }, released } = storage;
    const held = { id, claim, storage: new WeakRef(storage) };
    this.#held.add(held);
    this.#collected.register(storage, held, held);
    this.#awaitDeadline(held);
    released.then(() => this.#forget(held));
  }

  /** The IDs of the parked sessions. A store that one server has to itself lists them as unowned. */
  async parked(): Promise<string[]> {
    const store = this.#store;
    const keys = await (store.parked?.(SERVER_PREFIX) ?? store.unowned(SERVER_PREFIX));
    return keys.map((key) => key.slice(SERVER_PREFIX.length));
  }

  /** A session's record, if it has ended. */
  async peek(id: string): Promise<SessionRecord | undefined> {
    const bytes = await this.#store.peek(SERVER_PREFIX + id, SESSION_RECORD);
    const record = bytes && decode(bytes) as SessionRecord;
    return record?.outcome && record;
  }

  /** Goes through these a few at a time, and stops if the server shuts down. Never rejects. */
  async each(ids: string[], step: (id: string) => Promise<unknown>): Promise<void> {
    for (let at = 0; at < ids.length && !this.#directory.isDraining; at += ENDED_SESSIONS_STEP) {
      const some = ids.slice(at, at + ENDED_SESSIONS_STEP);
      await Promise.all(some.map((id) => step(id).catch(this.report)));
    }
  }

  /** Looks now and then for parked sessions whose deadlines have passed. */
  sweepLater(leastMs: number = MIN_SWEEP_MS): void {
    const { clock, isDraining, settings: { keepLostMs = Infinity, resumeTimeoutMs } } =
      this.#directory;
    if (isDraining) return;
    const usualMs = Math.min(keepLostMs / 4, resumeTimeoutMs / 4, MAX_SWEEP_MS);
    this.#nextSweep ??= clock.after(Math.max(leastMs, usualMs), async () => {
      const startedAt = clock.now();
      await this.#sweep().catch(this.report);
      this.#nextSweep = undefined;
      // However many there are, this takes a fiftieth of the time at most.
      this.sweepLater(Math.max(MIN_SWEEP_MS, 50 * (clock.now() - startedAt)));
    });
  }

  close(): void {
    this.#nextSweep?.cancel();
    for (const held of this.#held) this.#forget(held);
  }

  readonly report = (error: unknown): void => {
    if (!this.#directory.isDraining) this.#directory.settings.report(error);
  };

  #dueAt(record: SessionRecord): number {
    const { messages, confirmation } = deadlinesOf(record, this.#directory.settings);
    return Math.min(record.discarded && record.unreadDropped ? Infinity : messages, confirmation);
  }

  #awaitDeadline(held: Held): void {
    const { clock } = this.#directory;
    const record = held.storage.deref()?.record;
    const dueAt = record ? this.#dueAt(record) : Infinity;
    if (dueAt === Infinity) return;
    held.timer = clock.after(Math.max(1, Math.ceil(dueAt - clock.date())), () => {
      held.storage.deref()?.end.checkDeadlines();
      if (dueAt > clock.date() || this.#dueAt(record!) > dueAt) this.#awaitDeadline(held);
    });
  }

  #forget(held: Held): void {
    this.#held.delete(held);
    this.#collected.unregister(held);
    held.timer?.cancel();
  }

  async #park(held: Held): Promise<void> {
    const { id, claim } = held;
    this.#forget(held);
    this.#directory.tidy(id);
    this.sweepLater();
    if (!claim.records.has(PARKED_RECORD)) {
      // If this fails, the session may be offered once more than it has to be.
      await claim.commit({ records: [[PARKED_RECORD, encode(true)]], append: [], remove: [] })
        .catch(() => {});
    }
    await (claim.park?.() ?? claim.release());
  }

  async #sweep(): Promise<void> {
    await this.each(await this.parked(), async (id) => {
      const record = await this.peek(id);
      if (record && this.#dueAt(record) <= this.#directory.clock.date()) await this.#take(id);
    });
  }
}
