/** Where a server with no store keeps its feeds and mailboxes. */
// deno-lint-ignore-file require-await -- `async` turns a throw into a rejection.
import { MEMORY_BLOCK_ENTRIES, MEMORY_ITEM_BYTES } from "../../server_limits.ts";
import type { Change } from "../store.ts";
import type { LocalTables, TablesAccess } from "./tables.ts";

interface Entry {
  offset: number;
  bytes: Uint8Array;
}

interface Key {
  bytes: number;
  records: Map<string, Uint8Array>;
  /** A log is in sorted blocks, none of them empty, so that a change moves few entries. */
  logs: Map<string, Entry[][]>;
}

export class MemoryTables implements LocalTables, TablesAccess {
  /** About how much memory it takes. */
  bytes = 0;
  readonly date: () => number;
  readonly #keys = new Map<string, Key>();

  constructor(date: () => number) {
    this.date = date;
  }

  read<T>(query: (tables: LocalTables) => T): T {
    return query(this);
  }

  async write<T>(work: (tables: LocalTables) => T): Promise<T> {
    return work(this);
  }

  record(key: string, name: string): Uint8Array | undefined {
    return this.#keys.get(key)?.records.get(name);
  }

  records(key: string): ReadonlyMap<string, Uint8Array> {
    return this.#keys.get(key)?.records ?? new Map();
  }

  first(key: string, log: string, from: number): Uint8Array | undefined {
    const blocks = this.#keys.get(key)?.logs.get(log) ?? [];
    const [block, at] = locate(blocks, from);
    return blocks[block]?.[at].bytes;
  }

  /** The entries at or after an offset. */
  *from(key: string, log: string, from: number): Generator<Uint8Array> {
    const blocks = this.#keys.get(key)?.logs.get(log) ?? [];
    for (let [block, at] = locate(blocks, from); block < blocks.length; block++, at = 0) {
      for (; at < blocks[block].length; at++) yield blocks[block][at].bytes;
    }
  }

  get keys(): Iterable<string> {
    return this.#keys.keys();
  }

  bytesOf(key: string): number {
    return this.#keys.get(key)?.bytes ?? 0;
  }

  apply(name: string, { records, append, remove }: Change): void {
    const before = this.bytes;
    let key = this.#keys.get(name);
    if (!key) {
      this.#keys.set(name, key = { bytes: 0, records: new Map(), logs: new Map() });
      this.bytes += keyCost(name);
    }
    for (const [record, bytes] of records) {
      this.bytes += cost(bytes) - cost(key.records.get(record));
      if (bytes) key.records.set(record, bytes);
      else key.records.delete(record);
    }
    for (const { log, offset, bytes } of append) {
      if (!key.logs.has(log)) key.logs.set(log, []);
      insert(key.logs.get(log)!, { offset, bytes });
      this.bytes += cost(bytes);
    }
    for (const { log, from, to } of remove) this.#remove(key.logs.get(log) ?? [], from, to);
    key.bytes += this.bytes - before;
  }

  erase(name: string): void {
    this.bytes -= this.bytesOf(name);
    this.#keys.delete(name);
  }

  #remove(blocks: Entry[][], from: number, to: number): void {
    for (let [block, at] = locate(blocks, from); blocks[block]?.[at].offset < to; at = 0) {
      const entries = blocks[block];
      const end = search(entries, ({ offset }) => offset >= to);
      for (const { bytes } of entries.splice(at, end - at)) this.bytes -= cost(bytes);
      if (entries.length === 0) blocks.splice(block, 1);
      else block++;
    }
  }
}

function cost(bytes: Uint8Array | undefined): number {
  return bytes ? bytes.length + MEMORY_ITEM_BYTES : 0;
}

function keyCost(name: string): number {
  return name.length + 2 * MEMORY_ITEM_BYTES;
}

function insert(blocks: Entry[][], entry: Entry): void {
  if (blocks.length === 0) return void blocks.push([entry]);
  let [block, at] = locate(blocks, entry.offset);
  if (block === blocks.length) at = blocks[--block].length;
  const entries = blocks[block];
  entries.splice(at, 0, entry);
  if (entries.length < MEMORY_BLOCK_ENTRIES) return;
  blocks.splice(block + 1, 0, entries.splice(MEMORY_BLOCK_ENTRIES / 2));
}

/** The place of the first entry at or after an offset. */
function locate(blocks: Entry[][], from: number): [block: number, at: number] {
  const block = search(blocks, (entries) => entries.at(-1)!.offset >= from);
  return [block, search(blocks[block] ?? [], ({ offset }) => offset >= from)];
}

/** The index of the first item that passes a test, which every later one passes too. */
export function search<T>(items: T[], passes: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (passes(items[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}
