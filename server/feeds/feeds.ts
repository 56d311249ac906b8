import { inspect, inspectedItems } from "../../codec/inspect.ts";
import { Packer } from "../../codec/packer.ts";
import { checkName, checkNumber, checkTtl, isPlainObject } from "../../endpoint/api/checks.ts";
import type { Feed, FeedOptions, FeedReport } from "../../endpoint/api/feed_types.ts";
import { checkConfiguration, checkOptions } from "../../endpoint/api/option_names.ts";
import { isDeliberate } from "../../endpoint/calls/failures.ts";
import { reported, reportedPromise } from "../../endpoint/unawaited.ts";
import { count, FeedError, shutDownError } from "../../errors.ts";
import { MAX_DEPTH } from "../../limits.ts";
import {
  FEED_DEFAULTS,
  FEED_DELETION_BYTES,
  FEED_ITEM_BYTES,
  FEED_SIGNAL_BYTES,
} from "../../server_limits.ts";
import type { Clock, Random } from "../../session/clock.ts";
import { FEED_PREFIX } from "../../store/logs/feed_rules.ts";
import { LocalFeeds } from "../../store/logs/local_feeds.ts";
import { MemoryTables } from "../../store/logs/memory_tables.ts";
import { keptFree } from "../../store/logs/room.ts";
import type { FeedLogs, FeedRule } from "../../store/logs/types.ts";
import type { Directory } from "../directory.ts";
import { Batcher } from "../upkeep/batcher.ts";
import { Sweeper } from "../upkeep/sweeper.ts";
import { lastCursorOf, textOf } from "./cursor.ts";
import { EndWatch } from "./end_watch.ts";
import { encodeFeedEnding } from "./ending.ts";
import { ReadQueue } from "./read_queue.ts";
import { FeedReader } from "./reader.ts";
import { canBatch, type PendingWrite, writeBatch, type Writer } from "./pending_writes.ts";
import { Tail } from "./tail.ts";

type TransactionOption = Parameters<Feed["end"]>[1];
type AppendOptions = Parameters<Feed["append"]>[1];

/** A server's feeds. One that nobody is reading or writing costs only what its store keeps. */
export class Feeds {
  logs: FeedLogs;
  readonly clock: Clock;
  readonly tails: Map<string, Tail> = new Map();
  readonly reads: ReadQueue = new ReadQueue();
  cachedBytes = 0;
  readonly #directory: Directory;
  readonly #limit: number;
  readonly #tables: MemoryTables;
  readonly #batcher: Batcher<PendingWrite, string>;
  readonly #sweeper: Sweeper;
  readonly #endWatches = new Map<string, EndWatch>();
  readonly #packer = new Packer();
  #isClosed = false;

  constructor(directory: Directory, random: Random) {
    const clock = this.clock = directory.clock;
    const origin = Array.from(random(new Uint8Array(10)), (byte) => (byte % 32).toString(32));
    this.#directory = directory;
    this.#tables = new MemoryTables(() => clock.date());
    this.#limit = directory.ledger.limits.logs;
    const maxDeletions = Math.ceil(this.#limit / 8 / FEED_DELETION_BYTES);
    this.logs = new LocalFeeds(this.#tables, origin.join(""), maxDeletions);
    this.#sweeper = new Sweeper(directory, () => this.logs.sweep!());
    this.#batcher = new Batcher(clock, async (name, writes) => {
      const cursors = await writeBatch(this.logs, name, writes);
      if (this.logs.sweep) this.#sweeper.within(writes[0].writer.rule.ttlMs);
      return cursors;
    }, canBatch);
  }

  /** Keeps the feeds in a store, and not in memory. */
  keepIn(logs: FeedLogs): void {
    this.logs = logs;
    if (logs.sweep) this.#sweeper.within(0);
  }

