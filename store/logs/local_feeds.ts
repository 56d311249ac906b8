/**
 * Feeds in memory or in SQLite. A feed's key is `feed/NAME`. Its messages are packed into runs, each
 * in the log `runs` at the number of its last message. The newest few wait in the record `head`.
 */
import { FEED_MESSAGE_COST, FEED_RUN_BYTES, LOG_SWEEP_STEP } from "../../server_limits.ts";
import { Agenda } from "./agenda.ts";
import { getRecord, type LocalTables, Rows, setRecord, type TablesAccess } from "./tables.ts";
import type { Cursor, FeedLogs, FeedPage, FeedRule, FeedStart, FeedWrite } from "./types.ts";
import { Watchers } from "./watchers.ts";

export const FEED_PREFIX = "feed/";
const HEAD = "head";
const LENGTH_BYTES = 4;

/** `packed` has each message behind its length. */
type Run = [last: number, count: number, packed: Uint8Array];

interface Head {
  era: string;
  expiresAt: number;
  /** Its place in the agenda, which is moved on only when it is reached. */
  slot: number;
  /** Absent once it is deleted. */
  feed?: Feed;
}

interface Feed extends FeedRule {
  id: string;
  /** The number of the last message that was trimmed, and the size of those after it. */
  base: number;
  size: number;
  /** Each stamp with the first message that has it. A restart starts a new one. */
  stamps: [sequence: number, stamp: string][];
  open: Run;
  ending?: Uint8Array;
}

export class LocalFeeds implements FeedLogs {
  readonly #access: TablesAccess;
  readonly #watchers = new Watchers();
  readonly #agenda = new Agenda<[name: string]>("feeds");
  readonly #origin: string;
  readonly #maxDeletions: number;
  readonly #deletions: string[] = [];
  #stamps = 0;

  /**
   * `origin` is random text of a fixed length, which starts each stamp that this object makes. A
   * deletion may be forgotten early, once there have been `maxDeletions` more.
   */
  constructor(access: TablesAccess, origin: string, maxDeletions: number = Infinity) {
    this.#maxDeletions = maxDeletions;
    this.#access = access;
    this.#origin = origin;
  }

  async write(name: string, write: FeedWrite): ReturnType<FeedLogs["write"]> {
    const result = await this.#access.write((tables) => this.#write(tables, name, write));
    this.#watchers.wake(name);
    return result;
  }

  read(name: string, start: FeedStart, maxBytes: number): Promise<FeedPage> {
    return this.#access.read((tables) => {
      const now = this.#access.date();
      const found = getRecord<Head>(tables, FEED_PREFIX + name, HEAD);
      if (!found || found.expiresAt <= now) return { era: "", messages: [] };
      const { era, feed, expiresAt } = found;
      if (!feed) return { era, messages: [] };
      const { id, ending, ttlMs, open: [last] } = feed;
      const times = { writtenAt: expiresAt - ttlMs, expiresInMs: expiresAt - now };
      const head = { id, ending, last: cursorAt(feed, last), ...times };
      const after = findStart(feed, start);
      const messages: FeedPage["messages"] = [];
      if (!after || maxBytes <= 0) return { era, head, after, messages };
      let { sequence } = after;
      for (const bytes of messagesAfter(runsOf(tables, name), feed, sequence)) {
        messages.push({ stamp: stampAt(feed, ++sequence), bytes });
        if ((maxBytes -= bytes.length + FEED_MESSAGE_COST) <= 0) break;
      }
      return { era, head, after, messages };
    });
  }

  async delete(name: string, ttlMs: number): Promise<void> {
    await this.#access.write((tables) => {
      const head = this.#erase(tables, name);
      const expiresAt = this.#access.date() + (head?.feed?.ttlMs ?? ttlMs);
      const slot = this.#agenda.add(tables, expiresAt, name);
      setRecord(tables, FEED_PREFIX + name, HEAD, { era: this.#newStamp(), expiresAt, slot });
      if (this.#maxDeletions === Infinity) return;
      this.#deletions.push(name);
      if (this.#deletions.length >= 2 * this.#maxDeletions) this.#forgetDeletions(tables);
    });
    this.#watchers.wake(name);
  }

  async sweep(): Promise<number> {
    const access = this.#access;
    const agenda = this.#agenda;
    const nextMs = (tables: LocalTables) => agenda.next(tables) - access.date();
    const waitMs = await access.read(nextMs);
    if (waitMs > 0) return waitMs;
    return await access.write((tables) => {
      const now = access.date();
      for (let left = LOG_SWEEP_STEP, due; left-- > 0 && (due = agenda.take(tables, now));) {
        const [name] = due;
        const head = getRecord<Head>(tables, FEED_PREFIX + name, HEAD)!;
        if (head.expiresAt <= now) tables.erase(FEED_PREFIX + name);
        else {
          head.slot = agenda.add(tables, head.expiresAt, name);
          setRecord(tables, FEED_PREFIX + name, HEAD, head);
        }
      }
      return nextMs(tables);
    });
  }

  watch(name: string, onChange: () => void): () => void {
    return this.#watchers.add(name, onChange);
  }

  #write(
    tables: LocalTables,
    name: string,
    write: FeedWrite,
  ): Awaited<ReturnType<FeedLogs["write"]>> {
    const now = this.#access.date();
    const found = getRecord<Head>(tables, FEED_PREFIX + name, HEAD);
    const { era = "", feed: existing } = found && found.expiresAt > now
      ? found
      : {} as Partial<Head>;
    if (existing?.ending || (era !== "" && (write.era ?? era) !== era)) return "ended";
    if (write.after !== undefined && !endsAt(existing, write.after)) return "conflict";
    const feed = existing ?? this.#newFeed(write.rule);
    const expiresAt = now + feed.ttlMs;
    if (found && !existing) this.#erase(tables, name);
    const slot = existing ? found!.slot : this.#agenda.add(tables, expiresAt, name);
    // A power cut may have undone messages that had the last stamp.
    if (write.messages.length > 0 && !feed.stamps.at(-1)![1].startsWith(this.#origin)) {
      feed.stamps.push([feed.open[0] + 1, this.#newStamp()]);
    }
    const runs = runsOf(tables, name);
    append(runs, feed, write.messages);
    trim(runs, feed);
    feed.ending = write.ending;
    setRecord(tables, FEED_PREFIX + name, HEAD, { era, expiresAt, slot, feed } satisfies Head);
    return { last: cursorAt(feed, feed.open[0]), era };
  }

  /** Returns what it was. */
  #erase(tables: LocalTables, name: string): Head | undefined {
    const head = getRecord<Head>(tables, FEED_PREFIX + name, HEAD);
    if (!head) return;
    tables.erase(FEED_PREFIX + name);
    this.#agenda.remove(tables, head.slot);
    return head;
  }

  #forgetDeletions(tables: LocalTables): void {
    const older = this.#deletions.splice(0, this.#maxDeletions);
    const newer = new Set(this.#deletions);
    for (const name of older) {
      if (newer.has(name) || getRecord<Head>(tables, FEED_PREFIX + name, HEAD)?.feed) continue;
      this.#erase(tables, name);
    }
  }

  #newFeed(rule: FeedRule): Feed {
    const id = this.#newStamp();
    return { ...rule, id, base: 0, size: 0, stamps: [[0, id]], open: [0, 0, new Uint8Array()] };
  }

  #newStamp(): string {
    return this.#origin + (this.#stamps++).toString(36);
  }
}

