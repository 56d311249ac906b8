import assert from "node:assert/strict";
import { once } from "node:events";
import { createClient, RefusedError, RemoteError } from "../../mod.ts";
import { Budget } from "../../session/lanes/budget.ts";
import { BY_NAME, clientsTest, sharedTest, storesTest } from "../support/cluster.ts";
import { range, reaches, rejection, test, until } from "../support/pair.ts";
import { beforeCommits, site } from "../support/site.ts";

const enqueueAll = (client, inputs, method = "note") =>
  Promise.all(inputs.map((input) => client.enqueue(method, input)));
const resultsOf = (calls) => Promise.all(calls.map(({ result }) => result));
const statesOf = ({ outbox }) => outbox.map(({ input, state }) => `${input} ${state}`);

/** A `note` method that records what it ran, and first does whatever `before` has for the input. */
function notes(before = {}) {
  const ran = [], ids = [];
  const note = async (input, context) => {
    await before[input]?.(context);
    ran.push(input);
    ids.push(context.id);
    return `got ${input}`;
  };
  return { ran, ids, methods: { note }, onCallError() {} };
}
const serveNotes = (start, { methods, onCallError }, more) =>
  start({ methods, onCallError, ...more });

clientsTest(
  "calls that are queued offline run one at a time, in order",
  async ({ start, open }) => {
    await using client = open();
    const shown = [];
    client.addEventListener("outboxchange", () => shown.push(client.outbox));
    const calls = await enqueueAll(client, range(100));
    const waiting = client.outbox;
    assert.deepEqual(waiting, calls);
    let running = 0;
    const ran = [];
    const note = async (input) => {
      assert.equal(running++, 0);
      await new Promise((resolve) => setImmediate(resolve));
      running--;
      return ran.push(input);
    };
    await start({ methods: { note } });
    client.reconnect();
    assert.deepEqual(await resultsOf(calls), range(100).map((n) => n + 1));
    assert.deepEqual(ran, range(100));
    await until(() => shown.at(-1).length === 0);
    assert.deepEqual([waiting.length, calls[0].state, client.outbox], [100, "done", []]);
  },
);

test("the client does not wait a round trip between queued calls, and plain calls pass them", async () => {
  await using at = site();
  const gate = Promise.withResolvers();
  const server = await at.serve({
    methods: { note: () => gate.promise, ping: (_, { id }) => id ?? "no ID" },
  });
  await using client = createClient(at.proxy.url);
  const calls = await enqueueAll(client, range(10));
  const session = await server.next();
  await until(() => session.inspect().calls.length === 10);
  assert.equal(await client.call("ping"), "no ID");
  gate.resolve();
  await resultsOf(calls);
});

test("after a fault a call is tried again under the same ID, and those behind it wait", async () => {
  await using at = site();
  const tried = [];
  let isDown = true;
  const server = notes({
    b({ id }) {
      if (tried.push(id) && isDown) throw new Error("the database is down");
    },
  });
  await serveNotes((options) => at.serve(options), server);
  await using client = createClient(at.proxy.url);
  const calls = await enqueueAll(client, ["a", "b", "c"]);
  await until(() => tried.length >= 3);
  assert.deepEqual([statesOf(client), calls[1].error.code], [
    ["b waiting", "c waiting"],
    "internal",
  ]);
  assert.deepEqual(server.ran, ["a"]);
  isDown = false;
  assert.deepEqual(await resultsOf(calls), ["got a", "got b", "got c"]);
  assert.deepEqual([server.ran, calls[1].error], [["a", "b", "c"], undefined]);
  assert.deepEqual([new Set(tried), new Set(server.ids).size], [new Set([server.ids[1]]), 3]);
});

