/**
 * Keeps sessions in a SQLite file, so that they survive a crash or a restart.
 *
 * @module
 */
import { resolve } from "node:path";
import { inspect } from "node:util";
import { checkConfiguration } from "../endpoint/api/option_names.ts";
import { files } from "../endpoint/runtime.ts";
import { type InspectOptions, type StoredSession, summarize } from "../durability/summary.ts";
import { withSessions } from "../durability/with_sessions.ts";
import { checkRuntime } from "../versions.ts";
import { LocalStore } from "./local_store.ts";
import { Database } from "./sqlite/database.ts";
import { fileError, readRecords } from "./sqlite/file.ts";
import type { Store } from "./store.ts";

export type { InspectOptions, StoredSession };

/** Options of {@linkcode sqliteStore}. */
export interface SqliteStoreOptions {
  /**
   * Whether each commit waits for the disk. Default: `true`. With `false` a killed process still
   * loses nothing, but a power cut or a kernel crash can undo the latest commits.
   */
  survivePowerLoss?: boolean;
}

/**
 * A store in the file at `path`, for the `store` option of `connect` or `serve`. The file is made on
 * first use, and one process at a time can use it. It needs read and write permission for that path.
 */
export function sqliteStore(path: string, options: SqliteStoreOptions = {}): Store {
  checkRuntime({ deno: "2.6.8" }, "sqliteStore");
  checkConfiguration("sqliteStore", options, ["survivePowerLoss"]);
  const { survivePowerLoss = true } = options;
  if (typeof path !== "string" || path === "" || path === ":memory:") {
    throw new TypeError(`sqliteStore needs the path of a file, not ${inspect(path)}`);
  }
  if (typeof survivePowerLoss !== "boolean") {
    throw new TypeError(`survivePowerLoss must be true or false, not ${inspect(survivePowerLoss)}`);
  }
  const file = resolve(path);
  return {
    open: async () =>
      withSessions(new LocalStore(await Database.acquire(file, survivePowerLoss, files!))),
  };
}

/** The sessions in a file, oldest first. It changes nothing, and works while the file is in use. */
export function inspectStore(path: string, options: InspectOptions = {}): StoredSession[] {
  checkRuntime({ deno: "2.6.8" }, "inspectStore");
  checkConfiguration("inspectStore", options, ["identities"]);
  const keys = readRecords(resolve(path));
  try {
    return summarize(keys, options);
  } catch (error) {
    throw fileError("read", resolve(path), error);
  }
}
