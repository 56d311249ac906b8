/**
 * A server's sessions that have ended and are still needed: they have messages to read or hand back,
 * or a client that may ask how they ended. They belong in the store, and not in memory.
 *
 * One that a handler is running with stays here. Of the others, those that were used last stay, since
 * the application may yet read them. The rest are parked: let go of, and left alone until a server
 * starts or stops, or a deadline of the session passes.
 */
import { decode } from "../../codec/decode.ts";
import { HoldfastError } from "../../errors.ts";
import {
  ENDED_SESSIONS_STEP,
  IDLE_ENDED_SESSIONS,
  MAX_SWEEP_MS,
  MIN_SWEEP_MS,
} from "../../limits.ts";
import type { Timer } from "../../session/clock.ts";
import type { OpenStore } from "../../store/store.ts";
import type { Directory } from "../server/directory.ts";
import { deadlinesOf, SERVER_PREFIX, SESSION_RECORD, type SessionRecord } from "./records.ts";
import type { SessionStorage } from "./session_storage.ts";

export class EndedSessions {
  readonly #store: OpenStore;
  readonly #directory: Directory;
  /** Brings a session into memory, where it acts on its deadlines. */
  readonly #take: (id: string) => Promise<unknown>;
  readonly #deadlines = new Map<SessionStorage, Timer | undefined>();
  /** Those with no unread messages, and those with some. The least recently used come first. */
  readonly #idle = [new Set<SessionStorage>(), new Set<SessionStorage>()];
  #hasReportedUnread = false;
  #nextSweep: Timer | undefined;

  constructor(store: OpenStore, directory: Directory, take: (id: string) => Promise<unknown>) {
    this.#store = store;
    this.#directory = directory;
    this.#take = take;
  }

  /** Takes a session whose end has been committed, each time that it has been used. */
  used(storage: SessionStorage): void {
    if (!storage.isOwned || this.#directory.hasReached("closed")) return;
    if (!this.#deadlines.has(storage)) {
      this.#awaitDeadline(storage);
      storage.released.then(() => this.#forget(storage));
    }
    for (const idle of this.#idle) idle.delete(storage);
    const idle = this.#idle[Number(storage.hasUnfinished)].add(storage);
    if (idle.size <= IDLE_ENDED_SESSIONS) return;
    const [oldest] = idle;
    idle.delete(oldest);
    if (oldest.end.uses === 0) this.#park(oldest);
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
    // Not for `onError`, since a correct program may have meant to read them later.
    const [left] = this.#idle[1];
    if (left?.end.uses === 0 && !this.#hasReportedUnread) console.warn(`Holdfast: ${unread(left)}`);
    for (const storage of this.#deadlines.keys()) this.#forget(storage);
  }

  readonly report = (error: unknown): void => {
    if (!this.#directory.isDraining) this.#directory.settings.report(error);
  };

  #dueAt(record: SessionRecord): number {
    const { messages, confirmation } = deadlinesOf(record, this.#directory.settings);
    return Math.min(record.discarded && record.unreadDropped ? Infinity : messages, confirmation);
  }

  #awaitDeadline(storage: SessionStorage): void {
    const { clock } = this.#directory;
    const dueAt = this.#dueAt(storage.record);
    const check = (): void => {
      storage.end.checkDeadlines();
      if (dueAt > clock.date() || this.#dueAt(storage.record) > dueAt) this.#awaitDeadline(storage);
    };
    const leftMs = Math.max(1, Math.ceil(dueAt - clock.date()));
    this.#deadlines.set(storage, dueAt === Infinity ? undefined : clock.after(leftMs, check));
  }

  #forget(storage: SessionStorage): void {
    this.#deadlines.get(storage)?.cancel();
    for (const held of [this.#deadlines, ...this.#idle]) held.delete(storage);
  }

  #park(storage: SessionStorage): void {
    const { host: { session }, hasUnfinished } = storage;
    // Once, since a channel that nobody reads leaves every session like this.
    if (hasUnfinished && !this.#hasReportedUnread) {
      this.#directory.settings.report(new HoldfastError(unread(storage)), session);
    }
    this.#hasReportedUnread ||= hasUnfinished;
    this.sweepLater();
    storage.park();
  }

  async #sweep(): Promise<void> {
    await this.each(await this.parked(), async (id) => {
      const record = await this.peek(id);
      if (record && this.#dueAt(record) <= this.#directory.clock.date()) await this.#take(id);
    });
  }
}

function unread({ host: { id } }: SessionStorage): string {
  return `session ${id} has ended with messages that were not read. Such sessions stay in the ` +
    "store, and go to onSession at every start, until they are read or keepLostMs passes";
}
