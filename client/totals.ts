import type { SessionStats } from "../endpoint/api/session_types.ts";

const TRAFFIC = ["sentMessages", "sentBytes", "receivedMessages", "receivedBytes"] as const;
const SUMS = ["retransmitted", "bufferedBytes", ...TRAFFIC] as const;

export type Totals = Pick<SessionStats, typeof SUMS[number]>;

/** The counters of several sessions together. */
export function totalOf(all: Partial<Totals>[]): Totals {
  const sumOf = (name: keyof Totals) => all.reduce((sum, stats) => sum + (stats[name] ?? 0), 0);
  return Object.fromEntries(SUMS.map((name) => [name, sumOf(name)])) as Totals;
}
