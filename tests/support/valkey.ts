/** A real Valkey or Redis server on a port of its own, and the faults that it can have. */
import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "npm:@redis/client@^6.4.0";
import { freePort } from "./ports.ts";
import { tempFolder } from "./runtime.ts";

export const PROGRAM = ["valkey-server", "redis-server"].find((name) =>
  !spawnSync(name, ["-v"]).error
);

/** For a test's `ignore`. In CI a missing server fails the test instead. */
export const valkeyMissing = !PROGRAM && process.env.CI !== "true";

export { freePort };

/** `await using valkey = await startValkey()`. It syncs every write, unless `args` say otherwise. */
export async function startValkey(args: string[] = []): Promise<Valkey> {
  const valkey = new Valkey(args);
  await valkey.start();
  return valkey;
}

export class Valkey {
  readonly port = freePort();
  readonly url = `valkey://127.0.0.1:${this.port}`;
  readonly #folder = tempFolder();
  readonly #args: string[];
  #process: ChildProcess | undefined;
  #first: string[] = [];

  /** With a configuration, it is a Sentinel. */
  constructor(args: string[], sentinelConfiguration?: string) {
    this.#args = args;
    if (!sentinelConfiguration) return;
    this.#first = [`${this.#folder.path}/sentinel.conf`, "--sentinel"];
    writeFileSync(this.#first[0], sentinelConfiguration);
  }

  /** Starts it with whatever it had on disk, and resolves once it has loaded that. */
  async start(): Promise<void> {
    if (!PROGRAM) throw new Error("neither valkey-server nor redis-server is on PATH");
    this.#process = spawn(PROGRAM, [
      ...this.#first,
      ...[
        "--bind",
        "127.0.0.1",
        "--port",
        `${this.port}`,
        "--dir",
        this.#folder.path,
        "--save",
        "",
      ],
      ...["--appendonly", "yes", "--appendfsync", "always", ...this.#args],
    ], { stdio: ["ignore", "ignore", "inherit"] });
    for (const deadline = Date.now() + 60_000;; await sleep(10)) {
      try {
        return void await this.command("PING");
      } catch (error) {
        if (Date.now() < deadline) continue;
        await this.stop();
        throw error;
      }
    }
  }

  /** Kills it with SIGKILL. */
  async stop(): Promise<void> {
    const server = this.#process;
    this.#process = undefined;
    if (server?.kill("SIGKILL")) await once(server, "exit");
  }

  async restart(): Promise<void> {
    await this.stop();
    await this.start();
  }

  pause(): void {
    // On Deno, the child's own `kill` works only once.
    process.kill(this.#process!.pid!, "SIGSTOP");
  }

  resume(): void {
    process.kill(this.#process!.pid!, "SIGCONT");
  }

  /** Empties it, and leaves its connections open. */
  async wipe(): Promise<void> {
    await this.command("FLUSHALL");
  }

  /** One field of `INFO`, or `""` if it has none. */
  async info(field: string): Promise<string> {
    const text = String(await this.command("INFO", "everything"));
    return new RegExp(`^${field}:(.*?)\\r?$`, "m").exec(text)?.[1] ?? "";
  }

  /** Runs one command on a connection of its own. */
  async command(...words: string[]): Promise<unknown> {
    const client = createClient({
      socket: { host: "127.0.0.1", port: this.port, reconnectStrategy: false },
      maintNotifications: "disabled",
    });
    client.on("error", () => {});
    try {
      await client.connect();
      return await client.sendCommand(words);
    } finally {
      if (client.isOpen) client.destroy();
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
    this.#folder[Symbol.dispose]();
  }
}

/** A line to Valkey that carries about `bytesPerSecond` each way on each connection. */
export function slowLine(valkey: Valkey, bytesPerSecond: number) {
  const sockets = new Set<Deno.Conn>();
  const bridges: Promise<unknown>[] = [];
  const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const forward = async (from: Deno.Conn, to: Deno.Conn) => {
    const buffer = new Uint8Array(Math.ceil(bytesPerSecond / 50));
    try {
      for (let length; (length = await from.read(buffer)) !== null;) {
        if (line.swallows(bridgeOf.get(from))) continue;
        const delayMs = line.delayMs(buffer.subarray(0, length));
        if (delayMs > 0) await sleep(delayMs);
        for (let at = 0; at < length;) at += await to.write(buffer.subarray(at, length));
        await sleep(1000 * length / bytesPerSecond);
      }
    } catch {
      // One end has left.
    }
    for (const socket of [from, to]) if (sockets.delete(socket)) socket.close();
  };
  const bridgeOf = new WeakMap<Deno.Conn, number>();
  const line = {
    url: `valkey://127.0.0.1:${listener.addr.port}`,
    accepted: 0,
    /** Whether a connection, numbered from 0, carries nothing. */
    swallows: (_connection?: number) => false,
    /** How long a chunk is held up. */
    delayMs: (_chunk: Uint8Array) => 0,
    async [Symbol.asyncDispose]() {
      listener.close();
      await accepting;
      for (const socket of sockets) if (sockets.delete(socket)) socket.close();
      await Promise.all(bridges);
    },
  };
  const accepting: Promise<void> = (async () => {
    for await (const client of listener) {
      const server = await Deno.connect({ hostname: "127.0.0.1", port: valkey.port });
      for (const socket of [client, server]) {
        socket.setNoDelay(true);
        sockets.add(socket);
        bridgeOf.set(socket, line.accepted);
      }
      line.accepted++;
      bridges.push(forward(client, server), forward(server, client));
    }
  })();
  return line;
}
