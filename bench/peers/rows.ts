/** The races. A new one needs only an entry here: the table and the chart follow. */
import type { Entrant } from "../harness/race.ts";
import { calls, roundTrips, storedThroughput, throughput } from "../harness/workloads.ts";
import { broadcast, idleMemory, paced } from "./broadcast.ts";
import {
  BUN_PUBLISH,
  GRPC,
  HOLDFAST,
  HOLDFAST_AFTER_CALL,
  HOLDFAST_IN_ARRAYS,
  HOLDFAST_ON_NODE,
  HOLDFAST_ON_SQLITE,
  HOLDFAST_OVER_HTTP,
  JETSTREAM,
  JETSTREAM_ON_FILE,
  NATS,
  type Peer,
  PEERS,
  RAW,
  RAW_ROOM,
  RIVER,
  SOCKET_IO,
  SOCKET_IO_IN_ARRAYS,
  SOCKET_IO_ON_NODE,
  SOCKET_IO_POLLING,
  ZEROMQ,
} from "./contenders.ts";
import { recovery } from "./recovery.ts";

export interface Row {
  name: string;
  /** Whether the README quotes it. */
  headline?: boolean;
  /** The quantity that is compared, and its unit. */
  metric: [string, string];
  /** A second quantity, shown beside it. */
  aside?: [string, string];
  better: "higher" | "lower";
  /** Holdfast comes first. */
  peers: Peer[];
  entrant(peer: Peer): Entrant;
  /** How many times better than this peer Holdfast aims to be, if it has an aim. */
  lead?(peer: Peer): number | undefined;
}

const FRAMEWORKS = [SOCKET_IO, RIVER, GRPC];

function small(name: string, payload: 64 | "object"): Row {
  return {
    name,
    headline: true,
    metric: ["perSecond", "messages/s"],
    better: "higher",
    peers: PEERS,
    entrant: (peer) => throughput(peer, payload),
    lead: (peer) => peer === RAW ? undefined : FRAMEWORKS.includes(peer) ? 10 : 1,
  };
}

function large(name: string, bytes: number): Row {
  return {
    name,
    metric: ["megabytesPerSecond", "MB/s"],
    better: "higher",
    peers: PEERS,
    entrant: (peer) => throughput(peer, bytes),
    lead: (peer) => peer === RAW ? undefined : 1,
  };
}

export const ROWS: Row[] = [
  small("Small objects", "object"),
  {
    name: "Calls, 256 in flight",
    headline: true,
    metric: ["perSecond", "calls/s"],
    better: "higher",
    peers: [HOLDFAST, NATS, ...FRAMEWORKS],
    entrant: (peer) => calls(peer, 256),
    lead: (peer) => FRAMEWORKS.includes(peer) ? 5 : undefined,
  },
  {
    ...small("Small objects, in arrays of 512", "object"),
    peers: [HOLDFAST_IN_ARRAYS, SOCKET_IO_IN_ARRAYS, RAW],
    lead: undefined,
  },
  small("Messages of 64 B", 64),
  large("Messages of 4 KiB", 4096),
  { ...large("Messages of 64 KiB", 65_536), headline: true },
  {
    name: "Round trip of 64 B",
    headline: true,
    metric: ["p50", "µs, p50"],
    aside: ["p99", "µs, p99"],
    better: "lower",
    peers: PEERS,
    entrant: (peer) => roundTrips(peer, 64, 1),
    lead: (peer) => [...FRAMEWORKS, JETSTREAM].includes(peer) ? 1 : undefined,
  },
  {
    name: "Recovery from a cut",
    metric: ["silenceMs", "ms of silence"],
    aside: ["lost", "messages lost"],
    better: "lower",
    peers: [HOLDFAST, ZEROMQ, NATS, JETSTREAM, SOCKET_IO, RIVER],
    entrant: recovery,
  },
];

function overHttp(name: string, unit: string, entrant: Row["entrant"]): Row {
  return {
    name: `Over HTTP, ${name}`,
    metric: ["perSecond", unit],
    better: "higher",
    peers: [HOLDFAST_OVER_HTTP, SOCKET_IO_POLLING],
    entrant,
    lead: () => 3,
  };
}

export const HTTP_ROWS: Row[] = [
  overHttp("small objects", "messages/s", (peer) => throughput(peer, "object")),
  overHttp("calls, 256 in flight", "calls/s", (peer) => calls(peer, 256)),
  overHttp("calls, one at a time", "calls/s", (peer) => calls(peer, 1)),
];

function durable(name: string, inFlight: number, lead?: number): Row {
  return {
    name,
    headline: true,
    metric: ["perSecond", "messages/s"],
    better: "higher",
    peers: [HOLDFAST_ON_SQLITE, JETSTREAM_ON_FILE],
    entrant: (peer) => storedThroughput(peer, inFlight),
    lead: () => lead,
  };
}

export const DURABLE_ROWS: Row[] = [
  durable("On disk, 1,000 sends in flight", 1000, 10),
  durable("On disk, one send at a time", 1),
];

function toMembers(name: string, burst: number): Row {
  return {
    name,
    headline: true,
    metric: ["perSecond", "deliveries/s"],
    better: "higher",
    peers: [HOLDFAST, SOCKET_IO, SOCKET_IO_ON_NODE],
    entrant: (peer) => broadcast(peer, 1000, burst),
    lead: () => 3,
  };
}

function cpu(name: string, everyMs: number): Row {
  return {
    name,
    headline: true,
    metric: ["cpuMicroseconds", "µs"],
    better: "lower",
    peers: [HOLDFAST, HOLDFAST_ON_NODE, SOCKET_IO_ON_NODE, RAW_ROOM, BUN_PUBLISH],
    entrant: (peer) => paced(peer, 1000, everyMs),
    lead: (peer) => peer === SOCKET_IO_ON_NODE ? 1 : undefined,
  };
}

export const BROADCAST_ROWS: Row[] = [
  toMembers("Broadcast to 1,000, in bursts of 32", 32),
  toMembers("Broadcast to 1,000, one at a time", 1),
  cpu("Server CPU for a delivery, 20 a second", 50),
  cpu("Server CPU for a delivery, one a second", 1000),
  {
    name: "Server memory for an idle client",
    headline: true,
    metric: ["kibibytes", "KiB"],
    better: "lower",
    peers: [
      HOLDFAST,
      HOLDFAST_AFTER_CALL,
      HOLDFAST_ON_NODE,
      SOCKET_IO,
      SOCKET_IO_ON_NODE,
      RAW_ROOM,
    ],
    entrant: (peer) => idleMemory(peer, 2500),
  },
];
