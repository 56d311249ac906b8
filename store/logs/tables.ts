/** What the rules of feeds, mailboxes and groups need of a database, inside one transaction. */
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import type { Change } from "../store.ts";

/** Records and ordered logs under keys, as in a `Store`, but with no owner and no waiting. */
export interface LocalTables {
  record(key: string, name: string): Uint8Array | undefined;
  records(key: string): ReadonlyMap<string, Uint8Array>;
  /** The first entry at or after an offset. */
  first(key: string, log: string, from: number): Uint8Array | undefined;
  /** An entry may go anywhere in its log. */
  apply(key: string, change: Change): void;
  erase(key: string): void;
}

export interface TablesAccess {
  read<T>(query: (tables: LocalTables) => T): T;
  /** One transaction. `work` may run again if that fails. */
  write<T>(work: (tables: LocalTables) => T): Promise<T>;
  /** In milliseconds since 1970. */
  date(): number;
}

export function getRecord<T>(tables: LocalTables, key: string, name: string): T | undefined {
  const bytes = tables.record(key, name);
  return bytes && decode(bytes) as T;
}

/** `undefined` deletes it. */
export function setRecord(tables: LocalTables, key: string, name: string, value: unknown): void {
  const bytes = value === undefined ? undefined : encode(value);
  tables.apply(key, { records: [[name, bytes]], append: [], remove: [] });
}

/** One of their logs, whose entries are arrays that start with their own offset. */
export class Rows<Row extends [offset: number, ...rest: unknown[]]> {
  readonly #tables: LocalTables;
  readonly #key: string;
  readonly #log: string;

  constructor(tables: LocalTables, key: string, log: string) {
    this.#tables = tables;
    this.#key = key;
    this.#log = log;
  }

  first(offset: number = 0): Row | undefined {
    const bytes = this.#tables.first(this.#key, this.#log, offset);
    return bytes && decode(bytes) as Row;
  }

  get(offset: number): Row | undefined {
    const row = this.first(offset);
    return row?.[0] === offset ? row : undefined;
  }

  add(row: Row): void {
    const append = [{ log: this.#log, offset: row[0], bytes: encode(row) }];
    this.#tables.apply(this.#key, { records: [], append, remove: [] });
  }

  remove(from: number, to: number = from + 1): void {
    const remove = [{ log: this.#log, from, to }];
    this.#tables.apply(this.#key, { records: [], append: [], remove });
  }
}
