import assert from "node:assert/strict";
import { ASK_AGAIN_MS, SESSIONS_PER_PAGE } from "../../../server_limits.ts";
import { Servers } from "../../../server/other_servers.ts";
import { Listing } from "../../../server/users/listing.ts";
import { realRuntime } from "../../../endpoint/runtime.ts";
import { valkeyStore } from "../../../store/valkey.ts";
import {
  BY_NAME,
  clusterTest,
  SHARED_KINDS,
  sharedTest,
  STORED,
  storesTest,
} from "../../support/cluster.ts";
import { range, reaches, sleep, test, until } from "../../support/pair.ts";
import { beforeCommits } from "../../support/site.ts";

const as = (credentials) => ({ credentials });
const idsOf = async (rows) => (await Array.fromAsync(rows)).map(({ id }) => id);
const sorted = (...sessions) => sessions.map(({ id }) => id).sort();

/** On a shared store the sessions are on one server and the operator is on another. */
async function startBoth(start, kind, options) {
  const operator = await start(options);
  return [operator, SHARED_KINDS.includes(kind) ? await start(options) : operator];
}

storesTest("an operator lists and ends sessions", async ({ at, start, kind }) => {
  const [operator, server] = await startBoth(start, kind, BY_NAME);
  const before = Date.now();
  const [ada1, ada2] = [await at.connect(as("ada")), await at.connect(as("ada"), operator.url)];
  const [bob, nobody] = [await at.connect(as("bob")), await at.connect()];
  await server.group("room").add([...server.sessions].find(({ id }) => id === bob.id));
  assert.deepEqual(await idsOf(operator.listSessions()), sorted(ada1, ada2, bob, nobody));
  assert.deepEqual(await idsOf(operator.listSessions({ user: "ada" })), sorted(ada1, ada2));
  assert.deepEqual(await idsOf(operator.listSessions({ user: "ada", group: "room" })), []);
  const [{ address, lastHeardAt, ...row }] = await Array.fromAsync(
    operator.listSessions({ group: "room" }),
  );
  assert.deepEqual(row, { id: bob.id, user: "bob", state: "connected", bufferedBytes: 0 });
  assert.match(address, /^127\.0\.0\.1:/);
  assert.ok(lastHeardAt >= before - 5 && lastHeardAt <= Date.now() + 5);

  assert.equal(await operator.abortSession(bob.id, "go away"), 1);
  assert.match((await bob.closed).message, /\(refused\).*go away/);
  assert.equal(await operator.user("ada").abort(), 2);
  assert.deepEqual([(await ada1.closed).reason, (await ada2.closed).reason], [
    "refused",
    "refused",
  ]);
  assert.equal(await operator.abortSession(bob.id), 0);
  assert.equal(await operator.abortSession("no such session"), 0);
  assert.equal(await operator.user("ada").abort(), 0);
  assert.deepEqual(await idsOf(operator.listSessions()), [nobody.id]);
});

storesTest("a session that is in the store alone is ended too", async ({ at, start }) => {
  const server = await start(BY_NAME);
  const clients = [
    await at.connect(as("ada")),
    await at.connect(as("bob")),
    await at.connect(as("eve")),
  ];
  at.proxy.refuse();
  await Promise.all([...server.sessions].map((session) => session.suspend()));
  assert.equal(await server.user("ada").abort("banned"), 1);
  assert.equal(await server.abortSession(clients[1].id, "banned"), 1);
  at.proxy.restore();
  for (const client of clients.slice(0, 2)) assert.match((await client.closed).message, /banned/);
  await until(() =>
    [...server.sessions].some(({ state, user }) => user === "eve" && state === "connected")
  );
}, STORED);

storesTest(
  "a session too many ends one with no link, or else the oldest",
  async ({ at, start, kind }) => {
    const [other, server] = await startBoth(start, kind, { ...BY_NAME, maxSessionsPerUser: 2 });
    const bob = await at.connect(as("bob"), server.url);
    const oldest = await at.connect(as("ada"), other.url);
    const unlinked = await at.connect(as("ada"));
    const peer = [...server.sessions].find(({ id }) => id === unlinked.id);
    at.proxy.refuse();
    at.proxy.cut();
    await reaches(peer, "reconnecting");
    const third = await at.connect(as("ada"), other.url);
    assert.match((await peer.closed).message, /\(refused\).*maxSessionsPerUser/);
    const fourth = await at.connect(as("ada"), server.url);
    assert.equal((await oldest.closed).reason, "refused");
    assert.deepEqual(await idsOf(server.listSessions()), sorted(bob, third, fourth));
  },
);

sharedTest(
  "sessions that open at once on two servers leave the limit",
  async ({ at, start, kind }) => {
    const servers = await startBoth(start, kind, { ...BY_NAME, maxSessionsPerUser: 1 });
    const clients = await Promise.all(
      range(8).map((index) => at.connect(as("ada"), servers[index % 2].url)),
    );
    await until(() => clients.filter(({ state }) => state === "closed").length >= 7);
    assert.equal((await idsOf(servers[0].listSessions())).length, 1);
  },
);

clusterTest(
  "an abort on a server whose store is slow is waited for, and counted",
  async ({ at, start, valkey }) => {
    const operator = await start(BY_NAME);
    const delays = [];
    await start({
      ...BY_NAME,
      store: beforeCommits(
        await valkeyStore(valkey.url),
        () => delays.length && sleep(delays.pop()),
      ),
    });
    await at.connect(as("ada"));
    delays.push(2 * ASK_AGAIN_MS);
    assert.equal(await operator.user("ada").abort(), 1);
  },
);

test("of two answers that arrive together, the first counts", async () => {
  const servers = new Servers(realRuntime.clock, assert.ifError);
  let hear;
  await servers.join({
    id: "here",
    listen: ({ onMessage }) => hear = onMessage,
    others: () => [],
    tell(from, text) {
      for (const data of [1, 0]) hear(JSON.stringify({ from, ask: JSON.parse(text).ask, data }));
    },
  });
  assert.equal(await servers.topic("end", () => 0).ask("there", null), 1);
});

test("a long list comes a page at a time, with each session once", async () => {
  const life = { state: "connected" };
  const hosts = range(3.5 * SESSIONS_PER_PAGE).map((at) => ({
    id: `${at * 7919 % 10_007}`,
    session: {},
    life,
  }));
  let pages = 0;
  const listing = new Listing(new Servers(realRuntime.clock), () => (pages++, hosts));
  assert.deepEqual([await idsOf(listing.list({})), pages], [sorted(...hosts), 4]);
});
