import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Lane } from "../harness/race.ts";

/** Starts `nats-server` with JetStream on a free loopback port, for as long as the lane lasts. */
export function startNatsServer(lane: Lane): Promise<{ url: string }> {
  const folder = lane.folder();
  const args = ["--addr", "127.0.0.1", "--port", "-1", "--jetstream", "--store_dir", folder];
  const server = spawn("nats-server", args, { stdio: ["ignore", "ignore", "pipe"] });
  const closed = once(server, "close");
  lane.defer(async () => {
    server.kill();
    await closed;
  });
  return new Promise((resolve, reject) => {
    const log: string[] = [];
    closed.then(() => reject(new Error(`nats-server ended:\n${log.join("\n")}`)), reject);
    createInterface({ input: server.stderr }).on("line", (line) => {
      log.push(line);
      const address = line.match(/Listening for client connections on (\S+)/)?.[1];
      if (address) resolve({ url: `nats://${address}` });
    });
  });
}
