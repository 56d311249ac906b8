/** Races that few seeds reach, written out so that they do not depend on any seed's story. */
import assert from "node:assert/strict";
import { connectOn } from "../../client/connect.ts";
import { serveOn } from "../../server/serve.ts";
import { Disk } from "./disk.ts";
import { Network } from "./network.ts";
import { Process, World } from "./world.ts";

const ADDRESS = "tcp://server:1";
/** Each scenario is played with this many different delays of the link and the disk. */
const TIMINGS = 20;

/** Plays a story between a connected client and server. `stored` says which has the disk. */
function scenario(name, stored, story, options = {}) {
  Deno.test(name, options, async () => {
    for (let seed = 0; seed < TIMINGS; seed++) {
      const world = new World(seed);
      await world.run(play(world, stored, story), 200_000);
    }
  });
}

async function play(world, stored, story) {
  const network = new Network(world, 0), disk = new Disk(world), errors = [], processes = {};
  const start = (side, begin, options) => {
    const process = processes[side] = new Process(world, network);
    return begin(process.runtime, ADDRESS, {
      ...options,
      resumeTimeoutMs: 60_000,
      store: [side, "both"].includes(stored) ? disk.storeFor(process) : undefined,
      onError: (error) => errors.push(error),
    });
  };
  const { promise: accepted, resolve: onSession } = Promise.withResolvers();
  const listener = await start("server", serveOn, { onSession });
  const client = await start("client", connectOn);
  await story({ client, server: await accepted, disk, network, world, processes, start });
  await listener.shutdown();
  assert.deepEqual(errors, []);
}

scenario(
  "a stored reader reaches the end of a session that is erased as it finishes the last message",
  "server",
  async ({ client, server, disk, world }) => {
    await client.send("last");
    await client.end();
    const read = [];
    for await (const message of server) {
      read.push(message);
      await client.close();
      await world.sleep(1_000);
      // The erasure now overtakes any attempt to read the channel's end back from the store.
      disk.slowReadMs = 1_000;
    }
    assert.deepEqual(read, ["last"]);
    await world.sleep(1_000);
    assert.deepEqual([...disk.keys.keys()], []);
  },
);

scenario(
  "a client that dials while its expired session is being erased does not bring it back",
  "both",
  async ({ server, disk, world, processes, start }) => {
    const key = `session/${server.id}`;
    disk.slowEraseMs = 2_000;
    await world.sleep(1_000);
    processes.client.crash();
    await world.until(() => server.state === "closed", 100);
    await world.sleep(100);
    assert.ok(disk.keys.has(key));
    const next = await start("client", connectOn, { onLost() {} });
    assert.equal(disk.keys.has(key), false);
    next.abort();
  },
);

scenario(
  "an abort that comes just after the peer's keeps the messages that were acknowledged",
  "server",
  async ({ client, server }) => {
    await client.send("acknowledged");
    await client.flush();
    client.abort();
    await server.closed;
    server.abort();
    const read = [];
    await assert.rejects(async () => {
      for await (const message of server) read.push(message);
    }, { reason: "aborted" });
    assert.deepEqual(read, ["acknowledged"]);
  },
);

scenario(
  "a client's ended session is erased when it is suspended just after its last message is read",
  "client",
  async ({ client, server, disk }) => {
    await server.send("last");
    await server.close();
    await client.closed;
    assert.deepEqual(await Array.fromAsync(client), ["last"]);
    await client.suspend();
    assert.deepEqual([...disk.keys.keys()], ["client/default"]);
  },
);

scenario(
  "a stored client whose link is cut just after WELCOME spools what it sends offline",
  "client",
  async ({ client, server, disk, network, world }) => {
    disk.slowCommitMs = 500;
    network.cut();
    network.cutsAfterAnswer = true;
    await world.until(() => server.stats.reconnects === 1, 10);
    network.cutsAfterAnswer = false;
    const outage = network.isolate("server:1", 40_000);
    await world.sleep(20_000);
    for (let count = 0; count < 6; count++) await client.send(new Uint8Array(2 ** 20));
    assert.equal(client.state, "reconnecting", "the sends waited for a link");
    await outage;
    const [received] = await Promise.all([Array.fromAsync(server), client.close()]);
    assert.equal(received.length, 6);
  },
);
