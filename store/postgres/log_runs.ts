/** Runs the rules of logs on one connection: loads what they ask for, and saves what they change. */
import { LOG_SWEEP_STEP, POSTGRES_PAGE } from "../../server_limits.ts";
import { SLOTS_PER_MS } from "../logs/agenda.ts";
import { FEED_PREFIX } from "../logs/feed_rules.ts";
import { MAILBOX_PREFIX, totalsIn } from "../logs/mailbox.ts";
import type { Watchers } from "../logs/watchers.ts";
import { rowsOf } from "./changes.ts";
import { Excerpt, type Loaded, Wanted } from "./excerpt.ts";
import { loadLogs, lockLogs } from "./loading.ts";
import { foldPending } from "./pending.ts";
import { bytea, type Call, columnsOf, textOf } from "./queries.ts";

/** Some rules at work on one log. It may run several times, and must change nothing else. */
export type Work<T = unknown> = (excerpt: Excerpt) => T;

/** Runs it in a transaction, and resolves once that part of the transaction is done. */
export type WriteLog = <T>(key: string, work: Work<T>, size?: number) => Promise<T>;

/** What became of each piece of work on a log, or why none of it was done. */
export type LogOutcome = PromiseSettledResult<unknown>[] | "locked" | "has-pending";

interface Run {
  excerpt: Excerpt;
  outcome: LogOutcome;
}

/** Takes no lock. A feed includes what the SQL functions have added, and `isWhole` if that is all. */
export async function readLog<T>(
  call: Call,
  key: string,
  work: (excerpt: Excerpt, isWhole: boolean) => T,
): Promise<T> {
  for (const wanted = new Wanted(key, POSTGRES_PAGE.readBytes);;) {
    const excerpt = new Excerpt((await loadLogs(call, [wanted]))[0], wanted);
    try {
      const result = work(excerpt, key.startsWith(FEED_PREFIX) && foldPending(key, excerpt));
      if (!excerpt.hasMissed) return result;
    } catch (error) {
      if (!excerpt.hasMissed) throw error;
    }
  }
}

/** What some writes share. The first fills in `transactionId`, and the others fail outside it. */
export interface Writing {
  transactionId?: string;
  /** A writer, and its number for this write. */
  mark?: [string, number];
}

/** For a connection that is in a transaction. */
export async function writeLogs(
  call: Call,
  works: [key: string, works: Work[]][],
  waits: boolean,
  writing: Writing,
): Promise<LogOutcome[]> {
  const wanted = works.map(([key]) => new Wanted(key, POSTGRES_PAGE.writeBytes));
  const { transactionId: found, ids, loaded } = await lockLogs(call, wanted, waits);
  const transactionId = writing.transactionId ??= found, { mark = [null, null] } = writing;
  const locked = [...works.keys()].filter((at) => ids[at] !== undefined);
  const runs: Run[] = [];
  for (let left = locked; left.length > 0;) {
    for (const at of left) runs[at] = runAll(loaded[at], wanted[at], works[at][1]);
    left = left.filter((at) => runs[at].excerpt.hasMissed);
    if (left.length === 0) break;
    const more = await loadLogs(call, left.map((at) => wanted[at]));
    left.forEach((at, index) => loaded[at] = more[index]);
  }
  if (locked.length > 0) {
    const logs = locked.map((at) => [ids[at], ...stateOf(wanted[at].name, runs[at].excerpt)]);
    const rows = rowsOf(locked.map((at) => runs[at].excerpt.change));
    await call("save_logs", transactionId, ...mark, ...columnsOf(logs, 5), ...rows);
  }
  return works.map((_, at) => runs[at]?.outcome ?? "locked");
}

/** Work that throws is left out, and the rest runs again without it. */
function runAll(loaded: Loaded, wanted: Wanted, works: Work[]): Run {
  const outcome: PromiseSettledResult<unknown>[] = [];
  while (true) {
    const excerpt = new Excerpt(loaded, wanted);
    let at = -1;
    try {
      // A mailbox's totals are saved with it, so they have to be loaded.
      if (wanted.name.startsWith(MAILBOX_PREFIX)) totalsIn(excerpt);
      if (!foldPending(wanted.name, excerpt)) return { excerpt, outcome: "has-pending" };
      while (++at < works.length) {
        if (outcome[at]?.status === "rejected") continue;
        outcome[at] = { status: "fulfilled", value: works[at](excerpt) };
      }
      return { excerpt, outcome };
    } catch (reason) {
      if (excerpt.hasMissed) return { excerpt, outcome };
      if (at < 0) throw reason;
      outcome[at] = { status: "rejected", reason };
    }
  }
}

function stateOf(key: string, excerpt: Excerpt): unknown[] {
  const { cost = 0, acknowledged = 0 } = key.startsWith(MAILBOX_PREFIX) ? totalsIn(excerpt) : {};
  const state = excerpt.isEmpty ? "empty" : excerpt.isWiped ? "wiped" : "changed";
  return [state, excerpt.loaded.pending.at(-1)?.id ?? 0, cost, acknowledged];
}

/** How a kind of log reaches its rows. */
export interface LogAccess {
  read: Call;
  write: WriteLog;
  /** For upkeep, which one held log must not stop. It resolves to nothing if a transaction has the log. */
  writeUnlessLocked<T>(key: string, work: Work<T>): Promise<T | undefined>;
  /** By key. */
  watchers: Watchers;
}

/** The first logs in an agenda, each with how soon it is due. */
export async function firstDue(
  call: Call,
  agenda: string,
  prefix: string,
): Promise<[string, number][]> {
  const rows = await call<[Uint8Array, number, number]>("first_due", bytea(agenda), LOG_SWEEP_STEP);
  return rows.map(([key, slot, micros]) => [
    textOf(key).slice(prefix.length),
    Math.floor(slot / SLOTS_PER_MS) - Math.floor(micros / 1000),
  ]);
}
