/**
 * The rules of feeds, for memory, SQLite and Postgres. Each method runs inside one transaction.
 *
 * A feed's key is `feed/NAME`. Its messages are packed into runs, each in the log `runs` at the number
 * of its last message. The newest few wait in the record `head`.
 */
import { FEED_MESSAGE_COST, FEED_RUN_BYTES, LOG_SWEEP_STEP } from "../../server_limits.ts";
import { Agenda } from "./agenda.ts";
import { continues, cursorAt, type Moment, stampFrom, type Stamps, trimStamps } from "./stamps.ts";
import { getRecord, type LocalTables, Rows, setRecord } from "./tables.ts";
import type { Cursor, FeedPage, FeedRule, FeedStart, FeedWrite, WriteResult } from "./types.ts";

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
  stamps: Stamps;
  open: Run;
  ending?: Uint8Array;
}

export class FeedRules {
  readonly agenda: Agenda<[name: string]> = new Agenda("feeds");

  write(tables: LocalTables, name: string, write: FeedWrite, moment: Moment): WriteResult {
    const found = headOf(tables, name);
    const live = found && found.expiresAt > moment.date ? found : undefined;
    const era = live?.era ?? "", existing = live?.feed;
    if (existing?.ending || (era !== "" && (write.era ?? era) !== era)) return "ended";
    if (write.after !== undefined && !endsAt(existing, write.after)) return "conflict";
    const feed = existing ?? newFeed(write.rule, moment.newStamp());
    const expiresAt = moment.date + feed.ttlMs;
    if (found && !existing) this.#erase(tables, name);
    const slot = existing ? found!.slot : this.agenda.add(tables, expiresAt, name);
    if (write.messages.length > 0) stampFrom(feed.stamps, feed.open[0] + 1, moment);
    const runs = runsOf(tables, name);
    append(runs, feed, write.messages);
    trim(runs, feed);
    feed.ending = write.ending;
    setRecord(tables, FEED_PREFIX + name, HEAD, { era, expiresAt, slot, feed } satisfies Head);
    return { last: cursorAt(feed, feed.open[0]), era };
  }

  read(
    tables: LocalTables,
    name: string,
    start: FeedStart,
    maxBytes: number,
    now: number,
  ): FeedPage {
    const found = headOf(tables, name);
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
      messages.push({ stamp: cursorAt(feed, ++sequence).stamp, bytes });
      if ((maxBytes -= bytes.length + FEED_MESSAGE_COST) <= 0) break;
    }
    return { era, head, after, messages };
  }

  delete(tables: LocalTables, name: string, ttlMs: number, moment: Moment): void {
    const expiresAt = moment.date + (this.#erase(tables, name)?.feed?.ttlMs ?? ttlMs);
    const slot = this.agenda.add(tables, expiresAt, name);
    setRecord(tables, FEED_PREFIX + name, HEAD, { era: moment.newStamp(), expiresAt, slot });
  }

  /** Forgets that a feed was deleted, unless it has been made again. */
  forgetDeletion(tables: LocalTables, name: string): void {
    if (!headOf(tables, name)?.feed) this.#erase(tables, name);
  }

  /** Frees some of those that have expired. */
  sweep(tables: LocalTables, now: number): void {
    for (let left = LOG_SWEEP_STEP, due; left-- > 0 && (due = this.agenda.take(tables, now));) {
      const [name] = due;
      const head = headOf(tables, name)!;
      if (head.expiresAt <= now) tables.erase(FEED_PREFIX + name);
      else {
        head.slot = this.agenda.add(tables, head.expiresAt, name);
        setRecord(tables, FEED_PREFIX + name, HEAD, head);
      }
    }
  }

  /** Returns what it was. */
  #erase(tables: LocalTables, name: string): Head | undefined {
    const head = headOf(tables, name);
    if (!head) return;
    tables.erase(FEED_PREFIX + name);
    this.agenda.remove(tables, head.slot);
    return head;
  }
}

function headOf(tables: LocalTables, name: string): Head | undefined {
  return getRecord(tables, FEED_PREFIX + name, HEAD);
}

function newFeed(rule: FeedRule, id: string): Feed {
  return { ...rule, id, base: 0, size: 0, stamps: [[0, id]], open: [0, 0, new Uint8Array()] };
}

function runsOf(tables: LocalTables, name: string): Rows<Run> {
  return new Rows(tables, FEED_PREFIX + name, "runs");
}

function endsAt(feed: Feed | undefined, after: Cursor | null): boolean {
  const last = feed?.open[0] ?? 0;
  if (!after) return last === 0;
  return !!feed && after.sequence === last && continues(feed, last, after);
}

function findStart(feed: Feed, start: FeedStart): Cursor | undefined {
  const { base, open: [last] } = feed;
  if (start === "first") return base === 0 ? cursorAt(feed, 0) : undefined;
  if (typeof start === "number") return cursorAt(feed, Math.max(base, last - start));
  return continues(feed, last, start) ? start : undefined;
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
  const { maxMessages, maxBytes, open: [last] } = feed;
  const isOver = () =>
    last - feed.base > maxMessages || (feed.size > maxBytes && last - feed.base > 1);
  if (!isOver()) return;
  for (const { length } of messagesAfter(runs, feed, feed.base)) {
    feed.base++;
    feed.size -= length;
    if (!isOver()) break;
  }
  runs.remove(0, feed.base + 1);
  trimStamps(feed);
}
