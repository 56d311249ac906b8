/** What a start from a SQLite file costs as the sessions, or their backlog, grow. */
import type { Side } from "../../mod.ts";
import { Lane, type Sample } from "../harness/race.ts";
import type { Settings } from "../harness/settings.ts";
import { summarize } from "../harness/statistics.ts";
import { LOOPBACK } from "../harness/workloads.ts";
import { figure, table, withSpread } from "../report/format.ts";
import type * as Crowd from "../roles/crowd.ts";
import type * as Restart from "../roles/restart.ts";

const CROWD = new URL("../roles/crowd.ts", import.meta.url);
const RESTART = new URL("../roles/restart.ts", import.meta.url);
const MAX_RUNS = 3;
const MiB = 1024 * 1024;

interface Row {
  name: string;
  side: Side;
  sessions: number;
  megabytes: number;
}

function row(side: Side, sessions: number, megabytes: number): Row {
  const name = `Restart of a ${side}: ${sessions.toLocaleString("en-US")} stored, ${megabytes} MB`;
  return { name, side, sessions, megabytes };
}

export const RESTART_ROWS: Row[] = [
  row("server", 100, 0),
  row("server", 1000, 0),
  row("server", 10_000, 0),
  row("server", 100, 20),
  row("server", 100, 200),
  row("client", 1, 0),
  row("client", 1, 20),
  row("client", 1, 200),
];

async function measureRestart(row: Row, settings: Settings): Promise<string[]> {
  console.error(`${row.name} …`);
  await using lane = new Lane(row.name, settings);
  const share = settings.short ? 10 : 1;
  const sessions = Math.ceil(row.sessions / share);
  const backlogBytes = row.megabytes * 1e6 / share;
  const file = `${lane.folder()}/store.db`;
  const url = row.side === "server" ? LOOPBACK : `unix://${file}.absent`;

  const first = lane.spawn<typeof Restart>("first start", RESTART);
  const bound = await first.call("start", row.side, url, file);
  if (row.side === "server") {
    const clients = lane.spawn<typeof Crowd>("clients", CROWD);
    await clients.call("open", bound, sessions);
    await clients.kill();
  }
  await first.call("fill", backlogBytes);
  await first.kill();

  const samples: Sample[] = [];
  for (let run = 0; run < Math.min(settings.runs, MAX_RUNS); run++) {
    const next = lane.spawn<typeof Restart>(`restart ${run + 1}`, RESTART);
    const sample = await next.call("restart", row.side, url, file, sessions);
    if (sample.backlogBytes !== backlogBytes) {
      throw new Error(`${row.name}: ${sample.backlogBytes} of ${backlogBytes} bytes came back`);
    }
    samples.push(sample);
    await next.kill();
  }
  const cell = (quantity: string, unit: number) =>
    withSpread(summarize(samples.map((sample) => sample[quantity] / unit)));
  return [
    row.side,
    figure(sessions),
    figure(backlogBytes / 1e6),
    cell("ms", 1),
    cell("liveBytes", MiB),
    cell("residentBytes", MiB),
  ];
}

export async function measureRestarts(rows: Row[], settings: Settings): Promise<string> {
  const lines = [];
  for (const row of rows) lines.push(await measureRestart(row, settings));
  const head = ["Side", "Sessions", "Backlog, MB", "Restart, ms", "Memory, MiB", "Resident, MiB"];
  return table(head, lines);
}
