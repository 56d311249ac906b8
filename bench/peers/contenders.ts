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

/** Node 20 does not run TypeScript. */
function bundleForNode() {
  for (const source of ["../../harness/worker.ts", "../../roles/traffic.ts", "zeromq.ts"]) {
    const output = new URL(source.replace(/^.*\/|\.ts$/g, "") + ".mjs", BUNDLES);
    const paths = [output, new URL(source, DRIVERS)].map((url) => fileURLToPath(url));
    execFileSync(Deno.execPath(), ["bundle", "--quiet", ...CONFIG, "--output", ...paths]);
  }
  return {};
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
  program: "node",
  version: fromNpm("zeromq.ts", "zeromq").version,
  driver: new URL("zeromq.mjs", BUNDLES),
  prepare: bundleForNode,
  command: () => [
    "node",
    fileURLToPath(new URL("worker.mjs", BUNDLES)),
    new URL("traffic.mjs", BUNDLES).href,
  ],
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