clientsTest(
  "a deliberate error fails one call, which stays until it is retried or discarded",
  async (given) => {
    let isTaken = true;
    const refuse = () => {
      if (isTaken) throw new RemoteError("that name is taken", "taken", { data: { by: "ada" } });
    };
    const server = notes({ b: refuse, c: refuse });
    await serveNotes(given.start, server);
    await using client = given.open();
    const [, b, c, d] = await enqueueAll(client, ["a", "b", "c", "d"]);
    const typo = await client.enqueue("noet", "e");
    await d.result;
    await assert.rejects(b.result, { code: "taken", data: { by: "ada" } });
    await assert.rejects(typo.result, { code: "unknown-method" });
    assert.deepEqual(statesOf(client), ["b failed", "c failed", "e failed"]);
    isTaken = false;
    await Promise.all([b.retry(), c.discard(), typo.discard()]);
    assert.equal(await b.result, "got b");
    assert.deepEqual([server.ran, client.outbox], [["a", "d", "b"], []]);
  },
  ["memory"],
);

storesTest(
  "a stored outbox outlasts its client, with its order, IDs and failures",
  async (given) => {
    const { at, newStore = () => at.store("client") } = given;
    const open = async () => createClient(at.proxy.url, { store: await newStore() });
    const gate = Promise.withResolvers(), firstIds = [];
    const server = notes({
      bad: () => Promise.reject(new RemoteError("no", 7)),
      slow: ({ id }) => firstIds.push(id) && gate.promise,
    });
    await serveNotes(given.start, server);
    const first = await open();
    const calls = await enqueueAll(first, ["done", "bad", "slow", "dropped", "last"]);
    await until(() => firstIds.length > 0 && calls[1].state === "failed");
    await calls[3].discard();
    await first.suspend();
    await assert.rejects(calls[4].result, { name: "SessionClosedError" });

    await using second = await open();
    const newest = await second.enqueue("note", "newest");
    assert.deepEqual(statesOf(second), [
      "bad failed",
      "slow waiting",
      "last waiting",
      "newest waiting",
    ]);
    assert.deepEqual([second.outbox[0].error.code, second.outbox[1].id], [7, calls[2].id]);
    await second.call("note", "a plain call shows that the server has heard of the restart");
    gate.resolve();
    await newest.result;
    assert.deepEqual(server.ran.slice(2), ["slow", "slow", "last", "newest"]);
    assert.equal(firstIds[0], firstIds[1]);
  },
  ["sqlite", "valkey", "postgres"],
);

clientsTest("queued calls keep their order through a lost session", async ({ start, open }) => {
  let hasAborted = false;
  const server = notes({ 5: ({ session }) => hasAborted || (hasAborted = true, session.abort()) });
  await serveNotes(start, server, { onLost() {} });
  await using client = open({ onLost() {} });
  await resultsOf(await enqueueAll(client, range(20)));
  assert.deepEqual([...new Set(server.ran)], range(20));
  assert.deepEqual(server.ran.slice(-15), range(20).slice(5));
  assert.equal(new Set(server.ids).size, 20);
}, ["memory"]);

sharedTest(
  "a deploy runs no queued call twice, and does not wait for the queue",
  async ({ at, start }) => {
    let stopped;
    const server = notes({ 3: ({ session }) => void (stopped = session.server.shutdown()) });
    await serveNotes(start, server);
    const next = await serveNotes(start, server, { isHidden: true });
    await using client = createClient(at.proxy.url);
    await reaches(client, "connected");
    at.route(next.url);
    await resultsOf(await enqueueAll(client, range(100)));
    await stopped;
    assert.deepEqual([server.ran, next.sessions.size, at.errors], [range(100), 1, []]);
  },
);

clientsTest(
  "a call that was queued for one user never runs as another",
  async ({ at, start, open }) => {
    const ran = [];
    await start({
      ...BY_NAME,
      onLost() {},
      methods: { note: (n, { session }) => ran.push(`${session.user} ${n}`) },
    });
    let name = "ada";
    await using client = open({ credentials: () => name, onLost() {} });
    await reaches(client, "connected");
    name = "bob";
    at.proxy.refuse();
    at.proxy.cut();
    await reaches(client, "reconnecting");
    const call = await client.enqueue("note", "private");
    at.proxy.restore();
    assert.equal((await rejection(call.result)).reason, "refused");
    await (await client.enqueue("note", "own")).result;
    await call.retry();
    assert.ok(await rejection(call.result) instanceof RefusedError);
    assert.deepEqual([ran, statesOf(client)], [["bob own"], ["private failed"]]);
  },
  ["memory"],
);

