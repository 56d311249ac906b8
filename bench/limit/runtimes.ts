/** Holdfast's share of each runtime's own raw sockets, against the share that it reaches on Deno. */
import { spawnSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { makeMirror, type Mirror } from "../../tools/mirror.ts";
import { type Entrant, race } from "../harness/race.ts";
import type { Settings } from "../harness/settings.ts";
import { summarize, summarizeRatios } from "../harness/statistics.ts";
import {
  calls,
  type Contender,
  HOLDFAST,
  RAW,
  roundTrips,
  throughput,
} from "../harness/workloads.ts";
import { figure, judge, ratio, table, withSpread } from "../report/format.ts";
import type { Payload } from "../roles/messages.ts";
import { OVER_WEBSOCKET, overTls } from "./speed.ts";

const KiB = 1024;
const WORKER = new URL("../harness/worker.ts", import.meta.url);
const RAW_EVENTS = new URL("../drivers/raw_events.ts", import.meta.url);
/** Each runs TypeScript files from this version on. */
const OTHERS = { Node: "22.18", Bun: "1.5" };

interface Row {
  name: string;
  /** Holdfast and the raw sockets, each on the runtime that `on` puts it on. */
  entrants(on: (contender: Contender) => Contender): [Entrant, Entrant];
}

function oneWay(name: string, payload: Payload, holdfast = HOLDFAST, raw = RAW): Row {
  return {
    name,
    entrants: (on) => [throughput(on(holdfast), payload), throughput(on(raw), payload)],
  };
}

export const RUNTIME_ROWS: Row[] = [
  oneWay("TCP, 64 B", 64),
  oneWay("TCP, small object", "object"),
  oneWay("TCP, 4 KiB", 4 * KiB),
  oneWay("TCP, 64 KiB", 64 * KiB),
  {
    name: "TCP, round trips of 64 B",
    entrants: (on) => [roundTrips(on(HOLDFAST), 64, 1), roundTrips(on(RAW), 64, 1)],
  },
  oneWay("TLS, 64 KiB", 64 * KiB, overTls(HOLDFAST), overTls(RAW)),
  oneWay("WebSocket, 64 B", 64, OVER_WEBSOCKET),
  oneWay("WebSocket, small object", "object", OVER_WEBSOCKET),
  ...[1, 256].map((inFlight): Row => ({
    name: inFlight === 1 ? "Calls, one at a time" : `Calls, ${inFlight} in flight`,
    entrants: (on) => [calls(on(HOLDFAST), inFlight), roundTrips(on(RAW), "object", inFlight)],
  })),
];

export async function measureRuntimes(rows: Row[], settings: Settings): Promise<string[]> {
  const found = Object.entries(OTHERS).flatMap(([name, oldest]) => {
    const version = versionOf(name.toLowerCase());
    if (version.localeCompare(oldest, "en", { numeric: true }) >= 0) return [{ name, version }];
    if (process.env.CI === "true") throw new Error(`${name} ${oldest} is not on the PATH`);
    console.error(`ignored: ${name}, which needs version ${oldest} or later on the PATH`);
    return [];
  });
  if (found.length === 0) return [];
  using mirror = await makeMirror();
  const places = [(same: Contender) => same, ...found.map(({ name }) => placeOn(name, mirror))];
  const lines = [];
  for (const { name, entrants } of rows) {
    const rates = (await race(name, places.flatMap(entrants), settings))
      .map((samples) => samples.map(({ perSecond }) => perSecond));
    const sharesAt = (place: number) =>
      rates[2 * place].map((rate, run) => rate / rates[2 * place + 1][run]);
    for (const [place, runtime] of ["Deno", ...found.map(({ name }) => name)].entries()) {
      const ofDeno = summarizeRatios(sharesAt(place), sharesAt(0));
      if (place > 0) judge(runtime, ofDeno.median, { atLeast: 0.8 });
      lines.push([
        name,
        runtime,
        ...[0, 1].map((side) => figure(summarize(rates[2 * place + side]).median)),
        withSpread(summarize(sharesAt(place)), ratio),
        place === 0 ? "" : withSpread(ofDeno, ratio),
      ]);
    }
  }
  const heads = [
    "Work",
    "Runtime",
    "Holdfast, per s",
    "Raw, per s",
    "Share",
    "Of Deno's share",
  ];
  return [
    table(heads, lines),
    `With ${found.map(({ name, version }) => `${name} ${version}`).join(" and ")}.`,
  ];
}

function versionOf(program: string): string {
  return spawnSync(program, ["--version"], { encoding: "utf8" }).stdout?.trim().replace("v", "") ??
    "";
}

function placeOn(runtime: string, mirror: Mirror): (contender: Contender) => Contender {
  const copyOf = (file: URL): URL => pathToFileURL(mirror.pathOf(file));
  return (contender) => ({
    ...contender,
    name: `${contender.name} on ${runtime}`,
    driver: copyOf(contender.driver === RAW.driver ? RAW_EVENTS : contender.driver),
    command: (role) => [runtime.toLowerCase(), mirror.pathOf(WORKER), copyOf(role).href],
  });
}
