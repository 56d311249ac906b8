/** The one connection that a process has to a store file, and the transactions that its openings share. */
import { SQLITE_BUSY_MS, SQLITE_LOCKED_MS, SQLITE_RETRY_MS } from "../../server_limits.ts";
import type { LocalDatabase } from "../local_store.ts";
import { LocalFeeds } from "../logs/local_feeds.ts";
import { LocalMailboxes } from "../logs/local_mailboxes.ts";
import type { TablesAccess } from "../logs/tables.ts";
import { Connection, type FileAccess } from "./connection.ts";
import { ensureFile, fileError, isBusy } from "./file.ts";
import type { Tables } from "./tables.ts";

interface Write {
  work(tables: Tables): unknown;
  resolve(result: unknown): void;
  reject(error: Error): void;
  /** When it first found that another process had the write lock. */
  lockedSince?: number;
}

export class Database implements LocalDatabase, TablesAccess {
  static readonly #open = new Map<string, Database>();

  readonly owners = new Map<string, () => void>();
  readonly leftBehind = new Map<string, Promise<void>>();
  readonly feeds: LocalFeeds = new LocalFeeds(this, crypto.randomUUID().slice(-10));
  readonly mailboxes: LocalMailboxes = new LocalMailboxes(this);
  readonly #path: string;
  readonly #identity: string;
  readonly #connection: Connection;
  #openings = 0;
  #writes: Write[] = [];
  /** The last process may have ended in the middle of tidying. */
  #isUntidy = true;
  #nextTurn: ReturnType<typeof setImmediate> | undefined;
  #retry: ReturnType<typeof setTimeout> | undefined;

  /** Each call needs one `release`. If callers differ on power loss, the careful one wins. */
  static async acquire(
    path: string,
    survivePowerLoss: boolean,
    files: FileAccess,
  ): Promise<Database> {
    const deadline = performance.now() + SQLITE_BUSY_MS;
    while (true) {
      try {
        const identity = ensureFile(path);
        const database = Database.#open.get(identity) ??
          new Database(path, identity, new Connection(path, files));
        if (survivePowerLoss) database.#connection.waitForDisk();
        database.#openings++;
        return database;
      } catch (error) {
        if (!isBusy(error) || performance.now() > deadline) throw fileError("open", path, error);
      }
      // At random, because two processes that start together can each turn the other away.
      await new Promise((resolve) => setTimeout(resolve, Math.random() * SQLITE_RETRY_MS));
    }
  }

  private constructor(path: string, identity: string, connection: Connection) {
    this.#path = path;
    this.#identity = identity;
    this.#connection = connection;
    Database.#open.set(identity, this);
    this.#scheduleTurn();
  }

  date(): number {
    return Date.now();
  }

  read<T>(query: (tables: Tables) => T): T {
    try {
      return query(this.#connection.tables);
    } catch (error) {
      throw fileError("read", this.#path, error);
    }
  }

  /** Commits together with every other write made before the event loop turns. */
  write<T>(work: (tables: Tables) => T): Promise<T> {
    this.#scheduleTurn();
    return new Promise((resolve, reject) => this.#writes.push({ work, resolve, reject }));
  }

  /** Commits the waiting writes now, unless another process has the write lock. */
  flush(): void {
    if (this.#writes.length > 0) this.#commit(this.#writes.splice(0));
  }

  release(): void {
    if (--this.#openings > 0) return;
    clearImmediate(this.#nextTurn);
    clearTimeout(this.#retry);
    if (this.#writes.length > 0) {
      // This is their last try, so it waits for the lock in place.
      this.#connection.blockFor(SQLITE_BUSY_MS);
      this.flush();
      this.#connection.blockFor(0);
    }
    while (this.#tidy());
    Database.#open.delete(this.#identity);
    this.#connection.close();
  }

  #scheduleTurn(): void {
    this.#nextTurn ??= setImmediate(() => {
      this.#nextTurn = undefined;
      this.flush();
      this.#isUntidy &&= this.#tidy();
      if (this.#isUntidy) this.#scheduleTurn();
    });
  }

  #commit(writes: Write[]): void {
    let results: unknown[] = [];
    try {
      this.#connection.transaction((tables) => {
        results = writes.map(({ work }) => work(tables));
        this.#isUntidy = tables.isUntidy;
      });
    } catch (error) {
      if (isBusy(error)) return this.#putOff(writes, error);
      if (writes.length === 1) return writes[0].reject(fileError("write to", this.#path, error));
      // One at a time, only those at fault fail.
      for (const write of writes) {
        // None may overtake one that was put off.
        if (this.#writes.length > 0) this.#writes.push(write);
        else this.#commit([write]);
      }
      return;
    }
    try {
      this.#connection.secure();
      writes.forEach((write, at) => write.resolve(results[at]));
    } catch (error) {
      for (const write of writes) write.reject(fileError("write to", this.#path, error));
    }
  }

  /** Waits for the write lock on a timer, because SQLite's own wait would stop the whole process. */
  #putOff(writes: Write[], cause: unknown): void {
    const now = performance.now();
    for (const write of writes) {
      write.lockedSince ??= now;
      if (this.#openings > 0 && now - write.lockedSince < SQLITE_LOCKED_MS) {
        this.#writes.push(write);
      } else write.reject(fileError("write to", this.#path, cause));
    }
    if (this.#writes.length === 0) return;
    this.#retry ??= setTimeout(() => {
      this.#retry = undefined;
      this.#scheduleTurn();
    }, Math.random() * SQLITE_RETRY_MS);
  }

  #tidy(): boolean {
    try {
      return this.#connection.tables.tidy();
    } catch {
      // Nothing depends on it. It is tried again after the next write, which reports a lasting fault.
      return false;
    }
  }
}
