/** How sessions leave a server on Valkey that is shutting down. */
import assert from "node:assert/strict";
import { createClient, serve } from "../../mod.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { hasSettled } from "../support/barriers.ts";
import { clusterTest, sharedTest } from "../support/cluster.ts";
import { aborted, ANY_PORT, MiB, range, rejection, take, until } from "../support/pair.ts";

const NO_HURRY = { timeoutMs: 600_000 };

/** Methods that say which server ran them. `slow` runs until `finish()`. */
function methodsOf(name, ran = []) {
  const [started, finished] = [Promise.withResolvers(), Promise.withResolvers()];
  const methods = {
    slow: () => (started.resolve(), finished.promise.then(() => name)),
    note: (input) => (ran.push([name, input]), name),
    async *twice(input) {
      yield* [[name, input], [name, input]];
    },
    sum: async (numbers) => [name, (await Array.fromAsync(numbers)).reduce((a, b) => a + b)],
  };
  return { methods, started: started.promise, finish: finished.resolve };
}

/** An old server that is shutting down and runs one slow call, and the server that follows it. */
async function midDeploy({ at, start }, shutdownOptions = NO_HURRY) {
  const ran = [];
  const { methods, started, finish } = methodsOf("old", ran);
  const old = await start({ methods });
  const client = await at.connect();
  const peer = await old.next();
  const slow = client.call("slow");
  await started;
  const next = await start({ methods: methodsOf("new", ran).methods });
  const stopped = old.shutdown(shutdownOptions);
  /** Resolves once the old server has read the requests that were made before. */
  const arrived = async () => (await client.send("barrier"), await take(peer, 1));
  return { old, next, client, slow, finish, stopped, ran, arrived };
}

sharedTest("an idle session moves at once, and a busy one when it is idle", async (cluster) => {
  const { at, start } = cluster;
  const { methods, started, finish } = methodsOf("old");
  const old = await start({ methods });
  const [idle, busy] = [await at.connect(), await at.connect()];
  const slow = busy.call("slow");
  await started;
  await start({ methods: methodsOf("new").methods });
  const stopped = old.shutdown(NO_HURRY);
  assert.equal(await idle.call("note"), "new");
  assert.deepEqual([old.state, [...old.sessions].map(({ id }) => id)], ["draining", [busy.id]]);
  finish();
  assert.deepEqual([await slow, await busy.call("note")], ["old", "new"]);
  await stopped;
  assert.deepEqual([old.state, at.errors], ["closed", []]);
});

sharedTest("calls that wait for a move run on the next server, in order", async (cluster) => {
  const { client, finish, ran, arrived } = await midDeploy(cluster);
  const calls = range(20).map((number) => client.call("note", number));
  const items = Array.fromAsync(client.stream("twice", new Date(5)));
  const sum = client.call("sum", ReadableStream.from([1, 2, 3]));
  await arrived();
  assert.deepEqual(ran, []);
  finish();
  assert.deepEqual(await Promise.all(calls), Array(20).fill("new"));
  assert.deepEqual(ran, range(20).map((number) => ["new", number]));
  assert.deepEqual([await items, await sum], [Array(2).fill(["new", new Date(5)]), ["new", 6]]);
  assert.deepEqual(cluster.at.errors, []);
});

sharedTest("a call that is cancelled while it waits for a move never runs", async (cluster) => {
  const { client, finish, ran, arrived } = await midDeploy(cluster);
  const late = rejection(client.call("note", "late", { timeoutMs: 1 }));
  const kept = client.call("note", "kept");
  assert.equal((await late).name, "TimeoutError");
  await arrived();
  finish();
  assert.deepEqual([await kept, ran], ["new", [["new", "kept"]]]);
});

sharedTest("a shutdown that times out loses only the call that was running", async (cluster) => {
  const { old, client, slow, ran, arrived } = await midDeploy(cluster);
  const [lost, waiting] = [rejection(slow), client.call("note", 1)];
  await arrived();
  await old.shutdown({ timeoutMs: 0 });
  assert.deepEqual([(await lost).outcome, await waiting, ran], ["unknown", "new", [["new", 1]]]);
});

clusterTest("a waiting call outlasts a server that its client never reached", async (cluster) => {
  const { at, start, valkey } = cluster;
  const { next, client, finish, stopped, ran, arrived } = await midDeploy(cluster);
  const waiting = client.call("note", 1);
  await arrived();
  at.proxy.refuse();
  finish();
  await stopped;
  await next.shutdown();
  const adopter = await serve(ANY_PORT, {
    store: await valkeyStore(valkey.url),
    methods: methodsOf("adopter", ran).methods,
    onSession() {},
  });
  assert.equal(adopter.sessions.size, 1);
  await adopter.shutdown();
  await start({ methods: methodsOf("last", ran).methods });
  assert.deepEqual([await waiting, ran], ["last", [["last", 1]]]);
});

sharedTest(
  "a server that adopts unread messages runs onSession before a call",
  async (cluster) => {
    const { at, start } = cluster;
    const { next, client, finish, stopped, ran, arrived } = await midDeploy(cluster);
    const waiting = client.call("note", 1);
    await arrived();
    await client.send("unread");
    await client.flush();
    at.proxy.refuse();
    await next.shutdown();
    finish();
    await stopped;
    await start({
      methods: methodsOf("last", ran).methods,
      onSession: () => ran.push("onSession"),
    });
    at.proxy.restore();
    assert.deepEqual([await waiting, ran], ["last", ["onSession", ["last", 1]]]);
  },
);

