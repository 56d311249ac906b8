/**
 * Valkey's contents as the commands that rebuild them, one to a line with percent-encoded words.
 * Unlike `DUMP`, that loads into any version of Valkey or Redis, and leaves out expiry times.
 */
import { Buffer } from "node:buffer";
import { createClient, RESP_TYPES } from "npm:@redis/client@^6.4.0";
import { freePort, startValkey } from "../support/valkey.ts";
import { eventually } from "../support/valkey_shards.ts";

/** A Valkey that never waits for the disk. A cluster is one node with every slot: its keys are the same. */
export async function startValkeyFor({ cluster } = {}) {
  const clustered = cluster ? ["--cluster-enabled", "yes", "--cluster-port", `${freePort()}`] : [];
  await using stack = new AsyncDisposableStack();
  const valkey = stack.use(await startValkey(["--appendonly", "no", ...clustered]));
  if (cluster) {
    await valkey.command("CLUSTER", "ADDSLOTSRANGE", "0", "16383");
    await eventually(async () => `${await valkey.command("CLUSTER", "INFO")}`.includes("state:ok"));
  }
  stack.move();
  return valkey;
}

async function withClient({ port }, use) {
  const client = await createClient({
    socket: { host: "127.0.0.1", port, reconnectStrategy: false },
    RESP: 2,
    maintNotifications: "disabled",
  }).connect();
  const typeMapping = { [RESP_TYPES.BLOB_STRING]: Buffer };
  try {
    return await use((...words) => client.sendCommand(words, { typeMapping }));
  } finally {
    client.destroy();
  }
}

const escape = (word) => encodeURI(Buffer.from(word).toString("latin1"));
const unescape = (word) => Buffer.from(decodeURI(word), "latin1");

export function dumpValkey(valkey) {
  return withClient(valkey, async (run) => {
    const commands = [];
    for (const key of (await run("KEYS", "*")).sort(Buffer.compare)) {
      const type = await run("TYPE", key);
      if (type === "hash") {
        const all = await run("HGETALL", key);
        while (all.length > 0) commands.push(["HSET", key, ...all.splice(0, 2)]);
      } else if (type === "zset") {
        const all = await run("ZRANGE", key, "0", "-1", "WITHSCORES");
        while (all.length > 0) commands.push(["ZADD", key, ...all.splice(0, 2).reverse()]);
      } else commands.push(["SADD", key, ...await run("SMEMBERS", key)]);
    }
    return commands.map((words) => `${words.map(escape).join(" ")}\n`).join("");
  });
}

export function loadValkey(valkey, text) {
  const commands = text.split(/\r?\n/).filter(Boolean).map((line) => line.split(" ").map(unescape));
  return withClient(valkey, (run) => Promise.all(commands.map((words) => run(...words))));
}
