import { FeedRules } from "./feed_rules.ts";
import type { Moment } from "./stamps.ts";
import type { LocalTables, TablesAccess } from "./tables.ts";
import type { FeedLogs, FeedPage, FeedStart, FeedWrite, WriteResult } from "./types.ts";
import { Watchers } from "./watchers.ts";

/** Feeds in a database that one process has to itself: memory, or SQLite. */
export class LocalFeeds implements FeedLogs {
  readonly #access: TablesAccess;
  readonly #rules = new FeedRules();
  readonly #watchers = new Watchers();
  readonly #origin: string;
  readonly #maxDeletions: number;
  readonly #deletions: string[] = [];
  #stamps = 0;

  /** A deletion may be forgotten early, once there have been `maxDeletions` more. */
  constructor(access: TablesAccess, origin: Moment["origin"], maxDeletions: number = Infinity) {
    this.#maxDeletions = maxDeletions;
    this.#access = access;
    this.#origin = origin;
  }

  async write(name: string, write: FeedWrite): Promise<WriteResult> {
    const result = await this.#access.write((tables) =>
      this.#rules.write(tables, name, write, this.#now())
    );
    this.#watchers.wake(name);
    return result;
  }

  // deno-lint-ignore require-await -- `async` turns a throw into a rejection.
  async read(name: string, start: FeedStart, maxBytes: number): Promise<FeedPage> {
    const access = this.#access;
    return access.read((tables) => this.#rules.read(tables, name, start, maxBytes, access.date()));
  }

  async delete(name: string, ttlMs: number): Promise<void> {
    await this.#access.write((tables) => {
      this.#rules.delete(tables, name, ttlMs, this.#now());
      if (this.#maxDeletions === Infinity) return;
      if (this.#deletions.push(name) < 2 * this.#maxDeletions) return;
      const older = this.#deletions.splice(0, this.#maxDeletions);
      const newer = new Set(this.#deletions);
      for (const name of older) if (!newer.has(name)) this.#rules.forgetDeletion(tables, name);
    });
    this.#watchers.wake(name);
  }

  async sweep(): Promise<number> {
    const access = this.#access;
    const nextMs = (tables: LocalTables) => this.#rules.agenda.next(tables) - access.date();
    const waitMs = access.read(nextMs);
    if (waitMs > 0) return waitMs;
    return await access.write((tables) => {
      this.#rules.sweep(tables, access.date());
      return nextMs(tables);
    });
  }

  watch(name: string, onChange: () => void): () => void {
    return this.#watchers.add(name, onChange);
  }

  #now(): Moment {
    const origin = this.#origin;
    const newStamp = (): string => origin + (this.#stamps++).toString(36);
    return { date: this.#access.date(), origin, newStamp };
  }
}
