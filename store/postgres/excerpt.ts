/**
 * Lets the rules of a log, which never wait, run on rows that are in Postgres.
 *
 * They run on an excerpt: the rows that have been loaded so far. When they ask for one that has not,
 * they get nothing and the excerpt notes it. The run is then thrown away, and made again on an excerpt
 * that has those rows too. A run that missed nothing has seen what it would have with all of them.
 *
 * Each feed, mailbox or group has tables to itself, its agenda included, so one lock covers it.
 */
import { POSTGRES_PAGE } from "../../server_limits.ts";
import { search } from "../logs/memory_tables.ts";
import type { LocalTables } from "../logs/tables.ts";
import type { Change } from "../store.ts";

/** A head and a few members. The rest of a log's records are loaded by name. */
const FIRST_RECORDS = 8;
const MAX_PAGE_GROWTH = 256;

interface Entry {
  offset: number;
  bytes: Uint8Array;
  isNew?: boolean;
}

/** What is to be loaded of one log. It grows with each run that misses something. */
export class Wanted {
  readonly name: string;
  /** `null` is all of them. */
  recordLimit: number | null = FIRST_RECORDS;
  readonly records: Set<string> = new Set();
  readonly pages: { log: string; from: number; rows: number; bytes: number }[] = [];
  readonly #pageBytes: number;

  constructor(name: string, pageBytes: number) {
    this.name = name;
    this.#pageBytes = pageBytes;
  }

  addPage(log: string, from: number): void {
    const earlier = this.pages.filter((page) => page.log === log).length;
    const growth = Math.min(4 ** earlier, MAX_PAGE_GROWTH);
    this.pages.push({
      log,
      from,
      rows: growth * POSTGRES_PAGE.rows,
      bytes: growth * this.#pageBytes,
    });
  }
}

/** The rows of a log that were loaded, as of one moment. */
export interface Loaded {
  micros: number;
  stamp: string;
  /** A record that is known to be absent is there as `undefined`. */
  records: Map<string, Uint8Array | undefined>;
  hasAllRecords: boolean;
  /** Each has all of a log's entries from `from` up to but not including `to`. */
  pages: { log: string; from: number; to: number; entries: Entry[] }[];
  /** The oldest values that the SQL functions have added, and the ID of the newest. */
  pending: { id: number; micros: number; stamp: string; json: string }[];
  lastPending: number | null;
}

/** The entries of one of its logs in order, and the ranges of offsets in which none is missing. */
interface Known {
  entries: Entry[];
  ranges: [from: number, to: number][];
}

export class Excerpt implements LocalTables {
  hasMissed = false;
  /** Whether all of its old rows go. */
  isWiped = false;
  readonly loaded: Loaded;
  readonly #wanted: Wanted;
  readonly #changed = new Map<string, Uint8Array | undefined>();
  readonly #logs = new Map<string, Known>();
  readonly #missedLogs = new Set<string>();
  #removed: Change["remove"] = [];

  constructor(loaded: Loaded, wanted: Wanted) {
    this.loaded = loaded;
    this.#wanted = wanted;
  }

  get isEmpty(): boolean {
    const hasNone = this.isWiped || (this.loaded.hasAllRecords && this.#all.size === 0);
    return hasNone && ![...this.#changed.values()].some(Boolean);
  }

  /** What it has done to the rows. Removals come before appends. */
  get change(): Change {
    const append = [...this.#logs].flatMap(([log, { entries }]) =>
      entries.filter(({ isNew }) => isNew).map(({ offset, bytes }) => ({ log, offset, bytes }))
    );
    return { records: [...this.#changed], append, remove: this.#removed };
  }

  record(key: string, name: string): Uint8Array | undefined {
    const { records, hasAllRecords } = this.loaded;
    const row = rowName(key, name);
    if (this.isWiped || this.#changed.has(row)) return this.#changed.get(row);
    if (hasAllRecords || records.has(row)) return records.get(row);
    this.hasMissed = true;
    this.#wanted.records.add(row);
  }

  records(key: string): ReadonlyMap<string, Uint8Array> {
    if (!this.isWiped && !this.loaded.hasAllRecords) {
      this.hasMissed = true;
      this.#wanted.recordLimit = null;
    }
    const prefix = rowName(key, "");
    const own = [...this.#all].filter(([row]) => row.startsWith(prefix));
    return new Map(own.map(([row, bytes]) => [row.slice(prefix.length), bytes]));
  }

  first(key: string, name: string, from: number): Uint8Array | undefined {
    const log = rowName(key, name);
    const { entries, ranges } = this.#log(log);
    const entry: Entry | undefined = entries[indexOf(entries, from)];
    const knownTo = reach(ranges, from);
    if (knownTo >= (entry?.offset ?? Infinity)) return entry?.bytes;
    // A run goes on to find what else it needs, but on wrong answers it could go round for ever.
    if (this.#missedLogs.has(log)) throw new Error("the run needs more rows");
    this.#wanted.addPage(log, knownTo);
    this.#missedLogs.add(log);
    this.hasMissed = true;
  }

  apply(key: string, { records, append, remove }: Change): void {
    for (const [name, bytes] of records) this.#changed.set(rowName(key, name), bytes);
    for (const { log, offset, bytes } of append) {
      const { entries } = this.#log(rowName(key, log));
      entries.splice(indexOf(entries, offset), 0, { offset, bytes, isNew: true });
    }
    for (const { log: name, from, to } of remove) {
      const log = rowName(key, name);
      const { entries, ranges } = this.#log(log);
      const first = indexOf(entries, from);
      const gone = entries.splice(first, indexOf(entries, to) - first);
      const isKnown = reach(ranges, from) >= to;
      if (!isKnown) ranges.push([from, to]);
      if (!isKnown || gone.some(({ isNew }) => !isNew)) this.#removed.push({ log, from, to });
    }
  }

  /** Its other keys are only about this one, so they go too. */
  erase(): void {
    this.isWiped = true;
    this.#changed.clear();
    this.#logs.clear();
    this.#removed = [];
  }

  get #all(): Map<string, Uint8Array> {
    const rows = new Map([...this.isWiped ? [] : this.loaded.records, ...this.#changed]);
    return new Map([...rows].filter((row): row is [string, Uint8Array] => row[1] !== undefined));
  }

  #log(log: string): Known {
    if (!this.#logs.has(log)) {
      const pages = this.loaded.pages.filter((page) => page.log === log);
      const byOffset = new Map(pages.flatMap(({ entries }) => entries.map((e) => [e.offset, e])));
      // A log that has no records has no entries either.
      const hasNone = this.isWiped || (this.loaded.hasAllRecords && this.loaded.records.size === 0);
      this.#logs.set(log, {
        entries: hasNone ? [] : [...byOffset.values()].sort((a, b) => a.offset - b.offset),
        ranges: hasNone ? [[0, Infinity]] : pages.map(({ from, to }) => [from, to]),
      });
    }
    return this.#logs.get(log)!;
  }
}

/** The holder stands for the name in a key, so only the key's kind is stored. */
function rowName(key: string, name: string): string {
  return `${key.split("/", 1)[0]}/${name}`;
}

function indexOf(entries: Entry[], from: number): number {
  return search(entries, ({ offset }) => offset >= from);
}

/** How far from an offset the ranges go with no gap. */
function reach(ranges: Known["ranges"], offset: number): number {
  for (let range; (range = ranges.find(([from, to]) => from <= offset && offset < to));) {
    offset = range[1];
  }
  return offset;
}
