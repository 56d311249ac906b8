/**
 * The rules of mailboxes, for memory, SQLite and Postgres.
 *
 * A mailbox's key is `mailbox/USER`, with the records `head` and `member:ID`, and three logs by the
 * letters' numbers: their `bodies`, their `labels`, and those that are `acknowledged`.
 */
import { decode } from "../../codec/decode.ts";
import {
  LETTER_COST,
  LOG_SWEEP_STEP,
  MAIL_LEASE_MS,
  ONLINE_MAIL_SHARE,
} from "../../server_limits.ts";
import { Agenda } from "./agenda.ts";
import { keptFree } from "./room.ts";
import { getRecord, type LocalTables, Rows, setRecord } from "./tables.ts";
import type {
  Letter,
  MailLimits,
  MailLogs,
  MailUpdate,
  OverdueLetter,
  PostResult,
} from "./types.ts";

export const MAILBOX_PREFIX = "mailbox/";
const HEAD = "head";
const MEMBER = "member:";
/**
 * The key whose `head` has what all letters cost, what the acknowledged ones do, and the last tick.
 * Its log `acknowledged` has those letters by the tick of their acknowledgement.
 */
const ALL = "mailboxes";

type Member = { cursor: number; joinedAt: number };
type MailTotals = { cost: number; acknowledged: number; tick: number };

/** What the total counts beyond the letters' costs, for a letter and for a mailbox with no member. */
export type Surcharges = { letter: number; mailbox: number };

/** What the mailboxes of some tables share. Each method runs inside one transaction. */
export class MailRules {
  readonly agenda: Agenda<[user: string, number: number]> = new Agenda("letters");
  readonly surcharges: Surcharges;

  /** `surcharges` have to stay the same for as long as the tables last. */
  constructor(surcharges: Surcharges = { letter: 0, mailbox: 0 }) {
    this.surcharges = surcharges;
  }

  open(tables: LocalTables, user: string, now: number): Mailbox {
    return new Mailbox(this, tables, user, now);
  }

  change<T>(tables: LocalTables, user: string, now: number, change: (box: Mailbox) => T): T {
    const box = this.open(tables, user, now);
    const result = change(box);
    box.save();
    return result;
  }

  /** Deletes the letter that was acknowledged longest ago, and drops the members that it is owed to. */
  evictOldest(tables: LocalTables, now: number, maxBytes: number): void {
    const [, user, number] = allAcknowledged(tables).first() ?? [];
    if (number) this.change(tables, user!, now, (box) => box.evict(number, maxBytes));
  }

  /** Leases the letters that expire within `aheadMs`, until they reach `maxBytes`. */
  takeOverdue(
    tables: LocalTables,
    now: number,
    aheadMs: number,
    maxBytes: number,
  ): OverdueLetter[] {
    const until = now + aheadMs;
    const letters: OverdueLetter[] = [];
    for (let left = LOG_SWEEP_STEP, due; left-- > 0 && maxBytes > 0;) {
      if (!(due = this.agenda.take(tables, until))) break;
      const [user, number] = due;
      const lease = (box: Mailbox) => box.lease(number, until + MAIL_LEASE_MS);
      const bytes = this.change(tables, user, now, lease);
      if (bytes) letters.push({ user, number, bytes });
      maxBytes -= bytes?.length ?? 0;
    }
    return letters;
  }
}

/** Acknowledged letters may take half of the room. The newest stays, however large. */
export function keepsTooMuch(acknowledged: number, { maxTotalBytes }: MailLimits): boolean {
  return acknowledged > maxTotalBytes / 2;
}

/** Makes the numbers of later letters greater than this. */
export function skipTicks(tables: LocalTables, tick: number): void {
  const totals = totalsIn(tables);
  if (totals.tick < tick) setRecord(tables, ALL, HEAD, { ...totals, tick });
}

export function hasMailbox(tables: LocalTables, user: string): boolean {
  return tables.record(MAILBOX_PREFIX + user, HEAD) !== undefined;
}

export function totalsIn(tables: LocalTables): MailTotals {
  return { cost: 0, acknowledged: 0, tick: 0, ...getRecord(tables, ALL, HEAD) };
}

