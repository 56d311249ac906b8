import { LOG_SWEEP_STEP, POSTGRES_LOCK_MS, POSTGRES_TIDY_MS } from "../../server_limits.ts";
import { FEED_PREFIX, FeedRules } from "../logs/feed_rules.ts";
import type { Moment } from "../logs/stamps.ts";
import { setRecord } from "../logs/tables.ts";
import type {
  FeedLogs,
  FeedPage,
  FeedStart,
  FeedState,
  FeedWrite,
  WriteResult,
} from "../logs/types.ts";
import type { Application } from "./application.ts";
import type { Excerpt } from "./excerpt.ts";
import { firstDue, type LogAccess, readLog } from "./log_runs.ts";
import { momentOf } from "./pending.ts";
import { ENDED_RECORD } from "./sql/logs.ts";

/** Feeds in Postgres. Each method runs the shared rules on one of them. */
export class PostgresFeeds implements FeedLogs {
  readonly #access: LogAccess;
  readonly #application: Application;
  readonly #reading = new Set<Promise<unknown>>();

  constructor(access: LogAccess, application: Application) {
    this.#access = access;
    this.#application = application;
  }

  write(name: string, write: FeedWrite): Promise<WriteResult> {
    const size = write.messages.reduce((sum, { length }) => sum + length, 0);
    return this.#write(name, (rules, excerpt, moment) => {
      const result = rules.write(excerpt, name, write, moment);
      if (write.ending && typeof result !== "string") {
        setRecord(excerpt, FEED_PREFIX + name, ENDED_RECORD, true);
      }
      return result;
    }, size);
  }

  read(name: string, start: FeedStart, maxBytes: number): Promise<FeedPage> {
    const page = readLog(
      this.#access.read,
      FEED_PREFIX + name,
      (excerpt) =>
        new FeedRules().read(excerpt, name, start, maxBytes, momentOf(excerpt.loaded).date),
    );
    this.#reading.add(page);
    return page.finally(() => this.#reading.delete(page));
  }

  /** A reader or a signal that began before this has to see the feed go, and is on another connection. */
  async delete(name: string, ttlMs: number): Promise<void> {
    await Promise.allSettled(this.#reading);
    await this.#write(name, (rules, excerpt, moment) => rules.delete(excerpt, name, ttlMs, moment));
  }

  async snapshot<T>(name: string, take: (client: never) => T): Promise<[FeedState, Awaited<T>]> {
    const application = this.#application;
    while (true) {
      const both = await application.transact(
        "begin isolation level repeatable read read only",
        async (client): Promise<[FeedState, Awaited<T>] | undefined> => {
          const state = await readLog(
            application.callsOn(client),
            FEED_PREFIX + name,
            (excerpt, isWhole) =>
              isWhole && new FeedRules().read(excerpt, name, 0, 0, momentOf(excerpt.loaded).date),
          );
          return state ? [state, await take(client as never)] : undefined;
        },
      );
      if (both) return both;
      // The SQL functions have added more than one read takes, and a write stores all of that.
      await this.#write(name, () => {});
    }
  }

  /** Other servers and the SQL functions make feeds too, so it never waits for long. */
  async sweep(): Promise<number> {
    const first = await firstDue(this.#access.read, "due/feeds", FEED_PREFIX);
    const due = first.filter(([, inMs]) => inMs <= 0);
    const sweep = (excerpt: Excerpt): true => (
      new FeedRules().sweep(excerpt, momentOf(excerpt.loaded).date), true
    );
    const swept = await Promise.all(
      due.map(([name]) => this.#access.writeUnlessLocked(FEED_PREFIX + name, sweep)),
    );
    if (due.length === LOG_SWEEP_STEP && swept.includes(true)) return 0;
    const latestMs = swept.includes(undefined) ? POSTGRES_LOCK_MS : POSTGRES_TIDY_MS;
    return Math.min(first[due.length]?.[1] ?? Infinity, latestMs);
  }

  watch(name: string, onChange: () => void): () => void {
    return this.#access.watchers.add(FEED_PREFIX + name, onChange);
  }

  #write<T>(
    name: string,
    work: (rules: FeedRules, excerpt: Excerpt, moment: Moment) => T,
    size?: number,
  ): Promise<T> {
    const run = (excerpt: Excerpt): T => work(new FeedRules(), excerpt, momentOf(excerpt.loaded));
    return this.#access.write(FEED_PREFIX + name, run, size);
  }
}