for (const comesBack of [true, false]) {
  const when = comesBack ? "until the client is back" : "until the client is overdue";
  clusterTest(`a server that adopts unread messages leaves them ${when}`, async (cluster) => {
    const { at, start, valkey } = cluster;
    const first = await start({ onSession() {} });
    const client = await at.connect();
    await client.send("once");
    await client.flush();
    at.proxy.refuse();
    await first.shutdown();

    const got = [];
    const reader = (name) => async (session) => {
      for await (const message of session) got.push([name, message]);
    };
    await using adopter = await serve(ANY_PORT, {
      store: await valkeyStore(valkey.url),
      handshakeTimeoutMs: comesBack ? NO_HURRY.timeoutMs : 500,
      onSession: reader("adopter"),
    });
    assert.equal(adopter.sessions.size, 1);
    if (comesBack) {
      await start({ onSession: reader("next") });
      at.proxy.restore();
    }
    await until(() => got.length > 0);
    assert.deepEqual(got, [[comesBack ? "next" : "adopter", "once"]]);
  });
}

sharedTest("the last server delivers its results before it goes", async ({ at, start }) => {
  const bytes = new Uint8Array(3 * MiB);
  const started = Promise.withResolvers();
  const big = (_, { draining }) => (started.resolve(), aborted(draining).then(() => bytes));
  const only = await start({ methods: { big } });
  const result = (await at.connect()).call("big");
  await started.promise;
  await only.shutdown(NO_HURRY);
  assert.equal(await hasSettled(result), true);
  assert.deepEqual(await result, bytes);
});

sharedTest("a call that was passed on does not run again after a crash", async (cluster) => {
  const { start } = cluster;
  const { client, finish, arrived } = await midDeploy(cluster);
  const second = methodsOf("second");
  const crashing = await start({ methods: second.methods });
  const lost = rejection(client.call("slow"));
  await arrived();
  finish();
  await second.started;
  const third = methodsOf("third");
  await start({ methods: third.methods });
  await crashing.shutdown({ timeoutMs: 0 });
  assert.deepEqual([(await lost).outcome, await client.call("note")], ["unknown", "third"]);
  assert.equal(await hasSettled(third.started), false);
});

sharedTest("a method can call its caller, who calls back, during a move", async (cluster) => {
  const { at, start } = cluster;
  const started = Promise.withResolvers();
  const methods = {
    async outer(_, { session, draining }) {
      started.resolve();
      await aborted(draining);
      return await session.call("middle");
    },
    inner: () => "answered",
  };
  const old = await start({ methods });
  const client = await at.connect({ methods: { middle: () => client.call("inner") } });
  const result = client.call("outer");
  await started.promise;
  await old.shutdown(NO_HURRY);
  assert.equal(await result, "answered");
});

sharedTest("a move waits for the message in hand, and takes no more", async ({ at, start }) => {
  const handled = [];
  const finished = Promise.withResolvers();
  const handler = (name) => async (session) => {
    for await (const message of session) {
      handled.push([name, message]);
      await finished.promise;
    }
  };
  const old = await start({ onSession: handler("old") });
  const client = await at.connect();
  await client.sendAll([1, 2]);
  await until(() => handled.length === 1);
  await start({ onSession: handler("new") });
  const stopped = old.shutdown(NO_HURRY);
  finished.resolve();
  await stopped;
  await until(() => handled.length > 1);
  assert.deepEqual(handled, [["old", 1], ["new", 2]]);
});

sharedTest("a client that vanished during a stream holds up no other", async ({ at, start }) => {
  const finished = Promise.withResolvers();
  const methods = {
    async *two() {
      yield 1;
      yield await finished.promise;
    },
  };
  const old = await start({ methods });
  const vanishing = await at.connect();
  await vanishing.stream("two").next();
  at.proxy.silence();
  const other = await at.connect();
  await start({ methods: methodsOf("new").methods });
  finished.resolve(2);
  old.shutdown(NO_HURRY);
  assert.equal(await other.call("note"), "new");
});

sharedTest("createClient keeps its session and its broadcasts", async ({ at, start }) => {
  const { methods, started, finish } = methodsOf("old");
  const onSession = (session) => session.server.group("all").add(session);
  const old = await start({ methods, onSession });
  const sessions = [];
  await using client = createClient(at.proxy.url, { onSession: (one) => void sessions.push(one) });
  const slow = client.call("slow");
  await started;
  await old.group("all").add(await old.next());
  const next = await start({ methods: methodsOf("new").methods, onSession });
  old.shutdown(NO_HURRY);
  const waiting = client.call("note");
  for (const number of range(20)) {
    await next.group("all").send(number);
    if (number === 10) finish();
  }
  assert.deepEqual([await slow, await waiting], ["old", "new"]);
  assert.deepEqual([await take(sessions[0], 20), sessions.length], [range(20), 1]);
});

sharedTest("waitUntil keeps the store open, and holds up no move", async ({ at, start }) => {
  const old = await start();
  const client = await at.connect();
  await old.group("all").add(await old.next());
  const next = await start();
  const sent = next.next().then(() => old.group("all").send("from the old one"));
  old.waitUntil(sent);
  await old.shutdown(NO_HURRY);
  assert.deepEqual([await sent, await take(client, 1), at.errors], [1, ["from the old one"], []]);
});
