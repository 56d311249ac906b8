/** What a session costs as their number grows. */
import { DEFAULTS } from "../../limits.ts";
import { Lane } from "../harness/race.ts";
import type { Settings } from "../harness/settings.ts";
import { summarize } from "../harness/statistics.ts";
import { LOOPBACK } from "../harness/workloads.ts";
import { figure, table, verdict, withSpread } from "../report/format.ts";
import type * as Crowd from "../roles/crowd.ts";

const CROWD = new URL("../roles/crowd.ts", import.meta.url);
const IDLE_TARGET_KIB = 16;
const BURST = 64;
/** One run of the largest crowd takes seconds, however short it is asked to be. */
const MAX_RUNS = 3;

interface Row {
  name: string;
  sessions: number;
}

export const SESSION_ROWS: Row[] = [100, 1000, 10_000].map((sessions) => ({
  name: `${sessions.toLocaleString("en-US")} sessions`,
  sessions,
}));

async function start(lane: Lane) {
  const server = lane.spawn<typeof Crowd>("server", CROWD);
  const client = lane.spawn<typeof Crowd>("client", CROWD);
  return { server, client, url: await server.call("listen", LOOPBACK) };
}

/** Resolves to the table's cells for one size, by the name of their line. */
async function measureCrowd({ name, sessions }: Row, settings: Settings) {
  console.error(`${name} …`);
  await using lane = new Lane(name, settings);
  const { server, client, url } = await start(lane);
  const weigh = () => Promise.all([server.call("liveBytes"), client.call("liveBytes")]);
  const runs = Math.min(settings.runs, MAX_RUNS);
  const total = settings.short ? sessions / 10 : sessions;

  // Only the second half is weighed: the first also pays for compiled code and shared pools.
  await client.call("open", url, total / 2);
  const half = await weigh();
  await client.call("open", url, total / 2);
  const [serverKiB, clientKiB] = (await weigh())
    .map((bytes, side) => (bytes - half[side]) / (total / 2) / 1024);
  const idleMs = settings.short ? settings.runMs : 2 * DEFAULTS.heartbeatMs;
  const idleCpu = await server.call("cpuPercent", idleMs);
  await server.call("takeReceived");

  async function chatter(ms: number, burst = BURST): Promise<number> {
    const { sent, seconds } = await client.call("chatter", ms, burst);
    const received = await server.call("takeReceived");
    if (received !== sent) throw new Error(`${name}: ${received} of ${sent} messages arrived`);
    return received / seconds;
  }
  const rates = [];
  await chatter(settings.warmUpMs);
  for (let run = 0; run < runs; run++) rates.push(await chatter(settings.runMs));
  const serverMiB = await server.call("liveBytes") / 1024 / 1024;

  const resumes = [];
  for (let run = 0; run < runs; run++) {
    await client.call("expectCut");
    await server.call("cut");
    resumes.push(await client.call("resumeMs"));
    // This proves that every session works, and resets its back-off for the next cut.
    await chatter(0, 1);
  }

  const memory = (kib: number) =>
    `${kib.toFixed(1)} (${verdict(kib, { atMost: IDLE_TARGET_KIB })})`;
  return {
    ...settings.short && { "Sessions opened in this short run": figure(total) },
    "Server memory per idle session, KiB": memory(serverKiB),
    "Client memory per idle session, KiB": memory(clientKiB),
    "Server CPU while idle, % of a core": idleCpu.toFixed(1),
    "Messages of 64 B per second, in all": withSpread(summarize(rates)),
    "Server memory after those, MiB in all": figure(serverMiB),
    "Time for all to resume, ms": withSpread(summarize(resumes)),
  };
}

export async function measureSessions(rows: Row[], settings: Settings): Promise<string> {
  const columns: Record<string, string>[] = [];
  for (const row of rows) columns.push(await measureCrowd(row, settings));
  return table(
    ["Measure", ...rows.map((row) => row.name)],
    Object.keys(columns[0]).map((line) => [line, ...columns.map((column) => column[line])]),
  );
}
