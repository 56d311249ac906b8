import { PAGE_BYTES } from "../../server_limits.ts";
import {
  allAcknowledged,
  keepsTooMuch,
  type Mailbox,
  MailRules,
  type Surcharges,
  totalsIn,
} from "./mailbox.ts";
import type { LocalTables, TablesAccess } from "./tables.ts";
import type { MailLimits, MailLogs, MailUpdate, PostResult } from "./types.ts";
import { Watchers } from "./watchers.ts";

/** Mailboxes in a database that one process has to itself: memory, or SQLite. */
export class LocalMailboxes implements MailLogs {
  readonly #access: TablesAccess;
  readonly #rules: MailRules;
  readonly #watchers = new Watchers();

  constructor(access: TablesAccess, surcharges?: Surcharges) {
    this.#access = access;
    this.#rules = new MailRules(surcharges);
  }

  async post(...[user, letters, limits]: Parameters<MailLogs["post"]>): Promise<PostResult[]> {
    const add = (box: Mailbox) => letters.map(({ bytes, ttlMs }) => box.add(bytes, ttlMs, limits));
    const results = await this.#access.write((tables) => this.#change(tables, user, add));
    this.#watchers.wake(user);
    return results;
  }

  join(user: string, member: string): Promise<void> {
    return this.#access.write((tables) => this.#change(tables, user, (box) => box.join(member)));
  }

  // deno-lint-ignore require-await -- `async` turns a throw into a rejection.
  async read(user: string, ...page: Parameters<Mailbox["read"]>): ReturnType<MailLogs["read"]> {
    const access = this.#access;
    return access.read((tables) => this.#rules.open(tables, user, access.date()).read(...page));
  }

  update(user: string, update: MailUpdate, limits: MailLimits): Promise<void> {
    return this.#access.write((tables) => {
      this.#change(tables, user, (box) => box.update(update, limits.maxBytes));
      const all = allAcknowledged(tables);
      while (
        keepsTooMuch(totalsIn(tables).acknowledged, limits) && all.first(all.first()![0] + 1)
      ) {
        this.#rules.evictOldest(tables, this.#access.date(), limits.maxBytes);
      }
    });
  }

  async takeOverdue(aheadMs: number): ReturnType<MailLogs["takeOverdue"]> {
    const access = this.#access;
    const rules = this.#rules;
    const nextMs = (tables: LocalTables) => rules.agenda.next(tables) - access.date() - aheadMs;
    const waitMs = access.read(nextMs);
    if (waitMs > 0) return { letters: [], nextMs: waitMs };
    return await access.write((tables) => ({
      letters: rules.takeOverdue(tables, access.date(), aheadMs, PAGE_BYTES),
      nextMs: nextMs(tables),
    }));
  }

  watch(user: string, onChange: () => void): () => void {
    return this.#watchers.add(user, onChange);
  }

  #change<T>(tables: LocalTables, user: string, change: (box: Mailbox) => T): T {
    return this.#rules.change(tables, user, this.#access.date(), change);
  }
}
