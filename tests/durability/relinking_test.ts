/** A server's `reconnect`, and the pace of a shutdown, among servers that share a store. */
import assert from "node:assert/strict";
import { MAX_MOVE_BATCH_MS, MOVE_BATCH } from "../../server_limits.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { clusterTest, sharedTest } from "../support/cluster.ts";
import { range, reaches, until } from "../support/pair.ts";
import { site } from "../support/site.ts";
import { SteadyClock } from "../support/steady_clock.ts";

sharedTest("reconnect loses no running call when the link leads elsewhere", async (given) => {
  const { at, start } = given;
  const gate = Promise.withResolvers();
  let runs = 0;
  const methods = { slow: (input) => (runs++, gate.promise.then(() => input)) };
  const first = await start({ methods });
  const client = await at.connect();
  const peer = await first.next();
  const calls = Promise.all(range(60).map((number) => client.call("slow", number)));
  await until(() => runs === 60);
  const refusals = [];
  const second = await start({ methods, onEvent: (event) => refusals.push(event.type) });
  peer.reconnect();
  await until(() => refusals.includes("link-refused"));
  gate.resolve();
  assert.deepEqual(await calls, range(60));
  assert.equal(await client.call("slow", "next"), "next");
  assert.deepEqual([runs, (await second.next()).id, at.errors], [61, client.id, []]);
});

sharedTest("a session does not stay for a server that has gone", async ({ at, start }) => {
  const first = await start({ methods: { stuck: () => new Promise(() => {}) } });
  const client = await at.connect();
  const peer = await first.next();
  const call = client.call("stuck").catch((error) => error);
  await until(() => peer.inspect().calls.length === 1);
  await start();
  peer.reconnect();
  await reaches(client, "reconnecting");
  await first.shutdown({ timeoutMs: 0 });
  assert.equal((await call).name, "CallLostError");
});

clusterTest("a shutdown lets idle sessions go a batch at a time", async ({ valkey }) => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const store = await valkeyStore(valkey.url);
  const leaves = await at.serve({ store });
  for (const _ of range(3 * MOVE_BATCH / 32)) await Promise.all(range(32).map(() => at.connect()));
  const gate = Promise.withResolvers();
  let handshakes = 0;
  const stays = await at.serve({ store, authenticate: () => (handshakes++, gate.promise) });
  const shutdown = leaves.shutdown({ timeoutMs: 60_000 });
  await until(() => handshakes >= MOVE_BATCH / 2);
  assert.ok(leaves.sessions.size >= MOVE_BATCH, `only ${leaves.sessions.size} are left`);
  gate.resolve(true);
  await shutdown;
  await until(() =>
    [...stays.sessions].filter((s) => s.state === "connected").length === 3 * MOVE_BATCH
  );
  assert.deepEqual(at.errors, []);
});

clusterTest("it does not wait for a server that is shutting down too", async ({ valkey }) => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const store = await valkeyStore(valkey.url);
  const other = await at.serve({ store });
  const leaves = await at.serve({ store });
  for (const _ of range(2 * MOVE_BATCH / 32)) await Promise.all(range(32).map(() => at.connect()));
  at.proxy.refuse();
  const work = Promise.withResolvers();
  other.waitUntil(work.promise);
  const stopped = other.shutdown({ timeoutMs: 60_000 });
  const startedAt = clock.now();
  leaves.shutdown({ timeoutMs: 60_000 });
  await until(() => leaves.sessions.size === 0);
  assert.ok(clock.now() - startedAt < MAX_MOVE_BATCH_MS);
  work.resolve();
  await stopped;
});
