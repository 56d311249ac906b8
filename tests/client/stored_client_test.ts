/** What a store adds to a client that outlives its sessions. */
import assert from "node:assert/strict";
import { createClient } from "../../mod.ts";
import { inspectStore } from "../../store/sqlite.ts";
import { ClaimEndedError } from "../../store/store.ts";
import { handedBack, KiB, range, reaches, rejection, take, test, until } from "../support/pair.ts";
import { program } from "../support/programs.ts";
import { beforeCommits, site } from "../support/site.ts";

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

test("a commit that fails once, anywhere in a resend, stops nothing", async () => {
  for (let failing = 0, commits = Infinity; failing < commits; failing++) {
    await using t = site();
    await strand(t, "client", range(3));
    const got = [];
    await t.serve({ onSession: recorder(got), onLost() {}, onError() {} });
    commits = 0;
    const store = beforeCommits(t.store("client"), () => {
      if (commits++ === failing) throw new Error("the disk is full");
    });
    const errors = [];
    const onError = ({ message }) => errors.push(message);
    await using client = createClient(t.proxy.url, { store, onError });
    await until(() => got.length >= 3);
    await client.flush();
    assert.deepEqual(got, range(3), `when commit ${failing} failed`);
    if (commits > failing) await until(() => errors.length > 0);
    assert.deepEqual(errors, commits > failing ? ["the disk is full"] : []);
  }
});

test("a lost session that fails a commit as it is read still has its messages resent", async () => {
  await using t = site();
  const server = await t.serve({ onSession() {}, onLost() {} });
  let lostId;
  {
    const onSession = ({ id }) => lostId = id;
    await using first = createClient(t.proxy.url, { store: t.store("client"), onSession });
    const peer = await server.next();
    await peer.sendAll(["read", "unread"]);
    await peer.flush();
    t.proxy.refuse();
    t.proxy.cut();
    await first.send("undelivered");
    await first.close({ timeoutMs: 0 }).catch(() => {});
    await server.shutdown({ timeoutMs: 0 });
  }
  const got = [];
  await t.serve({ onSession: recorder(got), onLost() {}, onError() {} });
  const failed = Promise.withResolvers();
  let step = "restoring";
  const store = beforeCommits(t.store("client"), async (key) => {
    if (step === "reading" && key.endsWith(lostId)) {
      step = "failed";
      failed.resolve();
      throw new Error("the disk is full");
    }
    // The next session's first commit waits for the lost one's to fail.
    if (step !== "restoring" || key.endsWith(lostId) || key === "client/default") return;
    step = "reading";
    take(client.messages(), 2).catch(() => {});
    await failed.promise;
  });
  await using client = createClient(t.proxy.url, { store, onError() {}, onLost() {} });
  await until(() => got.length > 0);
  assert.deepEqual([step, got], ["failed", ["undelivered"]]);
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
  // As React's StrictMode does. This one could do nothing with an offer.
  await createClient(t.proxy.url, options).suspend();
  await using client = createClient(t.proxy.url, options);
  await client.send("hello");
  await client.flush();
  assert.deepEqual([got, offers], [["hello"], [["refused", 1], ["refused", 1]]]);
});

test("the newest offer of a refused session has its messages, whichever commit fails", async () => {
  for (let failing = 0, commits = Infinity; failing < commits; failing++) {
    await using t = site();
    await strand(t, "client", ["secret"]);
    await t.serve({ authenticate: () => false });
    {
      await using refused = createClient(t.proxy.url, { store: t.store("client"), onLost() {} });
      await reaches(refused, "closed");
    }
    await t.serve({ onSession() {}, onLost() {} });
    commits = 0;
    const store = beforeCommits(t.store("client"), () => {
      if (commits++ === failing) throw new Error("the disk is full");
    });
    const offers = [];
    const onLost = (error) => offers.push(error);
    await using client = createClient(t.proxy.url, { store, onLost, onError() {} });
    await reaches(client, "connected");
    assert.deepEqual(await handedBack(offers.at(-1)), ["secret"], `when commit ${failing} failed`);
  }
});

test("a session whose refusal was not committed is offered again with what came since", async () => {
  await using t = site();
  await t.serve({ authenticate: () => false });
  let failsNext = false;
  const store = beforeCommits(t.store("client"), () => {
    if (!failsNext) return;
    failsNext = false;
    throw new Error("the disk is full");
  });
  let mayDial = Promise.withResolvers();
  const offers = [];
  await using client = createClient(t.proxy.url, {
    store,
    credentials: () => mayDial.promise,
    onLost: (error) => offers.push(error),
    onError() {},
  });
  for (const [before, value] of ["one", "two"].entries()) {
    await client.send(value);
    failsNext = before === 0;
    mayDial.resolve();
    await until(() => offers.length > before);
    mayDial = Promise.withResolvers();
  }
  assert.deepEqual(await handedBack(offers[1]), ["one", "two"]);
});

