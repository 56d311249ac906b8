import assert from "node:assert/strict";
import { CallLostError, createClient, RemoteError, SessionClosedError } from "../../../mod.ts";
import { BY_NAME, sharedTest, STORED, storesTest } from "../../support/cluster.ts";
import {
  aborted,
  goOffline,
  KiB,
  pair,
  PATIENCE_MS,
  range,
  rejection,
  take,
  test,
  until,
} from "../../support/pair.ts";
import { site } from "../../support/site.ts";

const FOR_EVER = { timeoutMs: 10 * PATIENCE_MS };

/** Methods over feeds, and the `after` of each run. */
function feedMethods() {
  const afters = [];
  const read = (name, { session, after, signal }) => {
    afters.push(after);
    return session.server.feed(name).read({ after, signal });
  };
  return { afters, methods: { read } };
}

/** Counts up from its cursor, for as long as it is read. */
async function* count(_, { after = "0" }) {
  for (let value = Number(after) + 1;; value++) yield { cursor: String(value), value };
}

const nextValue = async (items) => (await items.next()).value.value;

storesTest("a follower gets a feed's items and its errors", async ({ at, start }) => {
  const server = await start({ methods: feedMethods().methods });
  const client = await at.connect();
  const feed = server.feed("f");
  const values = [...range(5_000), new Uint8Array(300 * KiB), { a: [undefined] }];
  const all = Array.fromAsync(client.follow("read", "f"));
  const cursors = await Promise.all(values.map((value) => feed.append(value)));
  await feed.end();
  assert.deepEqual(await all, values.map((value, index) => ({ cursor: cursors[index], value })));
  assert.equal(await nextValue(client.follow("read", "f", { after: cursors[6] })), 7);
  const codeAfter = async (name, after) => {
    const error = await rejection(client.follow("read", name, { after }).next());
    assert.ok(error instanceof RemoteError);
    return error.code;
  };
  assert.equal(await codeAfter("f", "nonsense"), "bad-cursor");
  assert.equal(await codeAfter("other", cursors[0]), "feed-gap");
  const fault = Object.assign(new Error("db.internal is down"), { code: "E_DB" });
  await server.feed("failed").end(fault);
  await assert.rejects(client.follow("read", "failed").next(), {
    code: "feed-failed",
    message: "the feed's writer failed",
  });
  assert.deepEqual(at.errors, [fault]);
});

storesTest(
  "a follow goes on after a restart from the last item that its loop got",
  async ({ at, start }) => {
    const { afters, methods } = feedMethods();
    const first = await start({ methods });
    const client = await at.connect();
    const cursors = await Promise.all(range(10).map((value) => first.feed("f").append(value)));
    const items = client.follow("read", "f");
    assert.deepEqual([await nextValue(items), await nextValue(items)], [0, 1]);
    await first.shutdown(FOR_EVER);
    const feed = (await start({ methods })).feed("f");
    await feed.append(10);
    await feed.end();
    await until(() => client.state === "connected" && client.inspect().calls.length === 0);
    assert.deepEqual((await Array.fromAsync(items)).map(({ value }) => value), range(11).slice(2));
    assert.deepEqual(afters, [undefined, cursors[1]]);
    assert.deepEqual(at.errors, []);
  },
  STORED,
);

storesTest(
  "a follow that is made during a shutdown runs on the next server",
  async ({ at, start }) => {
    const slow = Promise.withResolvers();
    const methods = { count, slow: () => slow.promise };
    const first = await start({ methods });
    const client = await at.connect();
    const call = client.call("slow");
    const peer = await first.next();
    await until(() => peer.inspect().calls.length === 1);
    const stopped = first.shutdown(FOR_EVER);
    const items = take(client.follow("count", null, { after: "41" }), 1);
    await until(() => peer.stats.receivedMessages >= 2);
    slow.resolve();
    await Promise.all([call, stopped]);
    await start({ methods });
    assert.deepEqual(await items, [{ cursor: "42", value: 42 }]);
  },
  STORED,
);

sharedTest("a follow moves with its session to another server", async ({ at, start }) => {
  const first = await start({ methods: { count } });
  const client = await at.connect();
  const items = client.follow("count");
  const values = [await nextValue(items)];
  await start({ methods: { count } });
  client.reconnect();
  await until(() => first.sessions.size === 0);
  while (values.length < 50_000) values.push(await nextValue(items));
  await items.return();
  assert.deepEqual(values, range(50_001).slice(1));
});

