/** One opening of a database that a process has to itself, SQLite or memory, and its claims. */
// deno-lint-ignore-file require-await -- `async` turns what the database throws into a rejection.
import type { FeedLogs, MailLogs } from "./logs/types.ts";
import {
  type Change,
  type Claim,
  ClaimEndedError,
  type ClaimOptions,
  type OpenStore,
  storeClosedError,
} from "./store.ts";

export interface KeyTables {
  /** Those that have records. */
  keys(prefix: string): string[];
  record(key: string, name: string): Uint8Array | undefined;
  records(key: string): Map<string, Uint8Array>;
  entries(key: string, log: string, from: number, maxBytes: number): Uint8Array[];
  apply(key: string, change: Change): void;
  erase(key: string): void;
}

/** What the openings of one database share. */
export interface LocalDatabase {
  /** How to fence off the owner of each claimed key. */
  readonly owners: Map<string, () => void>;
  /** For each key whose last owner left while it was committing, when that commit has settled. */
  readonly leftBehind: Map<string, Promise<void>>;
  readonly feeds: FeedLogs;
  readonly mailboxes: MailLogs;
  read<T>(query: (tables: KeyTables) => T): T;
  write(work: (tables: KeyTables) => void): Promise<void>;
  /** Commits the waiting writes now, if it can. */
  flush(): void;
  /** One opening has closed. */
  release(): void;
}

export class LocalStore implements OpenStore {
  readonly adoptEveryMs = Infinity;
  readonly feeds: FeedLogs;
  readonly mailboxes: MailLogs;
  readonly #claims = new Set<Claim>();
  #database: LocalDatabase | undefined;

  constructor(database: LocalDatabase) {
    this.#database = database;
    this.feeds = database.feeds;
    this.mailboxes = database.mailboxes;
  }

  async unowned(prefix: string): Promise<string[]> {
    const database = this.#use();
    return database.read((tables) => tables.keys(prefix)).filter((key) =>
      !database.owners.has(key)
    );
  }

  async peek(key: string, record: string): Promise<Uint8Array | undefined> {
    return this.#use().read((tables) => tables.record(key, record));
  }

  async claim(key: string, options: ClaimOptions): Promise<Claim | undefined> {
    const database = this.#use();
    const fenceOff = database.owners.get(key);
    if (fenceOff && !options.takeOver) return undefined;
    fenceOff?.();
    if (database.leftBehind.has(key)) {
      // The next owner must find whatever the last one was still committing.
      await database.leftBehind.get(key);
      return this.claim(key, options);
    }

    let ended: ClaimEndedError | undefined;
    let lastWrite: Promise<void> | undefined;
    const end = (why: string): ClaimEndedError => {
      if (lastWrite) {
        const forget = (): void => void database.leftBehind.delete(key);
        database.leftBehind.set(key, lastWrite.then(forget, forget));
        database.flush();
      }
      database.owners.delete(key);
      this.#claims.delete(claim);
      return ended = new ClaimEndedError("taken", `${key} ${why}`);
    };
    const write: LocalDatabase["write"] = async (work) => {
      if (ended) throw ended;
      const written = lastWrite = database.write(work);
      try {
        await written;
      } finally {
        if (lastWrite === written) lastWrite = undefined;
      }
    };
    const claim: Claim = {
      records: database.read((tables) => tables.records(key)),
      commit: (change) => write((tables) => tables.apply(key, change)),
      async read(log, from, maxBytes) {
        if (ended) throw ended;
        return database.read((tables) => tables.entries(key, log, from, maxBytes));
      },
      async release() {
        if (!ended) end("was released");
      },
      async erase() {
        try {
          await write((tables) => tables.erase(key));
        } finally {
          if (!ended) end("was erased");
        }
      },
    };
    this.#claims.add(claim);
    database.owners.set(key, () => {
      const error = end("has another owner now");
      queueMicrotask(() => options.onEnded(error));
    });
    return claim;
  }

  async close(): Promise<void> {
    for (const claim of this.#claims) claim.release();
    this.#database?.release();
    this.#database = undefined;
  }

  #use(): LocalDatabase {
    if (!this.#database) throw storeClosedError();
    return this.#database;
  }
}
