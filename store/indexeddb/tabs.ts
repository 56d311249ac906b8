/// <reference lib="dom" />
/**
 * Gives each tab a client's name of its own, and a lock on it.
 *
 * A tab remembers its name in `sessionStorage`, which lasts through a reload. A duplicated tab has a
 * copy of that, but finds the lock held. A tab with no name takes one whose lock is free, and so whose
 * tab has closed, before it takes a new one.
 */
import { NAVIGATION_WAIT_MS, RELOAD_WAIT_MS } from "../../server_limits.ts";
import type { Tabs } from "../store.ts";
import { deletionError } from "./claim.ts";
import type { Database } from "./database.ts";
import { heldLocks, lockName, type Release, takeLock } from "./locks.ts";
import { recall, remember } from "./tab_memory.ts";

const TAB_NAME = /^\(tab \d+\)$/;

export interface TabSession {
  name?: string;
  state: string;
  unacknowledged: number;
  unread: number;
}

export class BrowserTabs implements Tabs {
  readonly #database: Database;
  readonly #user: string;
  readonly #sessions: () => Promise<TabSession[]>;
  #release: Release | undefined;

  constructor(database: Database, user: string, sessions: () => Promise<TabSession[]>) {
    this.#database = database;
    this.#user = user;
    this.#sessions = sessions;
  }

  async take(
    name: string | undefined,
    signal: AbortSignal | undefined,
    report: (error: Error) => void,
  ): Promise<string> {
    // First, so that a database that cannot be used fails with no wait.
    await this.#database.transact("readonly", () => Promise.resolve());
    if (this.#database.wasDeleted) report(deletionError(this.#database));
    if (name !== undefined) {
      if (!await this.#lock(name)) await this.#lock(name, { signal });
      return name;
    }
    const topic = [this.#database.name, this.#user];
    const last = recall(topic);
    name = last && await this.#takeBack(last) ? last : await this.#takeAnother();
    remember(topic, name);
    return name;
  }

  async withUnsent(): Promise<string[]> {
    const unsent = (await this.#ofClosedTabs())
      .filter(({ unacknowledged, state }) => unacknowledged > 0 && state !== "refused");
    return [...new Set(unsent.map(({ name }) => name!))];
  }

  async borrow(name: string, onWanted: () => void, use: () => Promise<void>): Promise<void> {
    const release = await takeLock(this.#lockOf(name, "borrowed"), { ifAvailable: true }, onWanted);
    if (release) await use().finally(release);
  }

  async release(): Promise<void> {
    await this.#release?.();
  }

  /** The tab's last page may hold the lock for a moment more, or another tab may have borrowed it. */
  async #takeBack(name: string): Promise<boolean> {
    if (await this.#lock(name)) return true;
    const loan = this.#lockOf(name, "borrowed");
    const [start] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
    const isLikely = start?.type === "reload" || (await heldLocks()).has(loan);
    const signal = AbortSignal.timeout(isLikely ? RELOAD_WAIT_MS : NAVIGATION_WAIT_MS);
    const taken = this.#lock(name, { signal }).catch(() => false);
    // Stealing this tells the borrower to let go, however slow its timers are in the background.
    await (await takeLock(loan, { steal: true }))!();
    return await taken;
  }

  async #takeAnother(): Promise<string> {
    const need = ({ unacknowledged, unread }: TabSession): number =>
      2 * Math.sign(unacknowledged) + Math.sign(unread);
    // The newest comes first, among those whose need is the same.
    for (
      const { name } of (await this.#ofClosedTabs()).reverse().sort((a, b) => need(b) - need(a))
    ) {
      if (await this.#lock(name!)) return name!;
    }
    for (let number = 1;; number++) {
      if (await this.#lock(`(tab ${number})`)) return `(tab ${number})`;
    }
  }

  async #ofClosedTabs(): Promise<TabSession[]> {
    const [sessions, held] = await Promise.all([this.#sessions(), heldLocks()]);
    return sessions.filter(({ name = "" }) => TAB_NAME.test(name) && !held.has(this.#lockOf(name)));
  }

  async #lock(name: string, options: LockOptions = { ifAvailable: true }): Promise<boolean> {
    this.#release = await takeLock(this.#lockOf(name), options);
    return this.#release !== undefined;
  }

  #lockOf(name: string, kind: "name" | "borrowed" = "name"): string {
    return lockName(this.#database.name, this.#user, kind, name);
  }
}
