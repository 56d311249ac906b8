/** What sessions cost Valkey, on one primary and on a cluster whose replicas have every commit. */
import { setTimeout as sleep } from "node:timers/promises";
import { VALKEY_DEFAULTS } from "../../server_limits.ts";
import { startValkey, type Valkey, valkeyMissing } from "../../tests/support/valkey.ts";
import { ValkeyCluster } from "../../tests/support/valkey_shards.ts";
import { Lane, type Sample } from "../harness/race.ts";
import { type Section, selected, type Settings } from "../harness/settings.ts";
import { summarize } from "../harness/statistics.ts";
import { LOOPBACK } from "../harness/workloads.ts";
import { figure, table, withSpread } from "../report/format.ts";
import type * as Crowd from "../roles/crowd.ts";
import type * as ValkeyServer from "../roles/valkey_server.ts";

const CROWD = new URL("../roles/crowd.ts", import.meta.url);
const SERVER = new URL("../roles/valkey_server.ts", import.meta.url);
const MAX_RUNS = 3;

const ROWS = [
  { name: "One primary", isCluster: false },
  { name: "Three primaries, replicas: 1", isCluster: true },
];

/** What these primaries have used, in all. */
async function usageOf(primaries: Valkey[]) {
  const sum = async (...fields: string[]) => {
    const texts = await Promise.all(
      primaries.flatMap((node) => fields.map((field) => node.info(field))),
    );
    return texts.reduce((sum, text) => sum + parseFloat(text.replace("calls=", "") || "0"), 0);
  };
  return {
    calls: await sum("cmdstat_evalsha"),
    seconds: await sum("used_cpu_user", "used_cpu_sys"),
    bytes: await sum("used_memory_dataset"),
  };
}

/** Resolves to the table's cells for one layout, by the name of their line. */
async function measureLayout({ name, isCluster }: typeof ROWS[number], settings: Settings) {
  console.error(`${name} …`);
  await using lane = new Lane(name, settings);
  const cluster = isCluster ? lane.use(await ValkeyCluster.start([])) : undefined;
  const primaries = await cluster?.primaries() ?? [lane.use(await startValkey())];
  const sessions = settings.short ? 50 : 1000;
  const server = lane.spawn<typeof ValkeyServer>("server", SERVER);
  const clients = lane.spawn<typeof Crowd>("clients", CROWD);
  const url = await server.call(
    "listen",
    LOOPBACK,
    primaries[0].url,
    cluster && { cluster: true, replicas: 1 },
  );
  let total = sessions;
  const chatter = async (ms: number): Promise<number> => {
    const { sent } = await clients.call("chatter", ms, 1);
    await server.call("delivered", total += sent);
    return sent;
  };
  /** Runs some work, and resolves to what it took for each of the things that it counts. */
  const costOf = async (work: () => Promise<number>): Promise<Sample> => {
    const [before, start] = [await usageOf(primaries), performance.now()];
    const count = await work();
    const [ms, after] = [performance.now() - start, await usageOf(primaries)];
    const each = (key: keyof typeof after) => (after[key] - before[key]) / count;
    return {
      perSecond: 1000 * count / ms,
      calls: each("calls"),
      microseconds: 1e6 * each("seconds"),
      bytes: each("bytes"),
    };
  };

  const idleMs = settings.short ? settings.runMs : VALKEY_DEFAULTS.leaseMs;
  const idle = await costOf(() => sleep(idleMs, idleMs / 1000));
  const opening = await costOf(() => clients.call("open", url, sessions).then(() => sessions));
  await chatter(settings.warmUpMs);
  const runs: Sample[] = [];
  while (runs.length < Math.min(settings.runs, MAX_RUNS)) {
    runs.push(await costOf(() => chatter(settings.runMs)));
  }
  const spread = (metric: string) => withSpread(summarize(runs.map((run) => run[metric])));
  const commits = await cluster?.commits() ?? [1];
  const all = commits.reduce((sum, count) => sum + count);
  return {
    "Messages per second": spread("perSecond"),
    "Script calls per message": spread("calls"),
    "Primaries' CPU per message, µs": spread("microseconds"),
    "Each primary's share of the commits": commits.map((count) => (count / all).toFixed(2)).join(
      ", ",
    ),
    "Primaries' CPU to open a session, µs": figure(opening.microseconds),
    "Primaries' memory per idle session, B": figure(opening.bytes),
    "Script calls per second for an idle server": figure(idle.calls),
    "Primaries' CPU per second with that server, µs": figure(idle.microseconds),
  } as Record<string, string>;
}

export const CLUSTER_SECTION: Section = {
  region: "cluster",
  runMs: 3000,
  rows: ROWS,
  async measure(settings) {
    if (valkeyMissing) return ["Valkey Cluster was not measured: `valkey-server` is missing."];
    const rows = selected(ROWS, settings);
    const columns: Record<string, string>[] = [];
    for (const row of rows) columns.push(await measureLayout(row, settings));
    const lines = Object.keys(columns[0]).map((
      line,
    ) => [line, ...columns.map((cells) => cells[line])]);
    return [table(["Measure", ...rows.map((row) => row.name)], lines)];
  },
};
