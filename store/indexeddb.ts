/**
 * Keeps a browser's sessions in IndexedDB, so that they survive a reload, a closed tab or a crash.
 *
 * @module
 */
import type { ClientStore } from "../client/connect.ts";
import { NamedClient } from "../durability/named_client.ts";
import { countCalls, summarize } from "../durability/summary.ts";
import { checkConfiguration } from "../endpoint/api/option_names.ts";
import { HoldfastError } from "../errors.ts";
import { OpenIndexedDb } from "./indexeddb/open_store.ts";
import type { TabSession } from "./indexeddb/tabs.ts";
import type { RecordsByKey, Store } from "./store.ts";

/** Options of {@linkcode indexedDbStore}. */
export interface IndexedDbStoreOptions {
  /** Who is signed in. Sessions and messages never pass from one user to another. */
  user: string;
}

/**
 * A store in the IndexedDB database of this name, for the `store` option of `connect` or
 * `createClient`. Give it a database of its own, and one for each server.
 */
export function indexedDbStore(database: string, options: IndexedDbStoreOptions): Store {
  checkConfiguration("indexedDbStore", options, ["user"]);
  const user = options?.user;
  checkText(database, "the name of a database");
  checkText(user, "{ user }, which says who is signed in,");
  if (!globalThis.indexedDB) {
    throw new HoldfastError("indexedDbStore needs IndexedDB, which only a browser has");
  }
  if (!navigator.locks) {
    throw new HoldfastError(
      "indexedDbStore needs Web Locks, which a browser gives only to pages from https:// or " +
        `localhost, and this one is from ${location.origin}`,
    );
  }
  return {
    open(): Promise<ClientStore> {
      const store = new OpenIndexedDb(database, user, leftIn);
      const holdName: ClientStore["holdName"] = (...args) => NamedClient.hold(store, ...args);
      return Promise.resolve(Object.assign(store, { holdName }));
    },
  };
}

/** A waiting call needs to be sent, as a message does, and a failed one to be seen. */
function leftIn(keys: RecordsByKey): TabSession[] {
  const calls = countCalls(keys).map(({ name, waiting, failed }) => (
    { name, state: "open", unacknowledged: waiting, unread: failed }
  ));
  return [...summarize(keys, {}), ...calls];
}

function checkText(value: unknown, what: string): void {
  if (typeof value === "string" && value !== "") return;
  const given = value === "" ? "empty text" : `a value of type ${typeof value}`;
  throw new TypeError(`indexedDbStore needs ${what} as text, not ${given}`);
}
