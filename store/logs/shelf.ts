/** What feeds and mailboxes need of a database that one process has to itself. */
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import type { Change } from "../store.ts";

/** Records and ordered logs under keys, as in a `Store`, but with no owner and no waiting. */
export interface Shelf {
  record(key: string, name: string): Uint8Array | undefined;
  records(key: string): ReadonlyMap<string, Uint8Array>;
  /** From offset `from` on, stopping once they have reached `maxBytes`. */
  entries(key: string, log: string, from: number, maxBytes: number): Uint8Array[];
  /** An entry may go anywhere in its log. */
  apply(key: string, change: Change): void;
  erase(key: string): void;
}

export interface ShelfAccess {
  read<T>(query: (shelf: Shelf) => T): Promise<T>;
  /** One transaction. `work` may run again if that fails. */
  write<T>(work: (shelf: Shelf) => T): Promise<T>;
  /** In milliseconds since 1970. */
  date(): number;
}

export function getRecord<T>(shelf: Shelf, key: string, name: string): T | undefined {
  const bytes = shelf.record(key, name);
  return bytes && decode(bytes) as T;
}

/** `undefined` deletes it. */
export function setRecord(shelf: Shelf, key: string, name: string, value: unknown): void {
  const bytes = value === undefined ? undefined : encode(value);
  shelf.apply(key, { records: [[name, bytes]], append: [], remove: [] });
}

/** One of a shelf's logs, whose entries are arrays that start with their own offset. */
export class Rows<Row extends [offset: number, ...rest: unknown[]]> {
  readonly #shelf: Shelf;
  readonly #key: string;
  readonly #log: string;

  constructor(shelf: Shelf, key: string, log: string) {
    this.#shelf = shelf;
    this.#key = key;
    this.#log = log;
  }

  from(offset: number, maxBytes: number): Row[] {
    return this.#shelf.entries(this.#key, this.#log, offset, maxBytes).map(decode) as Row[];
  }

  first(offset: number = 0): Row | undefined {
    return this.from(offset, 1)[0];
  }

  get(offset: number): Row | undefined {
    const row = this.first(offset);
    return row?.[0] === offset ? row : undefined;
  }

  add(row: Row): void {
    const append = [{ log: this.#log, offset: row[0], bytes: encode(row) }];
    this.#shelf.apply(this.#key, { records: [], append, remove: [] });
  }

  remove(from: number, to: number = from + 1): void {
    this.#shelf.apply(this.#key, {
      records: [],
      append: [],
      remove: [{ log: this.#log, from, to }],
    });
  }
}
