/**
 * A connection that does not trust its lock on the file.
 *
 * A process loses its POSIX locks on a file when it closes any descriptor of it, as it does when the
 * application copies the file. The next program to close the file then takes itself for the last, and
 * deletes the write-ahead log, so that later commits would go to a log that no restart can find. And a
 * second server is no longer kept out. So each commit checks for both.
 */
import { realpathSync, statSync } from "node:fs";
import type { DatabaseSync } from "node:sqlite";
import { SQLITE_RECHECK_MS, SQLITE_TRUST_MS, SQLITE_WAL_BYTES } from "../../server_limits.ts";
import { closeFile, openFile, reopenFile } from "./file.ts";
import { Tables } from "./tables.ts";

/** What the runtime knows of a file. */
export interface FileAccess {
  mayRead(path: string): boolean;
  /** Nothing, if there is no such file. */
  inodeOf(path: string): unknown;
}

export class Connection {
  readonly #files: FileAccess;
  readonly #path: string;
  readonly #logPath: string | undefined;
  /** What it has last written as the file's opener. */
  #token: string | undefined;
  #waitsForDisk = false;
  #open: { database: DatabaseSync; tables: Tables; logId: unknown } | undefined;
  #checkedAt = 0;
  #recheck: ReturnType<typeof setInterval> | undefined;
  /** Whether there has been a commit since that last ran. */
  #isUnsettled = false;

  constructor(path: string, files: FileAccess) {
    this.#files = files;
    this.#path = path;
    const logPath = `${realpathSync(path)}-wal`;
    if (files.mayRead(logPath)) this.#logPath = logPath;
    this.#use(openFile(path));
  }

  get tables(): Tables {
    if (performance.now() - this.#checkedAt > SQLITE_TRUST_MS) this.#check();
    return (this.#open ?? this.#use(reopenFile(this.#path))).tables;
  }

  waitForDisk(): void {
    this.#waitsForDisk = true;
    this.#open?.database.exec("PRAGMA synchronous = FULL");
  }

  /** How long SQLite itself waits for the write lock, which stops the whole process. */
  blockFor(ms: number): void {
    this.#open?.database.exec(`PRAGMA busy_timeout = ${ms}`);
  }

  /** It may yet be lost in a crash, until `secure` has returned. */
  transaction(work: (tables: Tables) => void, token = this.#token ?? crypto.randomUUID()): void {
    const { tables } = this;
    tables.transaction(() => {
      if (this.#token && tables.opener !== this.#token) {
        throw new Error("another process has opened it since (give each a file of its own)");
      }
      if (token !== this.#token) tables.opener = token;
      work(tables);
    });
    this.#token = token;
  }

  secure(): void {
    this.#check();
    // The other program may be in the middle of closing, and delete the log a moment later.
    this.#isUnsettled = true;
    this.#recheck ??= setInterval(() => {
      quietly(() => this.#check());
      if (!this.#isUnsettled) this.#stopRechecking();
      this.#isUnsettled = false;
    }, SQLITE_RECHECK_MS);
  }

  close(): void {
    this.#stopRechecking();
    quietly(() => this.transaction((tables) => tables.opener = undefined));
    quietly(() => this.#check());
    if (this.#open) closeFile(this.#open.database);
    this.#open = undefined;
  }

  #stopRechecking(): void {
    clearInterval(this.#recheck);
    this.#recheck = undefined;
  }

  #use(database: DatabaseSync): { tables: Tables } {
    try {
      database.exec(`
        PRAGMA synchronous = ${this.#waitsForDisk ? "FULL" : "NORMAL"};
        PRAGMA journal_size_limit = ${SQLITE_WAL_BYTES};
        PRAGMA fullfsync = ON;
      `);
      this.#open = { database, tables: new Tables(database), logId: undefined };
    } catch (error) {
      database.close();
      throw error;
    }
    this.#checkedAt = performance.now();
    // A new token also leaves something in the log, so that deleting that has to change the file.
    quietly(() => this.transaction(() => {}, crypto.randomUUID()));
    this.#open.logId = this.#logId();
    return this.#open;
  }

  /** If the log may have been deleted, moves what it holds into the file, and opens that afresh. */
  #check(): void {
    this.#checkedAt = performance.now();
    if (!this.#open || this.#open.logId === this.#logId()) return;
    this.#open.database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    this.#open.database.close();
    this.#open = undefined;
    // At once, since it holds no lock in between.
    quietly(() => this.#use(reopenFile(this.#path)));
  }

  /** On Deno a program may have permission for the file alone. Then any change of that is suspect. */
  #logId(): unknown {
    if (this.#logPath) return this.#files.inodeOf(this.#logPath);
    return statSync(this.#path, { throwIfNoEntry: false })?.mtimeMs;
  }
}

function quietly(step: () => void): void {
  try {
    step();
  } catch {
    // The next commit, if there is one, meets the same fault and reports it.
  }
}
