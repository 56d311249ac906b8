/// <reference lib="dom" />
/**
 * One owner's hold on a key. A Web Lock says that the key has a live owner. A token in the database,
 * which every transaction reads, shows when the browser has deleted the data.
 *
 * An owner may have yet to hear that its lock was stolen, and a write is committed before its page has
 * seen the token. So whoever steals a lock adds an entry for the last token, and each write starts by
 * adding and deleting the entry for its own, which fails if that is there.
 */
import { INDEXEDDB_READ_ENTRIES } from "../../server_limits.ts";
import { type Change, type Claim, ClaimEndedError, type ClaimOptions } from "../store.ts";
import { type Database, type Transaction, under } from "./database.ts";
import { lockName, type Release, takeLock } from "./locks.ts";

export class IndexedDbClaim implements Claim {
  readonly records: Map<string, Uint8Array> = new Map();
  readonly #database: Database;
  readonly #key: [user: string, key: string];
  readonly #onEnded: ClaimOptions["onEnded"];
  readonly #onReleased: () => void;
  readonly #token = crypto.randomUUID();
  #releaseLock: Release | undefined;
  #databaseId = "";
  #ended: ClaimEndedError | undefined;

  constructor(
    database: Database,
    key: [user: string, key: string],
    onEnded: ClaimOptions["onEnded"],
    onReleased: () => void,
  ) {
    this.#database = database;
    this.#key = key;
    this.#onEnded = onEnded;
    this.#onReleased = onReleased;
  }

  /** Resolves to whether it has the key. */
  async take(takeOver: boolean): Promise<boolean> {
    const key = this.#key;
    const lock = (options: LockOptions) =>
      takeLock(lockOfKey(this.#database, ...key), options, () => this.#lose(this.#taken()));
    this.#releaseLock = await lock({ ifAvailable: true });
    let ousted: string | undefined;
    if (!this.#releaseLock) {
      if (!takeOver) return false;
      this.#releaseLock = await lock({ steal: true });
      ousted = await this.#database.transact("readonly", (t) => t.objectStore("owners").get(key));
    }
    const [names, values] = await this.#database.transact("readwrite", (transaction) => {
      if (this.#ended) throw this.#ended;
      this.#databaseId = this.#database.id;
      const owners = transaction.objectStore("owners");
      const records = transaction.objectStore("records");
      return Promise.all([
        records.getAllKeys(under(...key)),
        records.getAll(under(...key)),
        owners.put(this.#token, key),
        ousted && owners.put("", [...key, ousted]),
      ]);
    });
    names.forEach(([, , name], index) => this.records.set(name, values[index]));
    return true;
  }

  async commit({ records, append, remove }: Change): Promise<void> {
    const key = this.#key;
    const bad = append.find(({ offset }) => !Number.isSafeInteger(offset));
    if (bad) throw new RangeError(`an offset is ${bad.offset}; it must be a safe integer`);
    await this.#asOwner("readwrite", (transaction) => {
      const recordTable = transaction.objectStore("records");
      const entries = transaction.objectStore("entries");
      // IndexedDB would store the whole buffer behind a view.
      return Promise.all([
        ...records.map(([name, bytes]) =>
          bytes
            ? recordTable.put(bytes.slice(), [...key, name])
            : recordTable.delete([...key, name])
        ),
        ...append.map(({ log, offset, bytes }) =>
          entries.put(bytes.slice(), [...key, log, offset])
        ),
        ...remove.filter(({ from, to }) => from < to).map(({ log, from, to }) =>
          entries.delete(IDBKeyRange.bound([...key, log, from], [...key, log, to], false, true))
        ),
      ]);
    });
  }

  async read(log: string, from: number, maxBytes: number): Promise<Uint8Array[]> {
    const page = [];
    for (let bytes = 0;;) {
      const range = IDBKeyRange.bound([...this.#key, log, from], [...this.#key, log, Infinity]);
      const [keys, values] = await this.#asOwner("readonly", (transaction) => {
        const entries = transaction.objectStore("entries");
        return Promise.all([
          entries.getAllKeys(range, INDEXEDDB_READ_ENTRIES),
          entries.getAll(range, INDEXEDDB_READ_ENTRIES),
        ]);
      });
      for (const value of values) {
        page.push(value);
        if ((bytes += value.length) >= maxBytes) return page;
      }
      if (keys.length < INDEXEDDB_READ_ENTRIES) return page;
      from = keys.at(-1)![3] + 1;
    }
  }

  async release(): Promise<void> {
    this.#ended ??= new ClaimEndedError("taken", `${this.#key[1]} was released`);
    this.#onReleased();
    await this.#releaseLock?.();
  }

  async erase(): Promise<void> {
    await this.#asOwner("readwrite", this.#deleteAll).finally(() => this.release());
  }

  /** Ends the claim if its data has gone. Any other failure shows at its next use. */
  check(): void {
    this.#asOwner("readonly", () => Promise.resolve()).catch(() => {});
  }

  async #asOwner<Mode extends IDBTransactionMode, T>(
    mode: Mode,
    work: (transaction: Transaction<Mode>) => Promise<T>,
  ): Promise<T> {
    if (this.#ended) throw this.#ended;
    const [token, result] = await this.#database.transact(mode, (transaction) => {
      if (this.#databaseId !== this.#database.id) this.#lose(deletionError(this.#database));
      if (this.#ended) throw this.#ended;
      const owners = transaction.objectStore("owners");
      const fence: [string, string, string] = [...this.#key, this.#token];
      const checks = mode === "readwrite" ? [owners.add!("", fence), owners.delete!(fence)] : [];
      return Promise.all([owners.get(this.#key), work(transaction), ...checks]);
    }).catch((error) => {
      if (error.name === "ConstraintError") this.#lose(this.#taken());
      throw this.#ended ?? error;
    });
    if (token === this.#token) return result;
    // The tables were emptied under it, and what it has just written is not a whole session.
    if (!token && mode === "readwrite") await this.#database.transact("readwrite", this.#deleteAll);
    this.#lose(token ? this.#taken() : deletionError(this.#database));
    throw this.#ended;
  }

  readonly #deleteAll = (transaction: Transaction<"readwrite">): Promise<unknown> =>
    Promise.all([
      transaction.objectStore("records").delete(under(...this.#key)),
      transaction.objectStore("entries").delete(under(...this.#key)),
      transaction.objectStore("owners").delete(this.#key),
    ]);

  #taken(): ClaimEndedError {
    return new ClaimEndedError("taken", `${this.#key[1]} has another owner now`);
  }

  #lose(error: ClaimEndedError): void {
    if (this.#ended) return;
    this.#ended = error;
    this.release();
    queueMicrotask(() => this.#onEnded(error));
  }
}

export function lockOfKey({ name }: Database, user: string, key: string): string {
  return lockName(name, user, "key", key);
}

export function deletionError({ name }: Database): ClaimEndedError {
  return new ClaimEndedError(
    "data-lost",
    `the IndexedDB database "${name}" was deleted with the messages in it, by the browser or by ` +
      "the user (navigator.storage.persist() asks the browser to keep it)",
  );
}
