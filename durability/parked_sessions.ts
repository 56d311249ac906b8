/**
 * A server's ended sessions that are in the store alone, and take none of its memory. They are offered
 * when a server starts or stops. Otherwise a sweep finds those that have something due: a deadline,
 * another run of `onSession`, or their deletion because their user has left too much.
 */
import { count } from "../errors.ts";
import {
  ENDED_SESSIONS_STEP,
  ENDED_SESSIONS_TAKEN,
  MAX_SWEEP_MS,
  MIN_SWEEP_MS,
  PUT_OFF_MS,
  REST_FACTOR,
  SHED_TO,
} from "../server_limits.ts";
import type { OpenStore } from "../store/store.ts";
import { TimeSlice } from "../endpoint/calls/time_slice.ts";
import { Sweeper } from "../server/upkeep/sweeper.ts";
import type { Directory } from "../server/directory.ts";
import { Leftovers } from "./leftovers.ts";
import {
  type Leftover,
  nextDeadlineOf,
  peekRecord,
  SERVER_PREFIX,
  type SessionRecord,
} from "./records.ts";
import type { SessionStorage } from "./session_storage.ts";

/** Brings a session into memory, where it acts on whatever is due. */
type Take = (id: string) => Promise<SessionStorage | undefined>;

/** What a sweep keeps of a record. */
interface Found extends Pick<SessionRecord, "id" | "leftover"> {
  endedAt: number;
  deadline: number;
  retryAt: number;
}

export class ParkedSessions {
  readonly #store: OpenStore;
  readonly #directory: Directory;
  readonly #take: Take;
  readonly #sweeper: Sweeper;
  /** As of the last sweep, and what this server has parked or taken since. */
  #leftovers = new Leftovers();
  #restUntil = 0;

  constructor(store: OpenStore, directory: Directory, take: Take) {
    this.#store = store;
    this.#directory = directory;
    this.#take = take;
    this.#sweeper = new Sweeper(directory, () => this.#sweep().catch(this.#failed));
  }

  add({ leftover, retryAt = Infinity }: SessionRecord): void {
    this.#leftovers.count(leftover, 1);
    const isOver = !leftover!.hasUnread && this.#isOverLimit(leftover!);
    this.sweepLater(isOver ? 0 : retryAt - this.#directory.clock.date());
  }

  /** For a session that has come back into memory. */
  delete(record: SessionRecord): void {
    this.#leftovers.count(record.leftover, -1);
    record.leftover = undefined;
  }

  storedOf(kind: Omit<Leftover, "bytes">): number {
    // Another server may have dealt with them since the last sweep.
    if (this.#isOverLimit(kind)) this.sweepLater(PUT_OFF_MS);
    return this.#leftovers.of(kind);
  }

  /** A store that one server has to itself lists them as unowned. */
  async ids(): Promise<string[]> {
    const store = this.#store;
    const keys = await (store.parked?.(SERVER_PREFIX) ?? store.unowned(SERVER_PREFIX));
    return keys.map((key) => key.slice(SERVER_PREFIX.length));
  }

  /** Calls back with the record of each of these that has ended. Never rejects. */
  peekEach(ids: string[], found: (record: SessionRecord) => void): Promise<void> {
    return this.each(ids, async (id) => {
      const record = await peekRecord(this.#store, id);
      if (record?.outcome) found(record);
    }, ENDED_SESSIONS_STEP);
  }

  /** Goes through these a few at a time, and stops if the server shuts down. Never rejects. */
  async each<T>(
    items: T[],
    step: (item: T) => Promise<unknown>,
    together: number = ENDED_SESSIONS_TAKEN,
  ): Promise<void> {
    const slice = TimeSlice.of(this.#directory.clock);
    for (let at = 0; at < items.length && !this.#directory.isDraining; at += together) {
      const some = items.slice(at, at + together);
      await Promise.all(some.map((item) => step(item).catch(this.report)));
      // SQLite answers with no wait, which would keep the links from being read.
      if (some.some(() => slice.isUsedUp())) await slice.next();
    }
  }

  sweepLater(mostMs: number = Infinity): void {
    if (!this.#directory.isDraining) this.#sweeper.within(this.#delayMs(mostMs));
  }

  close(): void {
    this.#sweeper.close();
  }

  readonly report = (error: unknown): void => {
    if (!this.#directory.isDraining) this.#directory.settings.report(error);
  };

  readonly #failed = (error: unknown): number => {
    this.report(error);
    return this.#delayMs(PUT_OFF_MS);
  };

  #isOverLimit(kind: Omit<Leftover, "bytes">, share: number = 1): boolean {
    return this.#leftovers.of(kind) > share * this.#directory.ledger.limits.leftovers;
  }

  #delayMs(mostMs: number): number {
    const { clock, settings: { keepLostMs = Infinity, resumeTimeoutMs } } = this.#directory;
    const wantedMs = Math.min(mostMs, keepLostMs / 4, resumeTimeoutMs / 4, MAX_SWEEP_MS);
    return Math.max(wantedMs, MIN_SWEEP_MS, this.#restUntil - clock.now());
  }

  /** Resolves to when the next is due. */
  async #sweep(): Promise<number> {
    const { clock, started, ledger } = this.#directory;
    await started;
    if (clock.now() < this.#restUntil) return this.#delayMs(0);
    const all = await this.#findAll();
    await this.#deleteSurplus(all);
    const now = clock.date();
    let nextAt = Infinity;
    for (const { retryAt } of all) if (retryAt > now) nextAt = Math.min(nextAt, retryAt);
    const due = all.filter(({ deadline, retryAt }) => Math.min(deadline, retryAt) <= now);
    await this.each(due.sort((a, b) => a.retryAt - b.retryAt), async (found) => {
      if (found.deadline <= now || ledger.makeRoomForEnded(found.leftover?.user)) {
        await (await this.#take(found.id))?.committed();
      } else nextAt = Math.min(nextAt, now + PUT_OFF_MS);
    });
    return this.#delayMs(nextAt - clock.date());
  }

  async #findAll(): Promise<Found[]> {
    const { clock, settings, hasOnSession } = this.#directory;
    const startedAt = clock.now();
    const all: Found[] = [];
    await this.peekEach(await this.ids(), (record) => {
      const { id, leftover, endedAt = 0 } = record;
      const retryAt = (hasOnSession && record.retryAt) || Infinity;
      all.push({ id, leftover, endedAt, retryAt, deadline: nextDeadlineOf(record, settings) });
    });
    this.#leftovers = new Leftovers();
    for (const { leftover } of all) this.#leftovers.count(leftover, 1);
    this.#restUntil = startedAt + REST_FACTOR * (clock.now() - startedAt);
    return all;
  }

  /** The oldest go first. They have been to `onLost`, and none has a message that is unread. */
  async #deleteSurplus(all: Found[]): Promise<void> {
    const ofHeavyUsers = all.filter(({ leftover }) =>
      leftover && !leftover.hasUnread && this.#isOverLimit(leftover, SHED_TO)
    );
    const limit = count(this.#directory.ledger.limits.leftovers);
    const why = `to keep its user's ended sessions within ${limit} bytes (maxBufferedBytes)`;
    await this.each(ofHeavyUsers.sort((a, b) => a.endedAt - b.endedAt), async (found) => {
      if (!this.#isOverLimit(found.leftover!, SHED_TO)) return;
      const storage = await this.#take(found.id);
      storage?.end.giveUp(why);
      await storage?.committed();
    }, 1);
  }
}