test("only a client's follow outlives its session, and not a refusal", async () => {
  await using at = site();
  const options = { ...BY_NAME, methods: { count } };
  const first = await at.serve(options);
  const session = await at.connect();
  await using client = createClient(at.proxy.url, { credentials: "ada", onError() {} });
  const [own, lasting] = [session.follow("count"), client.follow("count")];
  assert.deepEqual([await nextValue(own), await nextValue(lasting)], [1, 1]);
  const second = await at.serve(options);
  await first.shutdown(FOR_EVER);
  assert.ok(await rejection(Array.fromAsync(own)) instanceof CallLostError);
  await second.next();
  assert.equal(await nextValue(lasting), 2);
  await second.user("ada").abort("banned");
  assert.match((await rejection(Array.fromAsync(lasting))).message, /refused.*banned/);
});

test("neither side's close waits for a follow, even with no link", async () => {
  const signals = [];
  async function* idle(_, { signal }) {
    signals.push(signal);
    yield 1;
    await aborted(signal);
  }
  await using staged = await pair({
    both: { closeTimeoutMs: Infinity },
    server: { methods: { idle } },
  });
  const follow = async (from) => {
    const items = from.follow("idle");
    await items.next();
    return { ended: rejection(items.next()) };
  };
  const closed = await follow(staged.client);
  await staged.client.close();
  assert.ok(await closed.ended instanceof CallLostError);

  const client = createClient(staged.server.url);
  const left = await follow(client);
  await client.close();
  assert.ok(await left.ended instanceof SessionClosedError);

  const offline = await staged.join();
  await follow(offline.client);
  await goOffline({ proxy: staged.proxy, client: offline.client });
  await offline.peer.close();
  await Promise.all(signals.map(aborted));
  assert.equal(signals.length, 3);
});

test("a follow keeps open a session whose channels have finished", async () => {
  await using staged = await pair({ server: { methods: { count } } });
  const { client, peer } = staged;
  const items = client.follow("count");
  await items.next();
  await Promise.all([client, peer].flatMap((end) => [end.end(), Array.fromAsync(end)]));
  assert.equal((await take(items, 50_000)).length, 50_000);
  assert.equal(await client.closed, undefined);
});

test("a follow refuses what it could not repeat", async () => {
  async function* numbered() {
    yield { cursor: 1 };
  }
  await using staged = await pair({ server: { methods: { count, numbered } } });
  const { client } = staged;
  const firstOf = (...args) => client.follow(...args).next();
  await assert.rejects(firstOf("count", count(0, {})), /its input cannot be a stream/);
  assert.throws(() => firstOf("count", 0, { timeoutMs: 5 }), /no option "timeoutMs"/);
  await assert.rejects(firstOf("count", 0, { after: "x".repeat(1025) }), /the limit is 1024/);
  await assert.rejects(firstOf("numbered"), /a cursor must be text, not of type number/);
  await assert.rejects(firstOf("missing"), { code: "unknown-method" });
  await assert.rejects(firstOf("count", 0, { signal: AbortSignal.abort() }), {
    name: "AbortError",
  });
});

test("a feed's items pass through the hooks, and keep to the follower's size limit", async () => {
  const { methods } = feedMethods();
  const beforeSend = (item) => ({ ...item, value: `hooked ${item.value}` });
  for (const hooks of [{}, { beforeSend }]) {
    await using staged = await pair({
      server: { methods, ...hooks },
      client: { maxMessageBytes: KiB },
    });
    const feed = staged.server.feed("f");
    await Promise.all(["a", "b".repeat(2 * KiB)].map((value) => feed.append(value)));
    const items = staged.client.follow("read", "f");
    assert.equal(await nextValue(items), hooks.beforeSend ? "hooked a" : "a");
    await assert.rejects(items.next(), /maxMessageBytes/);
  }
});

test("follows that wait for one large message hold no more than their session may", async () => {
  const { afters, methods } = feedMethods();
  await using staged = await pair({ both: { maxSessionBytes: 1024 * KiB }, server: { methods } });
  const { client, peer, server } = staged;
  let most = 0;
  const steps = range(100).map(async () => {
    const [{ value }] = await take(client.follow("read", "f"), 1);
    most = Math.max(most, peer.stats.bufferedBytes);
    return value.length;
  });
  await until(() => afters.length === 100);
  await server.feed("f").append(new Uint8Array(200 * KiB));
  assert.deepEqual(new Set(await Promise.all(steps)), new Set([200 * KiB]));
  assert.ok(most < 2048 * KiB, `it held ${most} bytes`);
});
