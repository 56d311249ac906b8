/**
 * The rules of a group that spans servers. Its key is `group/NAME`. Each member's cursor is in the
 * record `member:ID`, and the log `places` counts the members at each cursor, so that the slowest is
 * found without reading them all. The log `broadcasts` keeps what that member still needs.
 */
import { MAX_GROUP_LOG_BYTES } from "../../server_limits.ts";
import type { Broadcast, SharedGroups } from "../store.ts";
import type { Lead } from "./group_pace.ts";
import { continues, cursorAt, type Moment, stampFrom, type Stamps, trimStamps } from "./stamps.ts";
import { getRecord, type LocalTables, Rows, setRecord } from "./tables.ts";
import type { Cursor } from "./types.ts";

export const GROUP_KEY_PREFIX = "group/";
const HEAD = "head";
const MEMBER = "member:";

interface Head {
  stamps: Stamps;
  /** The last broadcast that was trimmed, and the last that was published. */
  base: number;
  last: number;
  /** The bytes that had been published by each of those. */
  baseBytes: number;
  lastBytes: number;
  members: number;
  /** The furthest that any member has got, and a count that grows while one is receiving. */
  fastest: number;
  moves: number;
}

type Row = [sequence: number, bytesBefore: number, broadcast: Broadcast];

/** One group, for the length of one step in a transaction. */
export class StoredGroup {
  readonly #tables: LocalTables;
  readonly #key: string;
  readonly #moment: Moment;
  readonly #broadcasts: Rows<Row>;
  readonly #places: Rows<[sequence: number, members: number]>;
  /** Absent while it has no member. */
  #head: Head | undefined;

  constructor(tables: LocalTables, name: string, moment: Moment) {
    const key = this.#key = GROUP_KEY_PREFIX + name;
    this.#tables = tables;
    this.#moment = moment;
    this.#broadcasts = new Rows(tables, key, "broadcasts");
    this.#places = new Rows(tables, key, "places");
    this.#head = getRecord(tables, key, HEAD);
  }

  get lead(): Lead {
    const { base, last, baseBytes, lastBytes, fastest, moves } = this.#head ?? newHead("");
    const share = last === base ? 0 : (last - Math.max(fastest, base)) / (last - base);
    return [fastest + moves, share * (lastBytes - baseBytes)];
  }

  join(member: string): Cursor {
    const known = this.#cursorOf(member);
    if (known) return known;
    const head = this.#head ??= newHead(this.#moment.newStamp());
    const cursor = cursorAt(head, head.fastest = head.last);
    head.members++;
    this.#place(member, cursor, 1);
    this.#save();
    return cursor;
  }

  leave(member: string): void {
    const cursor = this.#cursorOf(member);
    if (!cursor || !this.#head) return;
    if (--this.#head.members === 0) return this.#tables.erase(this.#key);
    this.#place(member, cursor, -1);
    this.#save();
  }

  members(): string[] {
    return [...this.#tables.records(this.#key).keys()].filter((name) => name.startsWith(MEMBER))
      .map((name) => name.slice(MEMBER.length));
  }

  /** Returns how many members it is for. */
  publish(broadcast: Broadcast): number {
    const head = this.#head;
    if (!head) return 0;
    stampFrom(head.stamps, ++head.last, this.#moment);
    this.#broadcasts.add([head.last, head.lastBytes, broadcast]);
    head.lastBytes += broadcast.bytes.length;
    this.#save();
    return head.members - [...new Set(broadcast.except)].filter((id) => this.#cursorOf(id)).length;
  }

  read(after: Cursor, maxBytes: number): Awaited<ReturnType<SharedGroups["read"]>> {
    const head = this.#head;
    if (!head || !continues(head, head.last, after)) return "gap";
    const found = [];
    for (let sequence = after.sequence + 1; sequence <= head.last && maxBytes > 0; sequence++) {
      const [, , broadcast] = this.#broadcasts.get(sequence)!;
      found.push({ ...broadcast, cursor: cursorAt(head, sequence) });
      maxBytes -= broadcast.bytes.length;
    }
    return found;
  }

  advance(members: string[], cursor: Cursor): void {
    const head = this.#head;
    if (!head || !continues(head, head.last, cursor)) return;
    for (const member of members) {
      const old = this.#cursorOf(member);
      if (!old || old.sequence >= cursor.sequence) continue;
      this.#count(old.sequence, -1);
      this.#place(member, cursor, 1);
      head.fastest = Math.max(head.fastest, cursor.sequence);
    }
    this.#save();
  }

  keepWaiting(): void {
    if (!this.#head) return;
    this.#head.moves++;
    this.#save();
  }

  #cursorOf(member: string): Cursor | undefined {
    return getRecord(this.#tables, this.#key, MEMBER + member);
  }

  #place(member: string, cursor: Cursor, sign: 1 | -1): void {
    setRecord(this.#tables, this.#key, MEMBER + member, sign > 0 ? cursor : undefined);
    this.#count(cursor.sequence, sign);
  }

  #count(sequence: number, sign: 1 | -1): void {
    const members = (this.#places.get(sequence)?.[1] ?? 0) + sign;
    this.#places.remove(sequence);
    if (members > 0) this.#places.add([sequence, members]);
  }

  #save(): void {
    const head = this.#head!;
    const { base } = head;
    const trimTo = (sequence: number): void => {
      head.base = sequence;
      head.baseBytes = sequence < head.last
        ? this.#broadcasts.get(sequence + 1)![1]
        : head.lastBytes;
    };
    const [slowest] = this.#places.first()!;
    if (slowest > base) trimTo(slowest);
    while (head.lastBytes - head.baseBytes > MAX_GROUP_LOG_BYTES && head.base + 1 < head.last) {
      trimTo(head.base + 1);
    }
    if (head.base > base) this.#broadcasts.remove(base + 1, head.base + 1);
    trimStamps(head);
    setRecord(this.#tables, this.#key, HEAD, head);
  }
}

function newHead(stamp: string): Head {
  const counts = { base: 0, last: 0, baseBytes: 0, lastBytes: 0, members: 0, fastest: 0, moves: 0 };
  return { stamps: [[0, stamp]], ...counts };
}