export function allAcknowledged(
  tables: LocalTables,
): Rows<[tick: number, user: string, number: number]> {
  return new Rows(tables, ALL, "acknowledged");
}

/** One mailbox, for the length of one transaction. */
export class Mailbox {
  readonly #tables: LocalTables;
  readonly #user: string;
  readonly #key: string;
  readonly #rules: MailRules;
  readonly #now: number;
  readonly #surchargeBefore: number;
  /**
   * The cost of the letters that wait for an acknowledgement, and of those that have had one.
   * `slowest` was the member furthest behind at the last look.
   */
  readonly #head: { waiting: number; acknowledged: number; members: number; slowest?: string };
  readonly #all: MailTotals;
  readonly #bodies: Rows<[number: number, bytes: Uint8Array]>;
  readonly #labels: Rows<[number: number, cost: number, expiresAt: number, slot: number]>;
  readonly #acknowledged: Rows<[number: number, tick: number]>;

  constructor(rules: MailRules, tables: LocalTables, user: string, now: number) {
    const key = this.#key = MAILBOX_PREFIX + user;
    this.#tables = tables;
    this.#user = user;
    this.#rules = rules;
    this.#now = now;
    this.#head = getRecord(tables, key, HEAD) ?? { waiting: 0, acknowledged: 0, members: 0 };
    this.#all = totalsIn(tables);
    this.#surchargeBefore = this.#surcharge;
    this.#bodies = new Rows(tables, key, "bodies");
    this.#labels = new Rows(tables, key, "labels");
    this.#acknowledged = new Rows(tables, key, "acknowledged");
  }

