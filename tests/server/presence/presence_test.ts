import assert from "node:assert/strict";
import { SessionClosedError } from "../../../mod.ts";
import { BY_NAME, clusterTest, SHARED_KINDS, STORED, storesTest } from "../../support/cluster.ts";
import { PATIENCE_MS, range, reaches, rejection, test, until } from "../../support/pair.ts";
import { site } from "../../support/site.ts";
import { SteadyClock } from "../../support/steady_clock.ts";

const ROOM = {
  ...BY_NAME,
  presenceGraceMs: 10 * PATIENCE_MS,
  onSession: (session) => session.server.group("room").add(session),
  methods: { who: (_, { session, signal }) => session.server.group("room").presence({ signal }) },
};
const as = (credentials) => ({ credentials });
const next = async (changes) => (await changes.next()).value;
const joined = (...users) => ({ reset: false, joined: users, left: [] });
const left = (...users) => ({ reset: false, joined: [], left: users });

storesTest("presence is everyone, and then who comes and goes", async ({ at, start, kind }) => {
  const server = await start(ROOM);
  const ada = await at.connect(as("ada"));
  await at.connect();
  const watching = SHARED_KINDS.includes(kind) ? await start(ROOM) : server;
  const changes = watching.group("room").presence();
  assert.deepEqual(await next(changes), { reset: true, joined: ["ada"], left: [] });
  const adaAgain = await at.connect(as("ada"));
  const bob = await at.connect(as("bob"), server.url);
  assert.deepEqual(await next(changes), joined("bob"));
  await ada.close();
  await server.group("room").delete([...server.sessions].find(({ id }) => id === bob.id));
  assert.deepEqual(await next(changes), left("bob"));
  adaAgain.abort();
  assert.deepEqual(await next(changes), left("ada"));
  const ended = rejection(changes.next());
  await watching.shutdown();
  assert.ok(await ended instanceof SessionClosedError);
});

test("a lost link shows only once the grace time has passed", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const calm = { heartbeatMs: 1e9, resumeTimeoutMs: Infinity };
  const server = await at.serve({ ...ROOM, ...calm });
  const ada = await at.connect({ ...as("ada"), ...calm });
  const peer = await server.next();
  const changes = server.group("room").presence();
  await changes.next();
  const beAway = async (ms) => {
    at.proxy.refuse();
    at.proxy.cut();
    await reaches(peer, "reconnecting");
    clock.advance(ms);
  };
  const comeBack = () => (at.proxy.restore(), ada.reconnect(), reaches(peer, "connected"));
  const change = next(changes);
  await beAway(ROOM.presenceGraceMs - PATIENCE_MS);
  await comeBack();
  clock.advance(ROOM.presenceGraceMs);
  await at.connect({ ...as("bob"), ...calm }, server.url);
  assert.deepEqual(await change, joined("bob"));
  await beAway(ROOM.presenceGraceMs);
  assert.deepEqual(await next(changes), left("ada"));
  await comeBack();
  assert.deepEqual(await next(changes), joined("ada"));
});

test("a slow loop gets what has changed in sum, and an abort ends it", async () => {
  await using at = site();
  const server = await at.serve(ROOM);
  const controller = new AbortController();
  const changes = server.group("room").presence({ signal: controller.signal });
  await changes.next();
  const clients = await Promise.all(range(20).map((index) => at.connect(as(`user ${index}`))));
  await Promise.all(clients.slice(1).map((client) => client.close()));
  assert.deepEqual(await next(changes), joined("user 0"));
  const ended = rejection(changes.next());
  controller.abort("enough");
  assert.equal(await ended, "enough");
});

storesTest("a follower of presence sees nobody leave in a deploy", async ({ at, start, kind }) => {
  const first = await start(ROOM);
  const watcher = await at.connect(as("watcher"));
  // Her client never finds the second server.
  await at.connect(as("ada"), first.url);
  const changes = watcher.follow("who");
  const everyone = async () => {
    const { reset, joined } = await next(changes);
    assert.deepEqual([reset, joined.sort()], [true, ["ada", "watcher"]]);
  };
  await everyone();
  if (SHARED_KINDS.includes(kind)) await start(ROOM);
  await first.shutdown();
  if (kind === "sqlite") await start(ROOM);
  await everyone();
}, STORED);

clusterTest(
  "presence is whole again after Valkey was away, and on a server that joins",
  async ({ at, start, valkey }) => {
    const [a, b] = [await start(ROOM), await start(ROOM)];
    const present = new Set();
    (async () => {
      for await (const { joined, left } of a.group("room").presence()) {
        joined.forEach((user) => present.add(user));
        left.forEach((user) => present.delete(user));
      }
    })().catch(() => {});
    const is = (...users) => until(() => String([...present].sort()) === String(users));
    const ada = await at.connect(as("ada"), b.url);
    await at.connect(as("bob"), (await start(ROOM)).url);
    await is("ada", "bob");
    await valkey.stop();
    ada.abort();
    await until(() => b.sessions.size === 0);
    await valkey.start();
    await is("bob");
  },
);
