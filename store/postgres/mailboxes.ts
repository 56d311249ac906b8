import { PAGE_BYTES, POSTGRES_RETRY_MS, POSTGRES_TOTALS_MS } from "../../server_limits.ts";
import {
  keepsTooMuch,
  type Mailbox,
  MAILBOX_PREFIX,
  MailRules,
  totalsIn,
} from "../logs/mailbox.ts";
import type { MailLimits, MailLogs, MailUpdate, OverdueLetter, PostResult } from "../logs/types.ts";
import type { Excerpt } from "./excerpt.ts";
import { firstDue, type LogAccess, readLog, type Work } from "./log_runs.ts";
import { changeMailbox, momentOf } from "./pending.ts";
import type { Call } from "./queries.ts";

type MailChange<T> = (rules: MailRules, excerpt: Excerpt, now: number) => T;
type Totals = ReturnType<typeof totalsIn>;
type Changed<T> = [before: Totals, result: T, after: Totals];

/** What all mailboxes cost: as Postgres last said, and what this opening has changed since. */
export class MailCosts {
  cost = 0;
  acknowledged = 0;
  readonly #read: Call;
  #staleAt = 0;
  #refreshing: Promise<void> | undefined;

  constructor(read: Call) {
    this.#read = read;
  }

  refresh(): Promise<void> | undefined {
    const startedAt = performance.now();
    if (startedAt < this.#staleAt) return;
    return this.#refreshing ??= this.#read<[number, number]>("mail_totals").then(([totals]) => {
      [this.cost, this.acknowledged] = totals;
      this.#staleAt = performance.now() + POSTGRES_TOTALS_MS;
    }).finally(() => this.#refreshing = undefined);
  }
}

/** Mailboxes in Postgres. Each method runs the shared rules on one of them. */
export class PostgresMailboxes implements MailLogs {
  readonly #access: LogAccess;
  readonly #costs: MailCosts;

  constructor(access: LogAccess, costs: MailCosts) {
    this.#access = access;
    this.#costs = costs;
  }

  post(...[user, letters, limits]: Parameters<MailLogs["post"]>): Promise<PostResult[]> {
    const size = letters.reduce((sum, { bytes }) => sum + bytes.length, 0);
    return this.#change(user, (rules, excerpt, now) => {
      const elsewhere = Math.max(0, this.#costs.cost - totalsIn(excerpt).cost);
      return rules.change(
        excerpt,
        user,
        now,
        (box) => letters.map(({ bytes, ttlMs }) => box.add(bytes, ttlMs, limits, elsewhere)),
      );
    }, size);
  }

  join(user: string, member: string): Promise<void> {
    return this.#change(
      user,
      (rules, excerpt, now) => rules.change(excerpt, user, now, (box) => box.join(member)),
    );
  }

  read(user: string, ...page: Parameters<Mailbox["read"]>): ReturnType<MailLogs["read"]> {
    return readLog(
      this.#access.read,
      MAILBOX_PREFIX + user,
      (excerpt) => new MailRules().open(excerpt, user, momentOf(excerpt.loaded).date).read(...page),
    );
  }

  async update(user: string, update: MailUpdate, limits: MailLimits): Promise<void> {
    await this.#change(
      user,
      (rules, excerpt, now) =>
        rules.change(excerpt, user, now, (box) => box.update(update, limits.maxBytes)),
    );
    while (keepsTooMuch(this.#costs.acknowledged, limits)) {
      const first = await firstDue(this.#access.read, "mailboxes/acknowledged", MAILBOX_PREFIX);
      let hasEvicted;
      // The newest letter stays.
      for (const [oldest] of first.slice(0, -1)) {
        hasEvicted ??= await this.#changeUnlessLocked(
          oldest,
          (rules, excerpt, now) => (rules.evictOldest(excerpt, now, limits.maxBytes), true),
        );
      }
      if (!hasEvicted) return;
    }
  }

  /** Every server comes here often, which keeps its total of all mailboxes fresh. */
  async takeOverdue(aheadMs: number): ReturnType<MailLogs["takeOverdue"]> {
    const first = await firstDue(this.#access.read, "due/letters", MAILBOX_PREFIX);
    const users = new Set(first.filter(([, inMs]) => inMs <= aheadMs).map(([user]) => user));
    const letters: OverdueLetter[] = [], locked = new Set<string>();
    let room = PAGE_BYTES;
    for (const user of users) {
      const taken = await this.#changeUnlessLocked(
        user,
        (rules, excerpt, now) => rules.takeOverdue(excerpt, now, aheadMs, room),
      ) ?? (locked.add(user), []);
      letters.push(...taken);
      if ((room -= taken.reduce((sum, { bytes }) => sum + bytes.length, 0)) <= 0) break;
    }
    await this.#costs.refresh();
    const nextMs = (first.find(([user]) => !locked.has(user))?.[1] ?? Infinity) - aheadMs;
    return { letters, nextMs: locked.size > 0 ? Math.min(nextMs, POSTGRES_RETRY_MS) : nextMs };
  }

  watch(user: string, onChange: () => void): () => void {
    return this.#access.watchers.add(MAILBOX_PREFIX + user, onChange);
  }

  async #change<T>(user: string, change: MailChange<T>, size?: number): Promise<T> {
    return this.#count(await this.#access.write(MAILBOX_PREFIX + user, workOf(user, change), size));
  }

  async #changeUnlessLocked<T>(user: string, change: MailChange<T>): Promise<T | undefined> {
    const done = await this.#access.writeUnlessLocked(MAILBOX_PREFIX + user, workOf(user, change));
    return done && this.#count(done);
  }

  #count<T>([before, result, after]: Changed<T>): T {
    this.#costs.cost += after.cost - before.cost;
    this.#costs.acknowledged += after.acknowledged - before.acknowledged;
    return result;
  }
}

function workOf<T>(user: string, change: MailChange<T>): Work<Changed<T>> {
  return (excerpt) => [
    totalsIn(excerpt),
    changeMailbox(excerpt, user, (rules, now) => change(rules, excerpt, now)),
    totalsIn(excerpt),
  ];
}
