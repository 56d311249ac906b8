/** What a store adds to a client that outlives its sessions. */
import assert from "node:assert/strict";
import { createClient } from "../../../mod.ts";
import { inspectStore } from "../../../store/sqlite.ts";
import { KiB, range, reaches, rejection, take, test, until } from "../../support/pair.ts";
import { program } from "../../support/programs.ts";
import { beforeCommits, site } from "../../support/site.ts";

function recorder(got) {
  return async (session) => {
    for await (const value of session) got.push(value.n ?? value);
  };
}

/** Leaves a session in the client's store that has these messages, and that the server has lost. */
async function strand(t, name, values) {
  const server = await t.serve({ onSession() {} });
  await using client = createClient(t.proxy.url, { store: t.store(name) });
  await reaches(client, "connected");
  t.proxy.refuse();
  t.proxy.cut();
  await Promise.all(values.map((value) => client.send(value)));
  await server.shutdown({ timeoutMs: 0 });
}

test("a client that starts again goes on in the same session", async () => {
  await using t = site();
  const got = [];
  const server = await t.serve({ onSession: recorder(got), onLost() {} });
  const ids = new Set();
  for (const n of range(3)) {
    const onSession = ({ id }) => ids.add(id);
    await using client = createClient(t.proxy.url, { store: t.store("client"), onSession });
    await client.send(n);
    await client.flush();
  }
  assert.deepEqual([got, ids.size, server.sessions.size], [[0, 1, 2], 1, 1]);
});

test("a store that stops at any commit of a resend loses and repeats nothing", async () => {
  const values = range(40).map((n) => ({ n, padding: new Uint8Array(20 * KiB) }));
  let stops = 0;
  for (let allowed = 0, hasStopped = true; hasStopped; allowed++) {
    await using t = site();
    await strand(t, "client", values);
    const got = [];
    // It reads nothing until the second start, so that only the store can cause a repeat.
    const secondStart = Promise.withResolvers();
    const onSession = (session) => secondStart.promise.then(() => recorder(got)(session));
    const server = await t.serve({ onSession, onLost() {}, onError() {} });
    let commits = 0;
    const store = beforeCommits(t.store("client"), () => {
      if (commits++ >= allowed) throw new Error("the power is off");
    });
    {
      await using first = createClient(t.proxy.url, { store, onError() {} });
      await until(() => first.state !== "connecting" || commits > allowed);
      hasStopped = commits > allowed;
    }
    stops += hasStopped;
    await using second = createClient(t.proxy.url, { store: t.store("client") });
    secondStart.resolve();
    await second.send({ n: 40 });
    await second.flush();
    assert.deepEqual(got, range(41), `after ${allowed} commits`);
    await second.close();
    await server.shutdown({ timeoutMs: 0 });
    assert.deepEqual(inspectStore(t.file("client")), []);
  }
  assert.ok(stops >= 8, `only ${stops} commits`);
});

test("a process that is killed while it resends loses nothing", async () => {
  await using t = site();
  await strand(t, "client", range(300).map((n) => ({ n, padding: new Uint8Array(10 * KiB) })));
  const got = [];
  await t.serve({ onSession: recorder(got), onLost() {}, onError() {} });
  const start = (commits) =>
    program("tests/fixtures/resending_client.ts", [t.proxy.url, t.file("client"), commits]);
  for (const commits of [5, 3, 4]) {
    await using doomed = start(commits);
    assert.equal((await doomed.done).code, 137);
  }
  const [lost, next] = inspectStore(t.file("client"));
  assert.equal(lost.unacknowledged, 300);
  assert.ok(next.unacknowledged > 0 && next.unacknowledged < 300, `${next.unacknowledged} moved`);
  await using last = start(Infinity);
  assert.equal((await last.done).code, 0, (await last.done).stderr);
  assert.deepEqual(got, range(300));
});

test("a lost session's unread messages hold nothing up, and are read first", async () => {
  await using t = site();
  let sessions = 0;
  await t.serve({
    methods: { count: () => sessions },
    async onSession(session) {
      await session.send(++sessions);
      await session.flush();
      if (sessions < 3) session.abort();
    },
  });
  {
    await using client = createClient(t.proxy.url, { store: t.store("client") });
    await until(() => sessions === 3);
    assert.equal(await client.call("count"), 3);
  }
  await using client = createClient(t.proxy.url, { store: t.store("client") });
  assert.deepEqual(await take(client.messages(), 3), [1, 2, 3]);
  await until(() => inspectStore(t.file("client")).length === 1);
});

test("a commit that fails rejects its send, and the client goes on from the last", async () => {
  await using t = site();
  const got = [];
  const server = await t.serve({ onSession: recorder(got), onLost() {} });
  let isFull = false;
  const store = beforeCommits(t.store("client"), () => {
    if (isFull) throw (isFull = false, new Error("the disk is full"));
  });
  const errors = [];
  await using client = createClient(t.proxy.url, { store, onError: (e) => errors.push(e.message) });
  await client.send("a");
  await client.flush();
  isFull = true;
  await assert.rejects(client.send("b"), /the disk is full/);
  await client.send("c");
  await client.flush();
  assert.deepEqual([got, errors, server.sessions.size], [["a", "c"], ["the disk is full"], 1]);
});

test("a store that cannot be had fails what waits for it, until the next try", async () => {
  await using t = site();
  const got = [];
  await t.serve({ onSession: recorder(got), onLost() {} });
  const first = createClient(t.proxy.url, { store: t.store("client") });
  await reaches(first, "connected");
  const errors = [];
  const onError = (error) => errors.push(error);
  await using second = createClient(t.proxy.url, { store: t.store("client"), onError });
  const uses = [second.send("a"), second.flush(), second.call("any"), second.messages().next()];
  for (const error of await Promise.all(uses.map(rejection))) assert.match(error.message, /in use/);
  assert.deepEqual([second.state, errors.length], ["closed", 1]);
  await first.suspend();
  await second.send("b");
  await second.flush();
  assert.deepEqual(got, ["b"]);
});

test("a refused session's messages are offered at each start, and never sent", async () => {
  await using t = site();
  await strand(t, "client", ["secret"]);
  await t.serve({ authenticate: () => false });
  const offers = [];
  const options = {
    store: t.store("client"),
    onLost: ({ reason, unacknowledged }) => offers.push([reason, unacknowledged.length]),
  };
  {
    await using client = createClient(t.proxy.url, options);
    await reaches(client, "closed");
    await until(() => offers.length === 1);
  }
  const got = [];
  await t.serve({ onSession: recorder(got), onLost() {} });
  await using client = createClient(t.proxy.url, options);
  await client.send("hello");
  await client.flush();
  assert.deepEqual([got, offers], [["hello"], [["refused", 1], ["refused", 1]]]);
});
