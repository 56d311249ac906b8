/** The libraries in the race. Their packages belong to `drivers/deno.json`, not to the project. */
import { execFileSync, spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import manifest from "../../deno.json" with { type: "json" };
import { denoCommand } from "../harness/child.ts";
import * as workloads from "../harness/workloads.ts";
import { lockedVersion } from "../report/environment.ts";
import { startNatsServer } from "./nats_server.ts";

export interface Peer extends workloads.Contender {
  /** A program that must be on the PATH. */
  program?: string;
  version: string;
  /** What becomes of the messages that are under way when the link is cut. */
  onCut: string;
}

const DRIVERS = new URL("drivers/", import.meta.url);
const WORKER = "../../harness/worker.ts";
const CONFIG = ["--config", fileURLToPath(new URL("deno.json", DRIVERS)), "--frozen"];
/** Inside node_modules, so that Git ignores the bundles and Node finds the addon from them. */
const BUNDLES = new URL("node_modules/.bundles/", DRIVERS);

/** `undefined` if the program is not installed. */
export function programVersion(program: string): string | undefined {
  const { error, stdout } = spawnSync(program, ["--version"], { encoding: "utf8" });
  return error ? undefined : stdout.match(/\d[\d.]*/)?.[0];
}

function fromNpm(file: string, name: string) {
  return {
    driver: new URL(file, DRIVERS),
    command: (role: URL, flags: string[] = []) => denoCommand(role, [...CONFIG, ...flags]),
    version: `${name} ${lockedVersion(name, new URL("deno.lock", DRIVERS))}`,
  };
}

/** A library that runs on Node, from bundles, since Node 20 does not run TypeScript. */
function onNode(file: string, role: string, config: string[] = CONFIG) {
  const bundleOf = (source: string) =>
    new URL(source.replace(/^.*\/|\.ts$/g, "") + ".mjs", BUNDLES);
  return {
    program: "node",
    driver: bundleOf(file),
    prepare() {
      for (const source of [WORKER, `../../roles/${role}`, file]) {
        const paths = [bundleOf(source), new URL(source, DRIVERS)].map((url) => fileURLToPath(url));
        execFileSync(Deno.execPath(), ["bundle", "--quiet", ...config, "--output", ...paths]);
      }
      return {};
    },
    command: () => ["node", "--expose-gc", fileURLToPath(bundleOf(WORKER)), bundleOf(role).href],
  };
}

export const HOLDFAST: Peer = {
  ...workloads.HOLDFAST,
  version: manifest.version,
  onCut: "Sent again",
};

export const RAW: Peer = { ...workloads.RAW, version: `Deno ${Deno.version.deno}`, onCut: "Lost" };

export const WEBSOCKET: Peer = { ...workloads.WEBSOCKET, version: RAW.version, onCut: "Lost" };

export const SOCKET_IO: Peer = {
  name: "Socket.IO",
  ...fromNpm("socket_io.ts", "socket.io"),
  onCut: "Sent again from server to client; lost the other way",
};

export const RIVER: Peer = {
  name: "River",
  ...fromNpm("river.ts", "@replit/river"),
  onCut: "Sent again",
};

export const GRPC: Peer = {
  name: "grpc-js",
  ...fromNpm("grpc.ts", "@grpc/grpc-js"),
  onCut: "Lost; the stream fails",
};

export const ZEROMQ: Peer = {
  name: "ZeroMQ",
  ...fromNpm("zeromq.ts", "zeromq"),
  ...onNode("zeromq.ts", "traffic.ts"),
  onCut: "Lost",
};

export const NATS: Peer = {
  name: "NATS core",
  ...fromNpm("nats.ts", "@nats-io/transport-node"),
  program: "nats-server",
  prepare: startNatsServer,
  onCut: "Lost",
};

export const JETSTREAM: Peer = {
  name: "JetStream",
  ...fromNpm("jetstream.ts", "@nats-io/jetstream"),
  program: "nats-server",
  prepare: startNatsServer,
  onCut: "Read again from the stream; a publish fails and can be retried",
};

export const PEERS = [HOLDFAST, RAW, WEBSOCKET, ZEROMQ, NATS, JETSTREAM, SOCKET_IO, RIVER, GRPC];

export const HOLDFAST_ON_SQLITE: Peer = {
  ...HOLDFAST,
  name: "Holdfast, syncing every commit",
  driver: new URL("../drivers/sqlite.ts", import.meta.url),
  prepare: (lane) => ({ folder: lane.folder() }),
};

export const JETSTREAM_ON_FILE: Peer = {
  ...JETSTREAM,
  name: "JetStream, syncing in the background",
};

export const HOLDFAST_IN_ARRAYS: Peer = { ...HOLDFAST, ...workloads.IN_ARRAYS };

export const SOCKET_IO_IN_ARRAYS: Peer = {
  ...SOCKET_IO,
  ...fromNpm("socket_io_arrays.ts", "socket.io"),
  name: "Socket.IO, in arrays",
};

export const HOLDFAST_OVER_HTTP: Peer = {
  ...HOLDFAST,
  name: "Holdfast over HTTP",
  driver: new URL("../drivers/holdfast_http.ts", import.meta.url),
};

export const SOCKET_IO_POLLING: Peer = {
  ...SOCKET_IO,
  ...fromNpm("socket_io_polling.ts", "socket.io"),
  name: "Socket.IO, long-polling",
};

export const SOCKET_IO_ON_NODE: Peer = {
  ...SOCKET_IO,
  ...onNode("socket_io.ts", "audience.ts"),
  name: "Socket.IO on Node",
};

export const HOLDFAST_ON_NODE: Peer = {
  ...HOLDFAST,
  ...onNode("../../drivers/holdfast.ts", "audience.ts", []),
  name: "Holdfast on Node",
};

export const HOLDFAST_AFTER_CALL: Peer = {
  ...HOLDFAST,
  name: "Holdfast, after a call",
  driver: new URL("../drivers/holdfast_after_call.ts", import.meta.url),
};

export const RAW_ROOM: Peer = {
  ...RAW,
  driver: new URL("../drivers/raw_room.ts", import.meta.url),
};

export const BUN_PUBLISH: Peer = {
  name: "Bun's publish",
  program: "bun",
  version: "Built in",
  driver: new URL("../drivers/bun_publish.ts", import.meta.url),
  command: (role) => ["bun", fileURLToPath(new URL(WORKER, DRIVERS)), role.href],
  onCut: "Lost",
};
