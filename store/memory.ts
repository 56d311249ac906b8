/** The database of a `memoryStore`. */
import type { KeyTables, LocalDatabase } from "./local_store.ts";
import { LocalFeeds } from "./logs/local_feeds.ts";
import { LocalMailboxes } from "./logs/local_mailboxes.ts";
import { MemoryTables } from "./logs/memory_tables.ts";
import type { FeedLogs, MailLogs } from "./logs/types.ts";
import type { Change } from "./store.ts";

export class MemoryDatabase implements LocalDatabase, KeyTables {
  readonly owners: Map<string, () => void> = new Map();
  readonly leftBehind: Map<string, Promise<void>> = new Map();
  readonly feeds: FeedLogs;
  readonly mailboxes: MailLogs;
  readonly #tables = new MemoryTables(() => Date.now());

  constructor() {
    this.feeds = new LocalFeeds(this.#tables, crypto.randomUUID().slice(-10));
    this.mailboxes = new LocalMailboxes(this.#tables);
  }

  read<T>(query: (tables: KeyTables) => T): T {
    return query(this);
  }

  write(work: (tables: KeyTables) => void): Promise<void> {
    return this.#tables.write(() => work(this));
  }

  flush(): void {}

  release(): void {}

  keys(prefix: string): string[] {
    const tables = this.#tables;
    return [...tables.keys].filter((key) => key.startsWith(prefix) && tables.records(key).size > 0);
  }

  record(key: string, name: string): Uint8Array | undefined {
    return this.#tables.record(key, name)?.slice();
  }

  records(key: string): Map<string, Uint8Array> {
    return new Map(Array.from(this.#tables.records(key), ([name, bytes]) => [name, bytes.slice()]));
  }

  entries(key: string, log: string, from: number, maxBytes: number): Uint8Array[] {
    const entries: Uint8Array[] = [];
    for (const bytes of this.#tables.from(key, log, from)) {
      entries.push(bytes.slice());
      if ((maxBytes -= bytes.length) <= 0) break;
    }
    return entries;
  }

  /** Its caller uses the bytes again. */
  apply(key: string, { records, append, remove }: Change): void {
    const wrong = append.find(({ offset }) => !Number.isSafeInteger(offset));
    if (wrong) throw new RangeError(`cannot append to ${key} at the offset ${wrong.offset}`);
    this.#tables.apply(key, {
      records: records.map(([name, bytes]) => [name, bytes && new Uint8Array(bytes)]),
      append: append.map((entry) => ({ ...entry, bytes: new Uint8Array(entry.bytes) })),
      remove,
    });
  }

  erase(key: string): void {
    this.#tables.erase(key);
  }
}
