/** What ended sessions may take, in memory and in the store. */
import assert from "node:assert/strict";
import { MAX_SESSION_BYTES } from "../../limits.ts";
import { ENDED_SESSION_BYTES } from "../../server_limits.ts";
import { inspectStore } from "../../store/sqlite.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { BY_NAME, clusterTest, recording, STORED, storesTest } from "../support/cluster.ts";
import { captureConsole } from "../support/console.ts";
import { handedBack, MiB, range, take, test, until } from "../support/pair.ts";
import { site } from "../support/site.ts";
import { SteadyClock } from "../support/steady_clock.ts";

async function visit(at, values, credentials) {
  const client = await at.connect({ credentials });
  await client.sendAll(values);
  await client.close();
  return client;
}

async function checkRetries(at, clock, store) {
  const tries = [], sessions = [], got = [];
  let isBroken = true;
  async function onSession(session) {
    sessions.push(session);
    for await (const value of session) {
      if (isBroken) throw new Error(`at ${tries.push(clock.now())}`);
      got.push(value);
    }
  }
  const first = await at.serve({ store, onSession });
  await visit(at, ["a", "b"]);
  const passUntil = (condition) => until(() => (clock.advance(100), condition()));
  await passUntil(() => tries.length === 12);
  assert.ok(tries[11] - tries[10] >= 25_000, `${tries}`);
  assert.notEqual(sessions.at(-1), sessions.at(-2), "it waited in memory");

  await first.shutdown();
  await at.serve({ store, onSession });
  await until(() => tries.length === 13);
  isBroken = false;
  await passUntil(() => got.length === 2);
  assert.ok(clock.now() - tries[12] >= 100_000, "the restart began the back-off again");
  assert.deepEqual([got, at.errors.length], [["a", "b"], 13]);
}

test("an ended session whose handler throws waits in the file, for longer each time", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  await checkRetries(at, clock, at.store("server"));
  await until(() => inspectStore(at.file("server")).length === 0);
});

clusterTest("and so it does in Valkey", async ({ valkey }) => {
  using clock = new SteadyClock();
  await using at = site(clock);
  await checkRetries(at, clock, await valkeyStore(valkey.url));
});

/** Visitors whose handlers are stuck on their first message fill the room of ended sessions. */
async function fillWithEnded({ at, start }, userOf, isDetached) {
  const gate = Promise.withResolvers();
  const got = [], runs = [];
  async function read(session) {
    runs.push(session.user);
    for await (const [visitor, number] of session) {
      (got[visitor] ??= []).push(number);
      await gate.promise;
    }
  }
  const onSession = (session) => isDetached ? void read(session) : read(session);
  await start({ ...BY_NAME, maxMemoryBytes: 2 * 8 * ENDED_SESSION_BYTES, onSession });
  let visitors = 0;
  const come = (user) => visit(at, range(3).map((n) => [visitors, n]), user).then(() => visitors++);
  await assert.rejects(async () => {
    while (visitors < 20) await come(userOf(visitors));
  }, /handlers or methods are still busy \(maxMemoryBytes\)/);
  assert.ok(visitors >= 8);
  async function finish() {
    gate.resolve();
    await until(() => range(visitors).every((visitor) => got[visitor]?.length >= 3));
    assert.deepEqual([got, at.errors], [range(visitors).map(() => [0, 1, 2]), []]);
    return runs.length - visitors;
  }
  return { come, finish };
}

storesTest("one user's slow handlers give way, run again, and miss nothing", async (given) => {
  const { come, finish } = await fillWithEnded(given, () => "hog");
  await come("other");
  assert.ok(await finish() > 0);
}, STORED);

for (const isDetached of [false, true]) {
  const loops = isDetached ? "loops that onSession did not await" : "slow handlers";
  storesTest(`many users' ${loops} are left to finish, and newcomers wait`, async (given) => {
    const { finish } = await fillWithEnded(given, (visitor) => `user ${visitor}`, isDetached);
    assert.equal(await finish(), 0);
  }, STORED);
}

storesTest("handlers that throw leave their room to newcomers", async ({ at, start }) => {
  const got = new Set();
  let isBroken = true;
  async function onSession(session) {
    for await (const visitor of session) {
      if (isBroken) throw new Error("broken");
      got.add(visitor);
    }
  }
  await start({ maxMemoryBytes: 2 * 8 * ENDED_SESSION_BYTES, onSession });
  for (const visitor of range(40)) await visit(at, [visitor]);
  isBroken = false;
  await until(() => got.size === 40);
}, STORED);

