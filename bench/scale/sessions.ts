/** What a session costs as their number grows, beside bare sockets that do the same work. */
import { execSync } from "node:child_process";
import { DEFAULTS } from "../../limits.ts";
import { Lane } from "../harness/race.ts";
import type { Settings } from "../harness/settings.ts";
import { summarize, summarizeRatios } from "../harness/statistics.ts";
import { LOOPBACK } from "../harness/workloads.ts";
import { figure, judge, ratio, table, withSpread } from "../report/format.ts";
import type * as Crowd from "../roles/crowd.ts";
import { BURST } from "../roles/crowd_work.ts";

const CROWD = new URL("../roles/crowd.ts", import.meta.url);
const BARE_CROWD = new URL("../roles/bare_crowd.ts", import.meta.url);
/** One run of the largest crowd takes seconds, however short it is asked to be. */
const MAX_RUNS = 3;
/** A client has only so many ports from which to reach each of the server's. */
const SESSIONS_PER_PORT = 10_000;
const SPARE_DESCRIPTORS = 200;
const MOST_SESSIONS = Math.min(
  100_000,
  Number(execSync("ulimit -Hn").toString()) - SPARE_DESCRIPTORS || Infinity,
);

interface Row {
  name: string;
  sessions: number;
}

export const SESSION_ROWS: Row[] = [...new Set([100, 1000, 10_000, MOST_SESSIONS])]
  .filter((sessions) => sessions <= MOST_SESSIONS)
  .map((sessions) => ({ name: `${sessions.toLocaleString("en-US")} sessions`, sessions }));

async function startCrowd(lane: Lane, role: URL, total: number) {
  const side = role === CROWD ? "" : "bare ";
  const server = lane.spawn<typeof Crowd>(`${side}server`, role);
  const client = lane.spawn<typeof Crowd>(`${side}client`, role);
  const ports = Array.from({ length: Math.ceil(total / SESSIONS_PER_PORT) }, () => LOOPBACK);
  const urls = await server.call("listen", ports);
  const weigh = () => Promise.all([server.call("liveBytes"), client.call("liveBytes")]);

  // Only the second half is weighed: the first also pays for compiled code and shared pools.
  await client.call("open", urls, total / 2);
  const half = await weigh();
  await client.call("open", urls, total / 2);
  const [serverKiB, clientKiB] = (await weigh())
    .map((bytes, side) => (bytes - half[side]) / (total / 2) / 1024);

  async function chatter(ms: number, burst = BURST, inArrays = false): Promise<number> {
    await server.call("takeReceived");
    const { sent, seconds } = await client.call("chatter", ms, burst, inArrays);
    const received = await server.call("takeReceived");
    if (received !== sent) throw new Error(`${lane.label}: ${received} of ${sent} arrived`);
    return received / seconds;
  }

  async function resume(): Promise<number> {
    await client.call("expectCut");
    await server.call("cut");
    const ms = await client.call("resumeMs");
    // This proves that every session works, and resets its back-off for the next cut.
    await chatter(0, 1);
    return ms;
  }
  const samples = { rates: [] as number[], resumes: [] as number[] };
  return { server, serverKiB, clientKiB, chatter, resume, ...samples };
}

/** Resolves to the table's cells for one size, by the name of their line. */
async function measureCrowd({ name, sessions }: Row, settings: Settings) {
  console.error(`${name} …`);
  await using lane = new Lane(name, settings);
  const runs = Math.min(settings.runs, MAX_RUNS);
  const total = settings.short ? 2 * Math.ceil(sessions / 20) : sessions;
  const ours = await startCrowd(lane, CROWD, total);
  const idleMs = settings.short ? settings.runMs : 2 * DEFAULTS.heartbeatMs;
  const idleCpu = await ours.server.call("cpuPercent", idleMs);
  const bare = await startCrowd(lane, BARE_CROWD, total);

  for (const crowd of [ours, bare]) await crowd.chatter(settings.warmUpMs);
  const arrayRates = [];
  for (let run = 0; run < runs; run++) {
    for (const crowd of [ours, bare]) crowd.rates.push(await crowd.chatter(settings.runMs));
    arrayRates.push(await ours.chatter(settings.runMs, BURST, true));
  }
  const serverMiB = await ours.server.call("liveBytes") / 1024 / 1024;
  for (let run = 0; run < runs; run++) {
    for (const crowd of [ours, bare]) crowd.resumes.push(await crowd.resume());
  }

  const rate = summarizeRatios(ours.rates, bare.rates);
  const resume = summarizeRatios(ours.resumes, bare.resumes);
  if (sessions === 10_000) {
    judge("Share of the bare rate", rate.median, { atLeast: 0.5 });
    judge("Multiple of the bare time to resume", resume.median, { atMost: 3 });
  }
  return {
    ...settings.short && { "Sessions opened in this short run": figure(total) },
    "Server memory per idle session, KiB": ours.serverKiB.toFixed(1),
    "Client memory per idle session, KiB": ours.clientKiB.toFixed(1),
    "Server CPU while idle, % of a core": idleCpu.toFixed(1),
    "Messages of 64 B per second, in all": withSpread(summarize(ours.rates)),
    "That, as a share of bare sockets' rate": withSpread(rate, ratio),
    "The same share, with `sendAll`": withSpread(summarizeRatios(arrayRates, bare.rates), ratio),
    "Server memory after those, MiB in all": figure(serverMiB),
    "Time for all to resume, ms": withSpread(summarize(ours.resumes)),
    "That, as a multiple of bare sockets' time": withSpread(resume, ratio),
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