  feed(name: string, options: FeedOptions = {}): Feed {
    checkName(name, "feed");
    checkConfiguration("feed", options, ["maxMessages", "maxBytes", "ttlMs"]);
    const { report } = this.#directory.settings;
    const writer: Writer = { rule: ruleOf(options), era: undefined, signal: undefined };
    const makeSignal = () => this.#signal(name, writer);
    return {
      name,
      get signal() {
        return writer.signal ??= makeSignal();
      },
      append: (value, options) => this.#append(name, writer, value, options),
      end: (error, options) => reported(this.#finish(name, writer, "end", error, options), report),
      delete: () => reported(this.#finish(name, writer, "delete"), report),
      inspect: () => this.#inspect(name),
      read: ((options = {}) => new FeedReader(name, this, options)) as Feed["read"],
    };
  }

  tailOf(name: string): Tail {
    if (!this.tails.has(name)) this.tails.set(name, new Tail(name, this));
    return this.tails.get(name)!;
  }

  checkOpen(name: string): void {
    if (this.#isClosed) throw shutDownError(`use feed "${name}"`);
  }

  /** Ends every reader and signal. Resolves once what was accepted is written. */
  close(): Promise<void> {
    this.#isClosed = true;
    this.#sweeper.close();
    for (const [name, tail] of this.tails) tail.closeAll(shutDownError(`use feed "${name}"`));
    for (const [name, watch] of this.#endWatches) {
      watch.abortAll(shutDownError(`use feed "${name}"`));
    }
    return this.#batcher.finish();
  }

  #append(name: string, writer: Writer, value: unknown, options?: AppendOptions): Promise<string> {
    const { maxMessageBytes, useToJSON, report } = this.#directory.settings;
    const { promise, resolve, reject } = reportedPromise<string>(report);
    try {
      checkOptions("append", options, ["after", "transaction"]);
      const text = options?.after;
      const after = text === undefined || text === null ? text : lastCursorOf(text);
      const most = Math.max(0, maxMessageBytes - FEED_ITEM_BYTES);
      const bytes = this.#packer.encode(value, most, useToJSON);
      // Its readers get it one level deeper, which could be past a limit.
      if (inspectedItems() >= MAX_DEPTH) inspect({ cursor: "", value }, useToJSON);
      const size = bytes.length;
      this.#add(name, { kind: "append", writer, bytes, size, after, resolve, reject }, options);
    } catch (error) {
      reject(error);
    }
    return promise;
  }

  async #finish(
    name: string,
    writer: Writer,
    kind: PendingWrite["kind"],
    error?: unknown,
    options?: TransactionOption,
  ): Promise<void> {
    checkOptions(kind, options, ["transaction"]);
    if (isPlainObject(error) && "transaction" in (error as object)) {
      throw new TypeError("end takes its options second, as in end(undefined, { transaction })");
    }
    const { settings } = this.#directory;
    // Readers are not told what a fault was, so it would otherwise be told to nobody.
    if (error !== undefined && !isDeliberate(error)) settings.report(error);
    const bytes = encodeFeedEnding(error, settings);
    const { promise, resolve, reject } = Promise.withResolvers<string>();
    const size = bytes.length;
    this.#add(name, { kind, writer, bytes, size, after: undefined, resolve, reject }, options);
    await promise;
    await this.#endWatches.get(name)?.check();
  }

  #add(name: string, write: PendingWrite, { transaction }: TransactionOption = {}): void {
    this.checkOpen(name);
    if (transaction !== undefined) {
      const written = writeBatch(this.#directory.within(transaction).feeds, name, [write]);
      return void written.then(([cursor]) => write.resolve(cursor), write.reject);
    }
    const limit = this.#limit;
    const own = this.#tables.bytesOf(FEED_PREFIX + name) + this.#batcher.bytesOf(name);
    // A writer that finds no room must still be able to tell its readers.
    const most = write.kind === "append"
      ? limit - keptFree(own, limit)
      : write.kind === "end"
      ? 1.25 * limit
      : Infinity;
    if (this.#tables.bytes + this.#batcher.bytes + write.size <= most) {
      return this.#batcher.add(name, write);
    }
    const message = `cannot write to feed "${name}": this server's feeds are near their limit of ` +
      `${count(limit)} bytes in memory (a quarter of maxBufferedBytes)`;
    throw new FeedError("feed-full", message);
  }

  async #inspect(name: string): Promise<FeedReport> {
    this.checkOpen(name);
    const { head } = await this.logs.read(name, "first", 0);
    if (!head) return { state: "missing", cursor: null, lastAppendAt: null };
    const { last, ending, writtenAt } = head;
    return {
      state: ending ? "ended" : "open",
      cursor: last.sequence > 0 ? textOf(last) : null,
      lastAppendAt: new Date(writtenAt),
    };
  }

  #signal(name: string, { era, rule }: Writer): AbortSignal {
    if (this.#isClosed) return AbortSignal.abort(shutDownError(`use feed "${name}"`));
    const watches = this.#endWatches;
    if (!watches.has(name) && watches.size * FEED_SIGNAL_BYTES >= this.#limit) {
      const message = `cannot watch feed "${name}": this server has the signals of ` +
        `${count(watches.size)} feeds that have not ended (raise maxBufferedBytes)`;
      return AbortSignal.abort(new FeedError("feed-full", message));
    }
    const watch = watches.get(name) ??
      new EndWatch(this.logs, name, this.clock, () => watches.delete(name));
    watches.set(name, watch);
    return watch.signal(era, rule.ttlMs);
  }
}

function ruleOf(options: FeedOptions): FeedRule {
  const read = (name: "maxMessages" | "maxBytes"): number =>
    Math.floor(checkNumber(name, options[name] ?? FEED_DEFAULTS[name], 1));
  const ttlMs = checkTtl(options.ttlMs ?? FEED_DEFAULTS.ttlMs);
  return { maxMessages: read("maxMessages"), maxBytes: read("maxBytes"), ttlMs };
}