test("queued calls wait while the user signs in again", async () => {
  await using at = site();
  const server = notes();
  await serveNotes((options) => at.serve(options), server, {
    authenticate: (token) => token === "new",
  });
  const signedIn = Promise.withResolvers(), asked = Promise.withResolvers();
  const options = { credentials: "old", onRefused: () => (asked.resolve(), signedIn.promise) };
  await using client = createClient(at.proxy.url, options);
  const calls = await enqueueAll(client, ["a", "b"]);
  await asked.promise;
  assert.deepEqual(statesOf(client), ["a waiting", "b waiting"]);
  options.credentials = "new";
  signedIn.resolve();
  assert.deepEqual(await resultsOf(calls), ["got a", "got b"]);
});

test("no other user can cause a call's ID", async () => {
  await using at = site();
  await at.serve({ ...BY_NAME, methods: { id: (_, { id }) => id } });
  const idFor = async (credentials) => {
    const { getRandomValues } = crypto;
    let draws = 0;
    // The first draw names the outbox.
    crypto.getRandomValues = (bytes) => draws++ ? getRandomValues.call(crypto, bytes) : bytes;
    await using client = createClient(at.proxy.url, { credentials: () => credentials });
    crypto.getRandomValues = getRandomValues;
    return await (await client.enqueue("id")).result;
  };
  assert.equal(await idFor("ada"), await idFor("ada"));
  assert.notEqual(await idFor("ada"), await idFor("bob"));
});

