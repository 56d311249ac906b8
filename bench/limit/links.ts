/** Sessions over links that are long or slow. */
import type { Duel } from "../harness/duel.ts";
import { type Line, startLine } from "../harness/line.ts";
import type { Entrant, Lane } from "../harness/race.ts";
import { LOOPBACK } from "../harness/workloads.ts";
import type * as Distant from "../roles/distant.ts";

const DISTANT = new URL("../roles/distant.ts", import.meta.url);
const LONG: Line = { roundTripMs: 300, bytesPerSecond: 125e6 };
const SLOW: Line = { roundTripMs: 100, bytesPerSecond: 50e3 };

async function start(lane: Lane, line: Line) {
  const server = lane.spawn<typeof Distant>("server", DISTANT);
  const client = lane.spawn<typeof Distant>("client", DISTANT);
  return { client, url: await startLine(await server.call("listen", LOOPBACK), line, lane) };
}

function download(name: string, how: "stream" | "channel"): Entrant {
  return {
    name,
    async start(lane) {
      const { client, url } = await start(lane, LONG);
      await client.call("dial", url);
      return (ms) => client.call("download", how, lane.settings.short ? 1 : ms / 4);
    },
  };
}

function callOver(name: string, line: Line): Entrant {
  return {
    name,
    async start(lane) {
      const { client, url } = await start(lane, line);
      return (ms) => client.call("callBesideUpload", url, lane.settings.short ? 0 : 4 * ms);
    },
  };
}

export const LINK_ROWS: Duel[] = [{
  name: "A call's stream, at a 300 ms round trip",
  metric: ["megabytesPerSecond", "MB/s"],
  holdfast: download("Holdfast", "stream"),
  baseline: download("A channel", "channel"),
  target: { atLeast: 0.8 },
}, {
  name: "A small call beside bulk, at 50 kB/s",
  metric: ["worstMs", "ms, worst"],
  holdfast: callOver("Holdfast", SLOW),
  baseline: {
    name: "One frame's time on that link",
    start: () =>
      Promise.resolve(() => Promise.resolve({ worstMs: 65_536e3 / SLOW.bytesPerSecond })),
  },
  target: { atMost: 1.5 },
}];
