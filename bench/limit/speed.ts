/** Holdfast against the fastest that the same work can go without it. */
import { makeCertificates } from "../../tests/support/certificates.ts";
import { ARRAY_LENGTH } from "../drivers/driver.ts";
import type { Duel } from "../harness/duel.ts";
import type { Entrant } from "../harness/race.ts";
import {
  calls,
  type Contender,
  HOLDFAST,
  IN_ARRAYS,
  LOOPBACK,
  RAW,
  roundTrips,
  throughput,
  WEBSOCKET,
} from "../harness/workloads.ts";
import type * as Bulk from "../roles/bulk.ts";

const KiB = 1024;
const MESSAGES: Duel["metric"] = ["perSecond", "messages/s"];
const MEGABYTES: Duel["metric"] = ["megabytesPerSecond", "MB/s"];
const BULK = new URL("../roles/bulk.ts", import.meta.url);

export function overTls(contender: Contender, name = contender.name): Contender {
  const prepare = async () => {
    const { cert, key, ca } = await makeCertificates();
    return { url: "tls://127.0.0.1:0", tls: { cert, key, caCerts: [ca] } };
  };
  return { ...contender, name, prepare };
}

export const OVER_WEBSOCKET: Contender = {
  ...HOLDFAST,
  prepare: () => ({ url: "ws://127.0.0.1:0" }),
};

function underBulk(name: string, placement: Bulk.Placement): Entrant {
  return {
    name,
    async start(lane) {
      const server = lane.spawn<typeof Bulk>("server", BULK);
      const client = lane.spawn<typeof Bulk>("client", BULK);
      await client.call("dial", await server.call("listen", LOOPBACK, placement));
      return (ms) => client.call("measure", ms, placement);
    },
  };
}

function oneWay(
  name: string,
  payload: number | "object",
  atLeast: number,
  [holdfast, baseline] = [HOLDFAST, RAW],
): Duel {
  return {
    name,
    metric: payload === "object" || payload < KiB ? MESSAGES : MEGABYTES,
    holdfast: throughput(holdfast, payload),
    baseline: throughput(baseline, payload),
    target: { atLeast },
  };
}

const inFolder: Contender["prepare"] = (lane) => ({ folder: lane.folder() });
const ON_SQLITE: Contender = {
  name: "One by one",
  driver: new URL("../drivers/sqlite.ts", import.meta.url),
  prepare: inFolder,
};

const REUSING: Contender = { ...HOLDFAST, prepare: () => ({ reuse: true }) };
const ECHOES = { ...HOLDFAST, name: "Echoed messages" };

export const SPEED_ROWS: Duel[] = [
  oneWay("TCP, 64 B", 64, 0.5),
  oneWay("TCP, small object", "object", 0.8),
  oneWay("TCP, 64 B, in arrays", 64, 0.7, [IN_ARRAYS, RAW]),
  oneWay("TCP, small object, in arrays", "object", 0.9, [IN_ARRAYS, RAW]),
  {
    name: "An echo on SQLite, in arrays",
    metric: MESSAGES,
    holdfast: roundTrips({ ...IN_ARRAYS, prepare: inFolder }, "object", 4 * ARRAY_LENGTH),
    baseline: roundTrips(ON_SQLITE, "object", 64),
    target: { atLeast: 50 },
  },
  oneWay("TCP, 4 KiB", 4 * KiB, 0.6),
  oneWay("TCP, 64 KiB", 64 * KiB, 0.7),
  oneWay("TCP, 4 KiB, with `reuse`", 4 * KiB, 0.8, [REUSING, RAW]),
  oneWay("TCP, 64 KiB, with `reuse`", 64 * KiB, 0.8, [REUSING, RAW]),
  {
    name: "TCP, round trips of 64 B",
    metric: ["perSecond", "round trips/s"],
    holdfast: roundTrips(HOLDFAST, 64, 1),
    baseline: roundTrips(RAW, 64, 1),
    target: { atLeast: 0.85 },
  },
  oneWay("TLS, 64 KiB", 64 * KiB, 0.7, [overTls(HOLDFAST), overTls(RAW, "Raw TLS")]),
  oneWay("WebSocket, 64 B", 64, 3, [OVER_WEBSOCKET, WEBSOCKET]),
  oneWay("WebSocket, small object", "object", 3, [OVER_WEBSOCKET, WEBSOCKET]),
  {
    name: "Calls, one at a time",
    metric: ["p50", "µs, p50"],
    holdfast: calls(HOLDFAST, 1),
    baseline: roundTrips(ECHOES, "object", 1),
    target: { atMost: 1.3 },
  },
  {
    name: "Calls, 256 in flight",
    metric: ["perSecond", "calls/s"],
    holdfast: calls(HOLDFAST, 256),
    baseline: roundTrips(ECHOES, "object", 256),
    target: { atLeast: 1 / 3 },
  },
  {
    name: "Calls beside a bulk channel",
    metric: ["p99", "µs, p99"],
    holdfast: underBulk("Holdfast", "beside"),
    baseline: underBulk("Behind the bulk", "behind"),
    target: { atMost: 0.2 },
  },
];
