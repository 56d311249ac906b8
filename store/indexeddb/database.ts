/// <reference lib="dom" />
/**
 * A connection to one IndexedDB database, which is made again whenever the browser closes it. That
 * happens when the database is deleted, and in some browsers when a tab has been asleep.
 */
import { type DBSchema, type IDBPDatabase, type IDBPTransaction, openDB } from "npm:idb@^8.0.3";
import { HoldfastError, messageOf } from "../../errors.ts";
import { storeClosedError } from "../store.ts";
import { lockName } from "./locks.ts";
import { recall, remember } from "./tab_memory.ts";

const FORMAT = 1;
const TABLES = ["about", "owners", "records", "entries"] as const;

interface Schema extends DBSchema {
  /** A random ID, which tells this database from an earlier one of the same name. */
  about: { key: "id"; value: string };
  /** A token of each key's latest claim. An entry under the key and a token fences that claim off. */
  owners: { key: [user: string, key: string, ...fencedToken: string[]]; value: string };
  records: { key: [user: string, key: string, name: string]; value: Uint8Array };
  entries: { key: [user: string, key: string, log: string, offset: number]; value: Uint8Array };
}

export type Transaction<Mode extends IDBTransactionMode> = IDBPTransaction<
  Schema,
  typeof TABLES,
  Mode
>;

/** The keys that start with these parts. An array sorts after any text or number. */
export function under(...parts: string[]): IDBKeyRange {
  return IDBKeyRange.bound(parts, [...parts, []]);
}

export class Database {
  readonly name: string;
  /** Whether the database that this tab last used, before a reload, has been deleted since. */
  wasDeleted = false;
  isClosed = false;
  /** The ID of the database that it last connected to. */
  id = "";
  readonly #onClosed: () => void;
  #connection: Promise<IDBPDatabase<Schema>> | undefined;

  /** `onClosed` is called when the browser closes the connection. */
  constructor(name: string, onClosed: () => void) {
    this.name = name;
    this.#onClosed = onClosed;
  }

  /**
   * Resolves once the transaction is on disk. `work` may run twice, and has to make all its requests
   * at once. The browser then needs no more from this page, which may be frozen at any moment while
   * other tabs wait for the same tables.
   */
  async transact<Mode extends IDBTransactionMode, T>(
    mode: Mode,
    work: (transaction: Transaction<Mode>) => Promise<T>,
    mayRetry = true,
  ): Promise<T> {
    if (this.isClosed) throw storeClosedError();
    const connection = this.#connection ??= this.#connectWithLock();
    let transaction: Transaction<Mode> | undefined;
    try {
      transaction = (await connection).transaction(TABLES, mode, { durability: "strict" });
      const outcomes = Promise.all([work(transaction), transaction.done]);
      transaction.commit();
      return (await outcomes)[0];
    } catch (error) {
      if (error instanceof HoldfastError) throw error;
      // Its requests say only that they were aborted.
      const cause = transaction?.error ?? error as Error;
      if (cause.name === "ConstraintError") throw cause;
      if (cause.name === "QuotaExceededError") await reclaimSpace(connection);
      else this.#disconnect(connection);
      if (!mayRetry) throw this.#explain(cause);
      return await this.transact(mode, work, false);
    }
  }

  /** Transactions that have started still finish. */
  close(): void {
    this.isClosed = true;
    this.#disconnect(this.#connection);
  }

  /**
   * A page that went into the back/forward cache halfway through opening the database would block
   * every other page for as long as it was there. A browser does not keep a page whose lock is wanted.
   */
  async #connectWithLock(): Promise<IDBPDatabase<Schema>> {
    return await navigator.locks.request(lockName(this.name, "opening"), () => this.#connect());
  }

  async #connect(): Promise<IDBPDatabase<Schema>> {
    const closed = (): void => {
      this.#disconnect(this.#connection);
      this.#onClosed();
    };
    const database = await openDB<Schema>(this.name, FORMAT, {
      upgrade(database, _from, _to, transaction) {
        for (const table of TABLES) database.createObjectStore(table);
        // A failure here fails the opening as well.
        transaction.objectStore("about").put(crypto.randomUUID(), "id").catch(() => {});
        transaction.done.catch(() => {});
      },
      blocking() {
        database.close();
        closed();
      },
      terminated: closed,
    });
    try {
      const transaction = database.transaction("about");
      const asked = Promise.all([transaction.store.get("id"), transaction.done]);
      transaction.commit();
      this.#remember((await asked)[0]!);
      return database;
    } catch (error) {
      database.close();
      throw error;
    }
  }

  /** A browser that evicts a site's data leaves each tab's `sessionStorage`. */
  #remember(id: string): void {
    const last = recall([this.name]);
    // A deletion under an open store shows in its claims.
    if (!this.id) this.wasDeleted = !!last && last !== id;
    remember([this.name], this.id = id);
  }

  #disconnect(connection: Promise<IDBPDatabase<Schema>> | undefined): void {
    if (connection === this.#connection) this.#connection = undefined;
    connection?.then((database) => database.close(), () => {});
  }

  #explain(cause: Error): HoldfastError {
    const why = {
      QuotaExceededError: "this site has used up its storage quota (free some space)",
      VersionError: "it belongs to a later version of Holdfast, or to another program",
      NotFoundError: "it belongs to another program (give Holdfast a database of its own)",
    }[cause.name] ?? `${cause.name}: ${messageOf(cause)}`;
    return new HoldfastError(`cannot use the IndexedDB database "${this.name}": ${why}`, { cause });
  }
}

/**
 * Firefox counts its journal against the quota. After a refusal, a connection's next transaction may
 * only delete, and that empties the journal. Without it, no write would ever fit again.
 */
async function reclaimSpace(connection: Promise<IDBPDatabase<Schema>>): Promise<void> {
  await connection.then((database) => database.delete("owners", ["", ""])).catch(() => {});
}