function runsOf(tables: LocalTables, name: string): Rows<Run> {
  return new Rows(tables, FEED_PREFIX + name, "runs");
}

function stampAt({ stamps }: Feed, sequence: number): string {
  let at = stamps.length - 1;
  while (stamps[at][0] > sequence) at--;
  return stamps[at][1];
}

function cursorAt(feed: Feed, sequence: number): Cursor {
  return { sequence, stamp: stampAt(feed, sequence) };
}

function endsAt(feed: Feed | undefined, after: Cursor | null): boolean {
  const last = feed?.open[0] ?? 0;
  if (!after) return last === 0;
  return !!feed && after.sequence === last && after.stamp === stampAt(feed, last);
}

function findStart(feed: Feed, start: FeedStart): Cursor | undefined {
  const { base, open: [last] } = feed;
  if (start === "first") return base === 0 ? cursorAt(feed, 0) : undefined;
  if (typeof start === "number") return cursorAt(feed, Math.max(base, last - start));
  const isKept = start.sequence >= base && start.sequence <= last;
  return isKept && stampAt(feed, start.sequence) === start.stamp ? start : undefined;
}

function* messagesAfter(runs: Rows<Run>, { open }: Feed, sequence: number): Generator<Uint8Array> {
  while (sequence < open[0]) {
    const [last, count, packed] = sequence < open[0] - open[1] ? runs.first(sequence + 1)! : open;
    const { buffer, byteOffset } = packed;
    const view = new DataView(buffer, byteOffset);
    for (let number = last - count + 1, at = 0; number <= last; number++) {
      const length = view.getUint32(at);
      at += LENGTH_BYTES;
      if (number > sequence) yield new Uint8Array(buffer, byteOffset + at, length);
      at += length;
    }
    sequence = last;
  }
}

function append(runs: Rows<Run>, feed: Feed, messages: Uint8Array[]): void {
  for (let first = 0, end = 0; first < messages.length; first = end) {
    const [last, count, before] = feed.open;
    let size = before.length;
    while (end < messages.length && size < FEED_RUN_BYTES) {
      size += LENGTH_BYTES + messages[end++].length;
    }
    const packed = new Uint8Array(size);
    const view = new DataView(packed.buffer);
    packed.set(before);
    for (let index = first, at = before.length; index < end; index++) {
      const { length } = messages[index];
      view.setUint32(at, length);
      packed.set(messages[index], at += LENGTH_BYTES);
      at += length;
      feed.size += length;
    }
    feed.open = [last + end - first, count + end - first, packed];
    // The head is written again with each message, so it has to stay small.
    if (size < FEED_RUN_BYTES / 8) return;
    runs.add(feed.open);
    feed.open = [feed.open[0], 0, new Uint8Array()];
  }
}

function trim(runs: Rows<Run>, feed: Feed): void {
  const { maxMessages, maxBytes, stamps, open: [last] } = feed;
  const isOver = () =>
    last - feed.base > maxMessages || (feed.size > maxBytes && last - feed.base > 1);
  if (!isOver()) return;
  for (const { length } of messagesAfter(runs, feed, feed.base)) {
    feed.base++;
    feed.size -= length;
    if (!isOver()) break;
  }
  runs.remove(0, feed.base + 1);
  while (stamps.length > 1 && stamps[1][0] <= feed.base) stamps.shift();
}
