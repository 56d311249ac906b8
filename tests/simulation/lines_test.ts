/** Sessions over a link of a given speed and length, in virtual time. */
import assert from "node:assert/strict";
import { connectOn } from "../../client/connect.ts";
import { serveOn } from "../../server/serve.ts";
import { Network } from "./network.ts";
import { Process, World } from "./world.ts";

const ADDRESS = "tcp://server:1";
const CHUNK = new Uint8Array(60_000);
const MiB = 1024 * 1024;

function onLine(name, line, story) {
  Deno.test(name, async () => {
    const world = new World(1);
    await world.run(play(world, line, story), 600_000);
  });
}

async function play(world, line, story) {
  const network = new Network(world, 0);
  network.line = line;
  const seen = { messages: 0, yielded: 0 };
  const both = { windowBytes: 8 * MiB, onLost() {} };
  const server = await serveOn(new Process(world, network).runtime, ADDRESS, {
    ...both,
    onError() {},
    methods: {
      ping() {},
      async *chunks() {
        for (;; seen.yielded++) yield CHUNK;
      },
    },
    async onSession(session) {
      for await (const _ of session) seen.messages++;
    },
  });
  const { runtime } = new Process(world, network);
  const client = await connectOn(runtime, ADDRESS, both);
  const msTo = async (work) => {
    const start = runtime.clock.now();
    await work();
    return runtime.clock.now() - start;
  };
  await story({ client, seen, world, msTo });
  client.abort();
  await server.shutdown();
}

function forever(step) {
  (async () => {
    while (true) await step();
  })().catch(() => {});
}

async function read(stream, bytes) {
  for (let left = bytes; left > 0; left -= CHUNK.length) await stream.next();
}

onLine(
  "a small call beside bulk on a slow link waits for about one frame",
  { delayMs: 50, bytesPerMs: 50 },
  async ({ client, world, msTo }) => {
    forever(() => client.send(CHUNK));
    for (let call = 0; call < 10; call++) {
      await world.sleep(170);
      const ms = await msTo(() => client.call("ping"));
      assert.ok(ms < 2000, `call ${call} took ${ms} ms`);
    }
  },
);

onLine(
  "calls that would fill a slow link leave a channel its turns",
  { delayMs: 50, bytesPerMs: 200 },
  async ({ client, seen, world }) => {
    for (let caller = 0; caller < 20; caller++) {
      forever(() => client.call("ping", new Uint8Array(3000)));
      await world.sleep(20);
    }
    forever(() => client.send(CHUNK));
    await world.sleep(12_000);
    assert.ok(seen.messages >= 20, `${seen.messages} messages arrived`);
  },
);

onLine(
  "a stream on a long link runs as far ahead as its reader needs",
  { delayMs: 150, bytesPerMs: 100_000 },
  async ({ client, seen, world, msTo }) => {
    const stream = client.stream("chunks")[Symbol.asyncIterator]();
    await stream.next();
    await world.sleep(5000);
    assert.ok(seen.yielded * CHUNK.length < MiB);
    // The first window alone would take 64 round trips.
    const ms = await msTo(() => read(stream, 32 * MiB));
    assert.ok(ms < 20 * 300, `it took ${ms} ms`);
  },
);

onLine(
  "streams that grew and then stalled leave the next one its window",
  { delayMs: 30, bytesPerMs: 100_000 },
  async ({ client, msTo }) => {
    for (let index = 0; index < 16; index++) {
      const ms = await msTo(() => read(client.stream("chunks")[Symbol.asyncIterator](), 4 * MiB));
      assert.ok(ms < 30 * 60, `stream ${index} took ${ms} ms`);
    }
  },
);