test("a session that was refused while nobody had it does not stop the next start", async () => {
  await using t = site();
  const got = [];
  const server = await t.serve({ onSession: recorder(got), onLost() {} });
  const lost = Promise.withResolvers();
  const options = { store: t.store("client"), onLost: (error) => lost.resolve(handedBack(error)) };
  {
    await using client = createClient(t.proxy.url, options);
    await reaches(client, "connected");
    t.proxy.refuse();
    t.proxy.cut();
    await client.send("old");
  }
  await server.abortSession((await server.next()).id, "kicked");
  t.proxy.restore();
  await using client = createClient(t.proxy.url, options);
  assert.deepEqual(await lost.promise, ["old"]);
  const { id } = await server.next();
  await client.send("new");
  await client.flush();
  assert.deepEqual(got, ["new"]);
  await server.abortSession(id, "kicked");
  await reaches(client, "closed");
});

test("a close that runs out of time before the next session hands the messages back", async () => {
  await using t = site();
  const server = await t.serve({ onSession() {} });
  const [slowDisk, closed] = [Promise.withResolvers(), Promise.withResolvers()];
  const store = t.store("client");
  const onLost = () => closed.resolve(rejection(client.close({ timeoutMs: 0 })));
  const client = createClient(t.proxy.url, { store, onLost });
  const peer = await server.next();
  t.proxy.silence();
  await client.send("a");
  peer.abort();
  t.proxy.cut();
  client.addEventListener("statechange", () => client.state === "closed" && slowDisk.resolve());
  const open = store.open;
  // Handing back reads the store through another opening, and so does the resend.
  store.open = () => slowDisk.promise.then(open);
  assert.deepEqual(await handedBack(await closed.promise), ["a"]);
});

test("what a store has lost is handed back from memory if it cannot be had again", async () => {
  await using t = site();
  t.proxy.refuse();
  let isGone = false;
  const store = beforeCommits(t.store("client"), () => {
    if (isGone) throw new ClaimEndedError("data-lost", "it is gone");
  });
  const lost = Promise.withResolvers();
  const onLost = (error) => error.unacknowledged.length > 0 && lost.resolve(handedBack(error));
  await using client = createClient(t.proxy.url, { store, onLost, onError() {} });
  await client.send("a");
  isGone = true;
  store.open = () => Promise.reject(new Error("it is gone for good"));
  await client.send("b");
  assert.deepEqual(await lost.promise, ["a", "b"]);
});

test("a message that no longer fits goes to onLost, and the client goes on", async () => {
  await using t = site();
  await strand(t, "client", ["x".repeat(5000)]);
  const got = [];
  await t.serve({ onSession: recorder(got), onLost() {} });
  // This start finds the session lost, and stops before the resend.
  const full = beforeCommits(t.store("client"), (_, { append }) => assert.equal(append.length, 0));
  {
    await using first = createClient(t.proxy.url, { store: full, onError() {} });
    await reaches(first, "closed");
  }
  const lost = Promise.withResolvers();
  await using client = createClient(t.proxy.url, {
    store: t.store("client"),
    maxMessageBytes: 1000,
    onLost: (error) => lost.resolve(error.unacknowledged.length),
    onError() {},
  });
  await client.send("small");
  await client.flush();
  assert.deepEqual([got, await lost.promise], [["small"], 1]);
});

test("keepLostMs clears lost sessions that nobody reads while the client runs", async () => {
  await using t = site();
  let sessions = 0;
  await t.serve({
    async onSession(session) {
      await session.send("unread");
      await session.flush();
      if (++sessions < 4) session.abort();
    },
  });
  const options = { store: t.store("client"), keepLostMs: 50, onError() {} };
  await using _client = createClient(t.proxy.url, options);
  await until(() => sessions === 4 && inspectStore(t.file("client")).length <= 2);
});

test("each suspend waits until the store is free", async () => {
  await using t = site();
  t.proxy.refuse();
  const controller = new AbortController();
  const options = { store: t.store("client"), onLost() {} };
  const client = createClient(t.proxy.url, { ...options, signal: controller.signal });
  await client.send("a");
  controller.abort();
  await client.suspend();
  await using next = createClient(t.proxy.url, options);
  await next.send("b");
});

test("a send that waited for the store is refused by a channel that has ended", async () => {
  await using t = site();
  await t.serve({ onSession() {} });
  const ended = Promise.withResolvers();
  const options = {
    store: t.store("client"),
    onSession: (session) => ended.resolve(session.end()),
  };
  {
    await using _first = createClient(t.proxy.url, options);
    await ended.promise;
  }
  await using client = createClient(t.proxy.url, options);
  await assert.rejects(client.send("late"), { name: "SessionClosedError" });
});
