/** The queries of the SQLite store. */
import type { DatabaseSync, StatementSync } from "node:sqlite";
import {
  SQLITE_ERASE_ENTRIES,
  SQLITE_SHRINK_BYTES,
  SQLITE_SLACK_BYTES,
} from "../../server_limits.ts";
import { nameOf } from "./file.ts";
import type { Change } from "../store.ts";

const KEY = "(SELECT id FROM keys WHERE name = ?)";
const QUERIES = {
  begin: "BEGIN IMMEDIATE",
  commit: "COMMIT",
  // No UTF-8 text holds the byte FF, so it bounds everything that has the prefix.
  keys: `SELECT CAST(name AS BLOB) AS utf8 FROM keys WHERE name >= ?1 AND name < ?1 || x'ff'
         AND EXISTS (SELECT 1 FROM records WHERE key = id)`,
  findKey: "SELECT id FROM keys WHERE name = ?",
  addKey: "INSERT INTO keys (name) VALUES (?)",
  records: `SELECT CAST(name AS BLOB) AS utf8, bytes FROM records WHERE key = ${KEY}`,
  record: `SELECT bytes FROM records WHERE key = ${KEY} AND name = ?`,
  setRecord: "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET bytes = ?3",
  deleteRecord: "DELETE FROM records WHERE key = ? AND name = ?",
  entries: `SELECT bytes FROM entries WHERE key = ${KEY} AND log = ? AND offset >= ?
            ORDER BY offset`,
  append: "INSERT INTO entries VALUES (?, ?, ?, ?)",
  remove: "DELETE FROM entries WHERE key = ? AND log = ? AND offset >= ? AND offset < ?",
  deleteRecords: `DELETE FROM records WHERE key = ${KEY}`,
  unnameKey: "UPDATE keys SET name = NULL WHERE name = ?",
  unnamedKey: "SELECT id FROM keys WHERE name IS NULL LIMIT 1",
  deleteEntries: `DELETE FROM entries WHERE rowid IN
                  (SELECT rowid FROM entries WHERE key = ? LIMIT ${SQLITE_ERASE_ENTRIES})`,
  deleteKey: "DELETE FROM keys WHERE id = ?",
  // No key has the ID 0.
  opener: "SELECT CAST(bytes AS TEXT) AS token FROM records WHERE key = 0 AND name = 'opener'",
  setOpener: "REPLACE INTO records VALUES (0, 'opener', CAST(? AS BLOB))",
  deleteOpener: "DELETE FROM records WHERE key = 0",
  freePages: "PRAGMA freelist_count",
  pages: "PRAGMA page_count",
  pageBytes: "PRAGMA page_size",
};

export class Tables {
  readonly #database: DatabaseSync;
  readonly #query: Record<keyof typeof QUERIES, StatementSync>;
  readonly #pageBytes: number;
  readonly #shrink: StatementSync;

  constructor(database: DatabaseSync) {
    this.#database = database;
    this.#query = Object.fromEntries(
      Object.entries(QUERIES).map(([name, sql]) => [name, database.prepare(sql)]),
    ) as Record<keyof typeof QUERIES, StatementSync>;
    this.#pageBytes = this.#query.pageBytes.get()!.page_size as number;
    this.#shrink = database.prepare(
      `PRAGMA incremental_vacuum(${SQLITE_SHRINK_BYTES / this.#pageBytes})`,
    );
  }

  keys(prefix: string): string[] {
    return this.#query.keys.all(prefix).map((row) => nameOf(row.utf8));
  }

  records(key: string): Map<string, Uint8Array> {
    const rows = this.#query.records.all(key);
    return new Map(rows.map((row) => [nameOf(row.utf8), row.bytes as Uint8Array]));
  }

  record(key: string, name: string): Uint8Array | undefined {
    return this.#query.record.get(key, name)?.bytes as Uint8Array | undefined;
  }

  entries(key: string, log: string, from: number, maxBytes: number): Uint8Array[] {
    const entries: Uint8Array[] = [];
    for (const row of this.#query.entries.iterate(key, log, from)) {
      const bytes = row.bytes as Uint8Array;
      entries.push(bytes);
      if ((maxBytes -= bytes.length) <= 0) break;
    }
    return entries;
  }

  first(key: string, log: string, from: number): Uint8Array | undefined {
    return this.entries(key, log, from, 1)[0];
  }

  /** The token of the connection that opened the file last, unless that has closed. */
  get opener(): string | undefined {
    return this.#query.opener.get()?.token as string | undefined;
  }

  set opener(token: string | undefined) {
    if (token) this.#query.setOpener.run(token);
    else this.#query.deleteOpener.run();
  }

  transaction(work: () => void): void {
    this.#query.begin.run();
    try {
      work();
      this.#query.commit.run();
    } catch (error) {
      // After some failures, such as a full disk, SQLite has rolled back already.
      if (this.#database.isTransaction) this.#database.exec("ROLLBACK");
      throw error;
    }
  }

  apply(key: string, change: Change): void {
    const query = this.#query;
    const id = query.findKey.get(key)?.id ?? query.addKey.run(key).lastInsertRowid;
    for (const [name, bytes] of change.records) {
      if (bytes) query.setRecord.run(id, name, bytes);
      else query.deleteRecord.run(id, name);
    }
    for (const { log, offset, bytes } of change.append) query.append.run(id, log, offset, bytes);
    for (const { log, from, to } of change.remove) query.remove.run(id, log, from, to);
  }

  /** The key is gone at once. What a long backlog leaves behind is for `tidy`. */
  erase(key: string): void {
    this.#query.deleteRecords.run(key);
    this.#query.unnameKey.run(key);
    this.#sweep();
  }

  /** Whether `tidy` has work. Inside a transaction this takes no lock, and a fifth of the time. */
  get isUntidy(): boolean {
    return !!this.#query.unnamedKey.get() || this.#isSparse();
  }

  /** Does a bounded step of erasing or of giving space back. Returns whether it got anywhere. */
  tidy(): boolean {
    if (this.#query.unnamedKey.get()) {
      this.transaction(() => this.#sweep());
      return true;
    }
    if (!this.#isSparse()) return false;
    const before = this.#freePages();
    // It frees one page for each row that is asked for.
    this.#shrink.all();
    // A file without `auto_vacuum` gives nothing back. Its free pages are used again.
    if (this.#freePages() >= before) return false;
    // The file only gets shorter at a checkpoint.
    if (!this.#isSparse()) this.#database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    return true;
  }

  #sweep(): void {
    const id = this.#query.unnamedKey.get()?.id;
    if (id === undefined) return;
    const { changes } = this.#query.deleteEntries.run(id);
    if (changes < SQLITE_ERASE_ENTRIES) this.#query.deleteKey.run(id);
  }

  /** Shrinking moves live pages, so it waits until most of the file is free. */
  #isSparse(): boolean {
    const free = this.#freePages();
    if (free * this.#pageBytes <= SQLITE_SLACK_BYTES) return false;
    return 2 * free > (this.#query.pages.get()!.page_count as number);
  }

  #freePages(): number {
    return this.#query.freePages.get()!.freelist_count as number;
  }
}
