import assert from "node:assert/strict";
import { MAX_REDIAL_MS } from "../../limits.ts";
import { createClient, RefusedError, serve } from "../../mod.ts";
import { aborted, ANY_PORT, range, rejection, sleep, stage, test, until } from "../support/pair.ts";
import { libraryOn, SteadyClock } from "../support/steady_clock.ts";

test("callers carry on through redeploys, and each call runs exactly once", async () => {
  const ran = [];
  const work = async (n) => (ran.push(n), await sleep(n % 3), n);
  let server = await serve(ANY_PORT, { methods: { work } });
  const sessions = [];
  const client = createClient(server.url, { onSession: (session) => sessions.push(session.id) });
  let made = 0;
  let calling = true;
  const callers = Promise.all(
    range(20).map(async () => {
      for (let n; calling;) assert.equal(await client.call("work", n = made++), n);
    }),
  );
  for (const generation of [1, 2, 3]) {
    const target = ran.length + 100;
    await Promise.race([callers, until(() => ran.length > target)]);
    assert.equal(new Set(sessions).size, generation);
    await server.shutdown();
    server = await serve(server.url, { methods: { work } });
  }
  calling = false;
  await callers;
  await client.close();
  await server.shutdown();
  assert.deepEqual(ran.sort((a, b) => a - b), range(made));
  await assert.rejects(client.call("work", 0), { name: "SessionClosedError" });
});

test("after a crash, calls that had not started move over and the others are reported", async () => {
  let holding = false;
  const methods = {
    hold: (_, { signal }) => (holding = true, aborted(signal)),
    echo: (input) => input,
    async *each(items) {
      yield* items;
    },
  };
  await using t = await stage({ methods });
  let session;
  await using client = createClient(t.proxy.url, {
    onSession: (opened) => session = opened,
    beforeSend: (value) => `${value}!`,
  });
  const started = rejection(client.call("hold"));
  await until(() => holding);
  t.proxy.refuse();
  t.proxy.cut();
  await until(() => session.state === "reconnecting");
  const moved = [
    client.call("echo", "a"),
    Array.fromAsync(client.stream("each", ReadableStream.from(["b"]))),
  ];
  await t.replaceServer();
  t.proxy.restore();
  assert.deepEqual(await Promise.all(moved), ["a!", ["b!"]]);
  assert.equal((await started).outcome, "unknown");
});

test("a client with no server times its calls out, and closes at once", async () => {
  await using t = await stage();
  t.proxy.refuse();
  const client = createClient(t.proxy.url);
  await assert.rejects(client.call("any", 0, { timeoutMs: 20 }), { name: "TimeoutError" });
  await client.close();
});

test("a client that is closed before its first dial has failed does not wait for a server", async () => {
  await using t = await stage();
  t.proxy.refuse();
  const client = createClient(t.proxy.url, { closeTimeoutMs: Infinity });
  const failure = rejection(client.call("any"));
  await client.close();
  assert.equal((await failure).outcome, "not-started");
});

test("an idle client whose server has gone closes without it", async () => {
  await using t = await stage({ methods: { one: () => 1 } });
  const client = createClient(t.proxy.url, { closeTimeoutMs: Infinity });
  assert.equal(await client.call("one"), 1);
  t.proxy.refuse();
  t.proxy.cut();
  await client.close();
  await assert.rejects(client.call("one"), { name: "SessionClosedError" });
});

test("a refused client fails its call with the reason, and does not loop", async () => {
  using clock = new SteadyClock();
  await using t = await stage({ authenticate: () => Promise.reject(new RefusedError("banned")) });
  await using client = libraryOn(clock).createClient(t.proxy.url, { onError() {} });
  await assert.rejects(client.call("any"), { outcome: "not-started", message: /banned/ });
  await clock.pass(MAX_REDIAL_MS);
  // A redial would be ahead of this one in the proxy's queue.
  await assert.rejects(t.join(), /banned/);
  assert.equal(t.proxy.accepted, 2);
});

test("a running call can still call back after a redeploy has declined another", async () => {
  const [started, proceed] = [Promise.withResolvers(), Promise.withResolvers()];
  async function job(_, { session }) {
    started.resolve();
    await proceed.promise;
    return await session.call("progress");
  }
  await using t = await stage({ methods: { job, quick: () => "moved" } });
  await using client = createClient(t.proxy.url, { methods: { progress: () => "heard" } });
  const running = client.call("job");
  await started.promise;
  const shutdown = t.server.shutdown();
  await t.replaceServer();
  assert.equal(await client.call("quick"), "moved");
  proceed.resolve();
  assert.equal(await running, "heard");
  await shutdown;
});
