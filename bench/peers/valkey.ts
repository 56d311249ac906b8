/** The Valkey store: its throughput, what it asks of Valkey, and how long a failover takes. */
import { startValkey, type Valkey, valkeyMissing } from "../../tests/support/valkey.ts";
import { Lane } from "../harness/race.ts";
import { type Section, selected, type Settings } from "../harness/settings.ts";
import { summarize } from "../harness/statistics.ts";
import { LOOPBACK } from "../harness/workloads.ts";
import { figure, table, withSpread } from "../report/format.ts";
import type * as Crowd from "../roles/crowd.ts";
import type * as ValkeyServer from "../roles/valkey_server.ts";

const CROWD = new URL("../roles/crowd.ts", import.meta.url);
const SERVER = new URL("../roles/valkey_server.ts", import.meta.url);
const SMALL_BATCH = 64;
const LARGE_BATCH = 1000;
const MAX_RUNS = 3;

const ROWS = [
  { name: "Valkey, 1 session", sessions: 1 },
  { name: "Valkey, 100 sessions", sessions: 100 },
];

async function info(valkey: Valkey, section: string, pattern: RegExp): Promise<string> {
  const found = String(await valkey.command("INFO", section)).match(pattern);
  if (!found) throw new Error(`Valkey's INFO ${section} has nothing like ${pattern}`);
  return found[1];
}

/** Resolves to the table's cells for one crowd, by the name of their line. */
async function measureCrowd({ name, sessions }: typeof ROWS[number], settings: Settings) {
  console.error(`${name} …`);
  await using lane = new Lane(name, settings);
  const valkey = lane.use(await startValkey());
  const runs = Math.min(settings.runs, MAX_RUNS);
  let servers = 0;
  async function startServer(url: string) {
    const child = lane.spawn<typeof ValkeyServer>(`server ${++servers}`, SERVER);
    return { child, url: await child.call("listen", url, valkey.url) };
  }
  let [owner, standby] = await Promise.all([startServer(LOOPBACK), startServer(LOOPBACK)]);
  const clients = lane.spawn<typeof Crowd>("clients", CROWD);
  await clients.call("open", [owner.url, standby.url], sessions);
  let total = sessions;

  async function chatter(ms: number, batch: number): Promise<number> {
    const { sent } = await clients.call("chatter", ms, batch);
    await owner.child.call("delivered", total += sent);
    return sent;
  }
  const scriptCalls = async () => Number(await info(valkey, "commandstats", /evalsha:calls=(\d+)/));

  const cells: Record<string, string> = {};
  await chatter(settings.warmUpMs, SMALL_BATCH);
  for (const batch of [SMALL_BATCH, LARGE_BATCH]) {
    const rates = [];
    const trips = [];
    for (let run = 0; run < runs; run++) {
      const callsBefore = await scriptCalls();
      const start = performance.now();
      const sent = await chatter(settings.runMs, batch);
      rates.push(sent / (performance.now() - start) * 1000);
      trips.push((await scriptCalls() - callsBefore) / (sent / batch));
    }
    cells[`Messages per second, in batches of ${figure(batch)}`] = withSpread(summarize(rates));
    cells[`Round trips to Valkey per batch of ${figure(batch)}`] = withSpread(summarize(trips));
  }

  const failovers = [];
  for (let run = 0; run < runs; run++) {
    const start = performance.now();
    await owner.child.kill();
    [owner, standby] = [standby, owner];
    await chatter(0, 1);
    failovers.push(performance.now() - start);
    standby = await startServer(standby.url);
  }
  cells["Failover of every session, ms"] = withSpread(summarize(failovers));
  const version = /.*((?:valkey|redis)_version:\S+)/s;
  return { cells, version: (await info(valkey, "server", version)).replace("_version:", " ") };
}

export const VALKEY_SECTION: Section = {
  region: "valkey",
  runMs: 700,
  rows: ROWS,
  async measure(settings) {
    if (valkeyMissing) return ["The Valkey store was not measured: `valkey-server` is missing."];
    const rows = selected(ROWS, settings);
    const columns: Awaited<ReturnType<typeof measureCrowd>>[] = [];
    for (const row of rows) columns.push(await measureCrowd(row, settings));
    const [{ cells, version }] = columns;
    const lines = Object.keys(cells).map((line) => [line, ...columns.map((c) => c.cells[line])]);
    return [table(["Measure", ...rows.map((row) => row.name)], lines), `The server is ${version}.`];
  },
};
