/** The file behind `sqliteStore`: its format, its lock, and what can go wrong with it. */
import { chmodSync, closeSync, openSync, type Stats, statSync, truncateSync } from "node:fs";
import type { DatabaseSync } from "node:sqlite";
import { HoldfastError, messageOf } from "../../errors.ts";
import { SQLITE_BUSY_MS } from "../../server_limits.ts";
import type { RecordsByKey } from "../store.ts";

/** "Hold" in ASCII. */
const APPLICATION_ID = 0x486f6c64;
const FORMAT_VERSION = 1;
const FILE_PAGE_BYTES = 4096;
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

// A key whose name is null is being erased. `records` and `entries` keep their row IDs because a
// table without them loads whole blobs to compare keys.
const SCHEMA = `
  PRAGMA page_size = ${FILE_PAGE_BYTES};
  PRAGMA auto_vacuum = INCREMENTAL;
  BEGIN IMMEDIATE;
  CREATE TABLE IF NOT EXISTS keys (id INTEGER PRIMARY KEY, name TEXT UNIQUE) STRICT;
  CREATE TABLE IF NOT EXISTS records (
    key INTEGER NOT NULL, name TEXT NOT NULL, bytes BLOB NOT NULL, UNIQUE (key, name)
  ) STRICT;
  CREATE TABLE IF NOT EXISTS entries (
    key INTEGER NOT NULL, log TEXT NOT NULL, offset INTEGER NOT NULL, bytes BLOB NOT NULL,
    UNIQUE (key, log, offset)
  ) STRICT;
  PRAGMA application_id = ${APPLICATION_ID};
  PRAGMA user_version = ${FORMAT_VERSION};
  COMMIT;
`;

// By SQLite's own wording, because only some of Deno's errors carry the result code.
const BUSY = "database is locked";
const CAUSES = Object.entries({
  [BUSY]: "another process has it open (give each process a file of its own)",
  "attempt to write a readonly database": "the file or its folder is read-only",
  "disk I/O error": "the disk failed, or a quota or file size limit was reached",
  "database disk image is malformed": "the file is corrupt",
  "malformed database schema": "the file is corrupt",
  "database or disk is full": "the disk is full",
  "unable to open database file": "check the permissions of the file and of its folder",
  "file is not a database": "it is not a Holdfast store, or its header is corrupt",
});

/** Makes the file if there is none. Returns what identifies it under any of its names. */
export function ensureFile(path: string): string {
  try {
    // SQLite gives the write-ahead log the mode of this file.
    closeSync(openSync(path, "wx", 0o600));
  } catch (error) {
    const { code } = error as { code?: string };
    if (code === "ENOENT") throw new Error("its folder does not exist");
    if (code !== "EEXIST") throw error;
  }
  const { dev, ino } = statFile(path);
  return `${dev}:${ino}`;
}

/** Opens the file for writing, unless another process has it open. */
export function openFile(path: string): DatabaseSync {
  const hasBytes = statFile(path).size > 0;
  let database = newDatabase(path);
  try {
    // A store is opened only once: closing it could delete the log of a process that has lost its lock.
    if (hasBytes && checkFormat(database) === "empty") {
      resetIfEmpty(database, path);
      database.close();
      database = newDatabase(path);
    }
    if (checkFormat(database) === "empty") {
      chmodSync(path, 0o600);
      database.exec(SCHEMA);
    }
    // In WAL mode a connection holds a shared lock for as long as it is open. So one moment with the
    // exclusive lock proves that there is no other, and afterwards the shared lock denies that proof
    // to the next process while letting readers in. The first read has to come before the change of
    // mode, or SQLite would never leave it.
    database.exec(`
      PRAGMA journal_mode = WAL;
      SELECT 1 FROM keys LIMIT 1;
      PRAGMA locking_mode = EXCLUSIVE;
      BEGIN IMMEDIATE;
      PRAGMA locking_mode = NORMAL;
      COMMIT;
    `);
    return database;
  } catch (error) {
    if (database.isOpen) database.close();
    throw error;
  }
}