  save(): void {
    const { waiting, acknowledged, members } = this.#head;
    if (waiting + acknowledged + members === 0) this.#tables.erase(this.#key);
    else setRecord(this.#tables, this.#key, HEAD, this.#head);
    this.#all.cost += this.#surcharge - this.#surchargeBefore;
    setRecord(this.#tables, ALL, HEAD, this.#all);
  }

  /** `elsewhere` is what the mailboxes in other tables cost. */
  add(bytes: Uint8Array, ttlMs: number, limits: MailLimits, elsewhere: number = 0): PostResult {
    const cost = bytes.length + LETTER_COST;
    const { waiting, members } = this.#head;
    const { maxTotalBytes } = limits;
    if (waiting > 0 && waiting + cost > limits.maxBytes) return "mailbox-full";
    const free = keptFree(waiting, maxTotalBytes) +
      (members > 0 ? 0 : ONLINE_MAIL_SHARE * maxTotalBytes);
    if (elsewhere + this.#all.cost + cost + free > maxTotalBytes) return "all-full";
    const number = ++this.#all.tick;
    const expiresAt = this.#now + ttlMs;
    const slot = this.#rules.agenda.add(this.#tables, expiresAt, this.#user, number);
    this.#bodies.add([number, bytes]);
    this.#labels.add([number, cost, expiresAt, slot]);
    this.#head.waiting += cost;
    this.#all.cost += cost + this.#rules.surcharges.letter;
    return "stored";
  }

  join(id: string): void {
    if (this.#member(id)) return;
    this.#setMember(id, { cursor: 0, joinedAt: ++this.#all.tick });
    this.#head.members++;
  }

  read(id: string, after: number, maxBytes: number): Awaited<ReturnType<MailLogs["read"]>> {
    const member = this.#member(id);
    if (!member) return "not-a-member";
    const letters: Letter[] = [];
    let through = after;
    for (let label; maxBytes > 0 && (label = this.#labels.first(through + 1));) {
      const [number, cost, expiresAt] = label;
      const isOwed = (this.#acknowledged.get(number)?.[1] ?? Infinity) > member.joinedAt;
      if (isOwed && expiresAt > this.#now) letters.push({ number, bytes: this.#body(number) });
      through = number;
      maxBytes -= cost;
    }
    return { letters, through };
  }

  update({ acknowledged, expired, cursors, left }: MailUpdate, maxBytes: number): void {
    for (const number of expired) this.#remove(number);
    for (const [id, cursor] of cursors) {
      const member = this.#member(id);
      if (member && member.cursor < cursor) this.#setMember(id, { ...member, cursor });
    }
    for (const id of left) this.#leave(id);
    for (const number of acknowledged) {
      const label = this.#labels.get(number);
      if (!label || this.#acknowledged.get(number)) continue;
      const tick = ++this.#all.tick;
      this.#acknowledged.add([number, tick]);
      allAcknowledged(this.#tables).add([tick, this.#user, number]);
      this.#all.acknowledged += label[1] + this.#rules.surcharges.letter;
      this.#head.waiting -= label[1];
      this.#head.acknowledged += label[1];
    }
    if (this.#head.acknowledged > 0) this.#trim(maxBytes);
  }

  /** Deletes an acknowledged letter, and drops the members that it is still owed to. */
  evict(number: number, maxBytes: number): void {
    const [, tick] = this.#acknowledged.get(number)!;
    for (const { id, cursor, joinedAt } of this.#members()) {
      if (cursor < number && joinedAt < tick) this.#leave(id);
    }
    this.#remove(number);
    if (this.#head.acknowledged > 0) this.#trim(maxBytes);
  }

  /** Returns a letter that is due and has not been acknowledged, and makes it due again later. */
  lease(number: number, until: number): Uint8Array | undefined {
    if (this.#acknowledged.get(number)) return void this.#remove(number);
    const [, cost, expiresAt] = this.#labels.get(number)!;
    const slot = this.#rules.agenda.add(this.#tables, until, this.#user, number);
    this.#labels.remove(number);
    this.#labels.add([number, cost, expiresAt, slot]);
    return this.#body(number);
  }

  /** A mailbox that has a member is part of what that session costs. */
  get #surcharge(): number {
    const { waiting, members } = this.#head;
    return waiting > 0 && members === 0 ? this.#rules.surcharges.mailbox : 0;
  }

  #trim(maxBytes: number): void {
    const { slowest, acknowledged } = this.#head;
    const behind = slowest !== undefined && this.#member(slowest);
    if (behind && behind.cursor < this.#acknowledged.first()![0] && acknowledged <= maxBytes) {
      return;
    }
    const fastestFirst = this.#members().sort((a, b) => b.cursor - a.cursor);
    this.#head.slowest = fastestFirst.at(-1)?.id;
    for (let oldest; (oldest = this.#acknowledged.first()?.[0]);) {
      if (oldest <= (fastestFirst.at(-1)?.cursor ?? Infinity)) this.#remove(oldest);
      else if (this.#head.acknowledged <= maxBytes || !this.#acknowledged.first(oldest + 1)) return;
      else this.#leave(fastestFirst.pop()!.id);
    }
  }

  #remove(number: number): void {
    const label = this.#labels.get(number);
    if (!label) return;
    const [, cost, , slot] = label;
    const tick = this.#acknowledged.get(number)?.[1];
    this.#head[tick ? "acknowledged" : "waiting"] -= cost;
    if (tick) {
      this.#all.acknowledged -= cost + this.#rules.surcharges.letter;
      allAcknowledged(this.#tables).remove(tick);
    }
    this.#all.cost -= cost + this.#rules.surcharges.letter;
    this.#rules.agenda.remove(this.#tables, slot);
    for (const rows of [this.#bodies, this.#labels, this.#acknowledged]) rows.remove(number);
  }

  #leave(id: string): void {
    if (!this.#member(id)) return;
    this.#setMember(id, undefined);
    this.#head.members--;
  }

  #body(number: number): Uint8Array {
    return this.#bodies.get(number)![1];
  }

  #members(): (Member & { id: string })[] {
    return [...this.#tables.records(this.#key)].filter(([name]) => name.startsWith(MEMBER))
      .map(([name, bytes]) => ({ id: name.slice(MEMBER.length), ...decode(bytes) as Member }));
  }

  #member(id: string): Member | undefined {
    return getRecord(this.#tables, this.#key, MEMBER + id);
  }

  #setMember(id: string, member: Member | undefined): void {
    setRecord(this.#tables, this.#key, MEMBER + id, member);
  }
}