storesTest("handlers that are being tried again give way to a newcomer", async ({ at, start }) => {
  const gate = Promise.withResolvers();
  const runs = new Map(), got = [];
  async function onSession(session) {
    const run = (runs.get(session.id) ?? 0) + 1;
    runs.set(session.id, run);
    if (run === 1) throw new Error("broken");
    await gate.promise;
    for await (const visitor of session) got.push(visitor);
  }
  await start({ maxMemoryBytes: 2 * 8 * ENDED_SESSION_BYTES, onSession });
  for (const visitor of range(8)) {
    const { id } = await visit(at, [visitor]);
    await until(() => runs.get(id) === 2);
  }
  await visit(at, [8]);
  gate.resolve();
  await until(() => got.length === 9);
  assert.deepEqual(got.sort(), range(9));
}, STORED);

test("a user who leaves too much unread is turned away, through a restart", async () => {
  using _ = captureConsole();
  await using at = site();
  const options = { ...BY_NAME, store: at.store("server"), maxBufferedBytes: MAX_SESSION_BYTES };
  const first = await at.serve(options);
  for (const _ of range(5)) await visit(at, [new Uint8Array(13 * MiB)], "hog");
  const isRefused = () => assert.rejects(visit(at, [], "hog"), /unread messages fill their limit/);
  await isRefused();
  await visit(at, [1], "other");
  await first.shutdown();
  const second = await at.serve(options);
  const sessions = [];
  for (const _ of range(6)) sessions.push(await second.next());
  await isRefused();
  await second.shutdown();
  const got = [];
  await at.serve({ ...options, onSession: async (s) => got.push(...await Array.fromAsync(s)) });
  await until(() => inspectStore(at.file("server")).length === 0);
  assert.equal(got.length, 6);
  await visit(at, [], "hog");
});

test("past a user's limit, the oldest losses that were handed back are deleted", async () => {
  await using at = site();
  const lost = [];
  const server = await at.serve({
    ...BY_NAME,
    store: at.store("server"),
    maxBufferedBytes: MAX_SESSION_BYTES,
    onLost: (_, { id }) => void lost.push(id),
  });
  for (const user of ["other", ...range(5).map(() => "hog")]) {
    const client = await at.connect({ credentials: user });
    const peer = await server.next();
    peer.send(new Uint8Array(13 * MiB));
    await until(() => client.stats.bufferedBytes > 0);
    client.abort();
    await peer.closed;
  }
  await until(() => inspectStore(at.file("server")).length === 5);
  const kept = inspectStore(at.file("server")).map(({ id }) => id);
  assert.deepEqual(kept, lost.toSpliced(1, 1));
  assert.match(`${at.errors}`, new RegExp(`^[^,]*${lost[1]} were deleted, to keep its user's`));
});

storesTest("a broadcast under way to a member who closes is no loss", async (given) => {
  const { at, start, kind } = given;
  const losses = [];
  const server = await start({ onLost: (error) => void losses.push(error) });
  const group = server.group("all");
  async function leave(...sends) {
    const client = await at.connect();
    const peer = await server.next();
    await group.add(peer);
    for (const value of sends) await (value === "own" ? peer : group).send(value);
    await take(client, 1);
    await client.close();
    return await peer.closed;
  }
  assert.equal(await leave(1, 2, 3), undefined);
  if (kind === "sqlite") await until(() => inspectStore(at.file("server")).length === 0);
  assert.deepEqual(await handedBack(await leave(1, 2, "own", 3, "own")), ["own", "own"]);
  await server.shutdown();
  assert.equal(losses.length, 1);
  if (kind === "memory") return;
  const again = Promise.withResolvers();
  await start({ onLost: (error) => again.resolve(handedBack(error)) });
  assert.deepEqual(await again.promise, ["own", "own"]);
});

storesTest("it is one to a member who is cut off", async ({ at, start }) => {
  const server = await start({ onLost() {}, onSession: recording([]) });
  await at.connect({ onLost() {} });
  const peer = await server.next();
  await server.group("all").add(peer);
  await server.group("all").send("news");
  peer.abort();
  assert.deepEqual(await handedBack(await peer.closed), ["news"]);
});