test("enqueue captures its input, runs beforeSend once, and refuses what it cannot keep", async () => {
  await using at = site();
  await at.serve({ methods: { echo: (input) => input } });
  const beforeSend = (value) => ({ wrapped: value });
  await using client = createClient(at.proxy.url, { beforeSend, maxMessageBytes: 1000 });
  const input = { n: 1 }, queued = client.enqueue("echo", input);
  input.n = 2;
  assert.deepEqual(await (await queued).result, { wrapped: { n: 1 } });
  await assert.rejects(client.enqueue("echo", () => {}), { name: "EncodeError" });
  await assert.rejects(client.enqueue("echo", "x".repeat(2000)), { name: "MessageTooLargeError" });
  await assert.rejects(client.enqueue(undefined), /a method's name must be a string/);
  await client.close();
  await assert.rejects(client.enqueue("echo"), { name: "SessionClosedError" });
  assert.deepEqual(client.outbox, []);
});

test("an outbox has a limit", async () => {
  const client = createClient("tcp://127.0.0.1:1", { maxSessionBytes: 2 ** 20, onError() {} });
  const input = new Uint8Array(400_000);
  const [first] = await enqueueAll(client, [input, input]);
  await assert.rejects(client.enqueue("note", input), { name: "BufferFullError" });
  await first.discard();
  await client.enqueue("note", input);
  await client.close();
});

test("a call that the store refuses is not accepted, and later ones are", async () => {
  await using at = site();
  const server = notes();
  await serveNotes((options) => at.serve(options), server);
  let isFull = true;
  const store = beforeCommits(at.store("client"), (key) => {
    if (isFull && key.endsWith("/calls")) throw new Error("the disk is full");
  });
  await using client = createClient(at.proxy.url, { store });
  await assert.rejects(client.enqueue("note", "refused"), /the disk is full/);
  isFull = false;
  await (await client.enqueue("note", "kept")).result;
  assert.deepEqual([server.ran, client.outbox], [["kept"], []]);
});

test("an answer that had come before a crash is given by the next start, with no second run", async () => {
  await using at = site();
  const server = notes();
  await serveNotes((options) => at.serve(options), server);
  const store = beforeCommits(at.store("client"), (key, { records: [[, bytes]] }) => {
    if (key.endsWith("/calls") && !bytes) throw new Error("it died before the call was deleted");
  });
  const first = createClient(at.proxy.url, { store, onError() {} });
  await (await first.enqueue("note", "a")).result;
  await first.suspend();
  await using second = createClient(at.proxy.url, { store: at.store("client") });
  const found = await new Promise((resolve) =>
    second.addEventListener("outboxchange", () => resolve(second.outbox))
  );
  assert.deepEqual([await resultsOf(found), server.ran, second.outbox], [["got a"], ["a"], []]);
});

test("close waits for queued calls, and with no server says which it has left", async () => {
  await using at = site();
  const server = notes(), errors = [];
  const offline = createClient(at.proxy.url, { onError: (error) => errors.push(error.message) });
  const call = await offline.enqueue("note", "stranded");
  await offline.close();
  await assert.rejects(call.result, { name: "SessionClosedError" });
  assert.deepEqual(statesOf(offline), ["stranded failed"]);
  assert.match(errors.join(), /closed with 1 queued calls that have no answer/);

  await serveNotes((options) => at.serve(options), server);
  const client = createClient(at.proxy.url);
  await enqueueAll(client, range(100));
  await client.close();
  assert.deepEqual(server.ran, range(100));
});

test("a server that has not agreed to queued calls is sent none", async () => {
  await using at = site();
  const server = await serveNotes((options) => at.serve(options), notes());
  const { agree } = Budget.prototype;
  Budget.prototype.agree = function (peer) {
    agree.call(this, { ...peer, revision: 1 });
  };
  await using client = createClient(at.proxy.url);
  await reaches(client, "connected").finally(() => Budget.prototype.agree = agree);
  await assert.rejects((await client.enqueue("note", "a")).result, { code: "unsupported" });
  assert.equal((await server.next()).stats.receivedMessages, 0);
});

test("discarding a call that is stuck aborts its signal, and the rest go on", async () => {
  await using at = site();
  const started = Promise.withResolvers();
  const server = notes({
    stuck: (
      { signal },
    ) => (started.resolve(), once(signal, "abort").then(() => signal.throwIfAborted())),
  });
  await serveNotes((options) => at.serve(options), server);
  await using client = createClient(at.proxy.url);
  const [stuck, next] = await enqueueAll(client, ["stuck", "next"]);
  await started.promise;
  await stuck.discard();
  assert.deepEqual([await next.result, server.ran], ["got next", ["next"]]);
  await assert.rejects(client.enqueue("note", 1, { timeoutMs: 1 }), /takes no options/);
});

test("a run that outlasts its session is not overtaken on that server", async () => {
  await using at = site();
  const gate = Promise.withResolvers();
  let runs = 0;
  const given = notes({ 1: ({ session }) => runs++ === 0 && (session.abort(), gate.promise) });
  const server = await serveNotes((options) => at.serve(options), given);
  await using client = createClient(at.proxy.url, { onError() {} });
  const calls = await enqueueAll(client, [1, 2]);
  await until(() => runs > 0 && [...server.sessions][0]?.inspect().calls.length === 2);
  gate.resolve();
  await resultsOf(calls);
  assert.deepEqual(given.ran, [1, 1, 2]);
});

test("a refusal is still one after a restart", async () => {
  await using at = site();
  await at.serve({ authenticate: () => false });
  const open = () => createClient(at.proxy.url, { store: at.store("client"), onError() {} });
  const first = open();
  await assert.rejects((await first.enqueue("note")).result, { reason: "refused" });
  await first.close().catch(() => {});
  const second = open();
  await until(() => second.outbox.length > 0);
  assert.equal(second.outbox[0].error.code, "refused");
  await second.close().catch(() => {});
});
