/** One opening of an IndexedDB store, which sees only the keys of one user. */
import {
  type Claim,
  type ClaimOptions,
  type OpenStore,
  type RecordsByKey,
  storeClosedError,
} from "../store.ts";
import { IndexedDbClaim, lockOfKey } from "./claim.ts";
import { Database, under } from "./database.ts";
import { heldLocks } from "./locks.ts";
import { BrowserTabs, type TabSession } from "./tabs.ts";

export class OpenIndexedDb implements OpenStore {
  readonly adoptEveryMs = Infinity;
  readonly tabs: BrowserTabs;
  readonly #database: Database;
  readonly #user: string;
  readonly #claims = new Set<IndexedDbClaim>();

  /** `sessionsIn` describes the sessions that some keys hold, oldest first. */
  constructor(name: string, user: string, sessionsIn: (keys: RecordsByKey) => TabSession[]) {
    this.#database = new Database(name, () => this.#claims.forEach((claim) => claim.check()));
    this.#user = user;
    this.tabs = new BrowserTabs(this.#database, user, async () => sessionsIn(await this.#keys()));
  }

  async unowned(prefix: string): Promise<string[]> {
    const [keys, held] = await Promise.all([this.#keys(), heldLocks()]);
    return [...keys.keys()].filter((key) =>
      key.startsWith(prefix) && !held.has(lockOfKey(this.#database, this.#user, key))
    );
  }

  peek(key: string, record: string): Promise<Uint8Array | undefined> {
    return this.#database.transact(
      "readonly",
      (transaction) => transaction.objectStore("records").get([this.#user, key, record]),
    );
  }

  async claim(key: string, { takeOver, onEnded }: ClaimOptions): Promise<Claim | undefined> {
    const forget = (): void => void this.#claims.delete(claim);
    const claim = new IndexedDbClaim(this.#database, [this.#user, key], onEnded, forget);
    try {
      if (!await claim.take(takeOver)) return;
      if (this.#database.isClosed) throw storeClosedError();
    } catch (error) {
      await claim.release();
      throw error;
    }
    this.#claims.add(claim);
    return claim;
  }

  async close(): Promise<void> {
    this.#database.close();
    await Promise.all([...this.#claims].map((claim) => claim.release()));
    await this.tabs.release();
  }

  async #keys(): Promise<RecordsByKey> {
    const [names, values] = await this.#database.transact("readonly", (transaction) => {
      const records = transaction.objectStore("records");
      return Promise.all([
        records.getAllKeys(under(this.#user)),
        records.getAll(under(this.#user)),
      ]);
    });
    const keys: RecordsByKey = new Map();
    names.forEach(([, key, name], index) => {
      keys.set(key, (keys.get(key) ?? new Map()).set(name, values[index]));
    });
    return keys;
  }
}