/** For a process that has had the file, and so need not wait for its readers to leave. */
export function reopenFile(path: string): DatabaseSync {
  statFile(path);
  const database = newDatabase(path);
  try {
    database.exec(`PRAGMA busy_timeout = ${SQLITE_BUSY_MS}`);
    database.exec("PRAGMA journal_mode = WAL; SELECT 1 FROM keys LIMIT 1; PRAGMA busy_timeout = 0");
    return database;
  } catch (error) {
    database.close();
    throw error;
  }
}

/** Leaves one self-contained file, which a reader can open without making a log beside it. */
export function closeFile(database: DatabaseSync): void {
  try {
    database.exec("PRAGMA journal_mode = DELETE");
  } catch {
    // A reader has the file, or the disk is full. The log stays, and the next opening applies it.
  }
  database.close();
}

/** Every key's records. It changes nothing, and works while another process uses the store. */
export function readRecords(path: string): RecordsByKey {
  const keys: RecordsByKey = new Map();
  let database: DatabaseSync | undefined;
  try {
    statFile(path);
    database = newDatabase(path, { readOnly: true });
    database.exec(`PRAGMA busy_timeout = ${SQLITE_BUSY_MS}`);
    if (checkFormat(database) === "empty") return keys;
    const rows = database.prepare(
      `SELECT CAST(keys.name AS BLOB) AS key, CAST(records.name AS BLOB) AS name, bytes
       FROM keys JOIN records ON records.key = id ORDER BY keys.name`,
    ).all() as Record<"key" | "name" | "bytes", Uint8Array>[];
    for (const { key, name, bytes } of rows) {
      keys.set(nameOf(key), (keys.get(nameOf(key)) ?? new Map()).set(nameOf(name), bytes));
    }
    return keys;
  } catch (error) {
    throw fileError("read", path, error);
  } finally {
    database?.close();
  }
}

export function isBusy(error: unknown): boolean {
  return messageOf(error).startsWith(BUSY);
}

/** Puts a failure in the user's terms. */
export function fileError(
  action: "open" | "read" | "write to",
  path: string,
  cause: unknown,
): HoldfastError {
  const message = messageOf(cause);
  const why = action === "write to" && isBusy(cause)
    ? "another process is holding its write lock (end that program's transaction or checkpoint)"
    : CAUSES.find(([start]) => message.startsWith(start))?.[1] ?? message;
  return new HoldfastError(`cannot ${action} the store ${path}: ${why}`, { cause });
}

/** Names are selected as blobs, because Deno cuts text short at a NUL. */
export function nameOf(blob: unknown): string {
  return decoder.decode(blob as Uint8Array);
}

/**
 * A tool that has touched an empty file has fixed its page size, text encoding and vacuum mode.
 * `VACUUM` cannot change them all, and Deno allows it only to a program that has every permission.
 */
function resetIfEmpty(database: DatabaseSync, path: string): void {
  database.exec("PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE");
  // Another process may have made it a store before the lock was taken.
  if (checkFormat(database) === "empty") truncateSync(path);
}

function statFile(path: string): Stats {
  const info = statSync(path, { throwIfNoEntry: false });
  if (!info) throw new Error("there is no such file");
  if (!info.isFile()) throw new Error(`it is ${info.isDirectory() ? "a folder" : "not a file"}`);
  return info;
}

function checkFormat(database: DatabaseSync): "empty" | "current" {
  const { id, version, tables } = database.prepare(
    `SELECT application_id AS id, user_version AS version,
       (SELECT count(*) FROM sqlite_schema) AS tables
     FROM pragma_application_id, pragma_user_version`,
  ).get() as { id: number; version: number; tables: number };
  if (id === 0 && version === 0 && tables === 0) return "empty";
  if (id !== APPLICATION_ID) {
    throw new Error("it is not a Holdfast store, but another program's SQLite database");
  }
  if (version !== FORMAT_VERSION) {
    throw new Error(
      `its format is version ${version}, and this release reads version ${FORMAT_VERSION} ` +
        "(upgrade Holdfast)",
    );
  }
  return "current";
}

/** With an import, a runtime that lacks the module would fail before it could be told why. */
function newDatabase(path: string, options = {}): DatabaseSync {
  return new (process.getBuiltinModule("node:sqlite").DatabaseSync)(path, options);
}
