/** Whoever causes a cost is charged for it, and is the one who gives way. */
import assert from "node:assert/strict";
import { MAX_HELD_BACK_SESSIONS, MIN_RESULT_WAIT_MS } from "../../../server_limits.ts";
import { BY_NAME, recording, STORED, storesTest } from "../../support/cluster.ts";
import { KiB, MiB, range, reaches, stage, take, test, until } from "../../support/pair.ts";
import { SteadyClock } from "../../support/steady_clock.ts";

const QUIET = { ...BY_NAME, onLost() {} };
const as = (credentials) => ({ credentials, onLost() {} });
const usersOf = ({ sessions }) => Array.from(sessions, ({ user }) => user).sort();

/** Opens a session that leaves this much unread on the server. */
async function hoard(at, server, user, size) {
  const client = await at.connect(as(user));
  const peer = await server.next();
  client.channel("unread").send(new Uint8Array(size));
  await until(() => peer.stats.bufferedBytes >= size || peer.state === "closed");
  return client;
}

storesTest("at maxBufferedBytes the user who holds most gives way", async ({ at, start }) => {
  const server = await start({ ...QUIET, maxBufferedBytes: 4 * MiB });
  const modest = await hoard(at, server, "modest", 900 * KiB);
  const hoards = [];
  for (const size of [700, 800, 600, 500, 650]) {
    hoards.push(await hoard(at, server, "hog", size * KiB));
  }
  await assert.rejects(at.connect(as("hog")), /maxBufferedBytes/);
  await at.connect(as("newcomer"));
  assert.match((await hoards[1].closed).message, /its user held [\d,]+ bytes.*maxBufferedBytes/);
  assert.deepEqual(usersOf(server), ["hog", "hog", "hog", "hog", "modest", "newcomer"]);
  assert.equal(modest.state, "connected");
});

storesTest("users who hold no more than is usual all stay", async ({ at, start }) => {
  const server = await start({ ...QUIET, maxBufferedBytes: 4 * MiB });
  for (const user of ["a", "b"]) await hoard(at, server, user, 2 * MiB);
  await assert.rejects(at.connect(as("newcomer")), /maxBufferedBytes/);
  assert.deepEqual(usersOf(server), ["a", "b"]);
}, ["memory"]);

storesTest("at maxMemoryBytes a user's many small sessions go first", async ({ at, start }) => {
  const server = await start({ ...QUIET, maxMemoryBytes: 8 * MiB });
  const large = await hoard(at, server, "large", 2 * MiB);
  const first = await hoard(at, server, "hog", 600 * KiB);
  for (const _ of range(15)) await hoard(at, server, "hog", 500 * KiB);
  assert.match((await first.closed).message, /maxMemoryBytes/);
  assert.equal(large.state, "connected");
}, ["memory", "sqlite"]);

storesTest("at maxSessions the user who has most gives one up", async ({ at, start }) => {
  const server = await start({ ...QUIET, maxSessions: 6 });
  await at.connect(as("modest"));
  const hogs = [];
  for (const _ of range(5)) hogs.push(await at.connect(as("hog")));
  await assert.rejects(at.connect(as("hog")), /maxSessions/);
  await at.connect(as("newcomer"));
  assert.match((await hogs[0].closed).message, /its user held 5 sessions.*maxSessions/);
  for (const user of ["x", "y", "z"]) await at.connect(as(user));
  await assert.rejects(at.connect(as("one too many")), /maxSessions/);
  assert.deepEqual(usersOf(server), ["hog", "modest", "newcomer", "x", "y", "z"]);
});

storesTest("a member is not ended for what another user holds", async ({ at, start }) => {
  const server = await start({ ...QUIET, maxBufferedBytes: MiB, windowBytes: 64 * KiB });
  const member = await at.connect(as("member"));
  await server.group("all").add(await server.next());
  const hog = await hoard(at, server, "hog", MiB);
  for (const _ of range(4)) await server.group("all").send(new Uint8Array(40 * KiB));
  assert.match((await hog.closed).message, /maxBufferedBytes/);
  assert.equal((await take(member, 4)).length, 4);
}, ["memory"]);

storesTest("one who floods and closes, over and over, keeps only itself out", async (given) => {
  const { at, start } = given;
  const got = [];
  const server = await start({
    ...QUIET,
    rateLimit: { messagesPerSecond: 0.01 },
    maxSessionsPerUser: 1,
    maxSessions: 100,
    onSession: recording(got),
  });
  let floods = 0;
  await assert.rejects(async () => {
    for (; floods < 100; floods++) {
      const client = await at.connect(as("flood"));
      await client.sendAll(range(2000));
      await client.close();
    }
  }, /its user has \d+ ended sessions whose messages are held back \(rateLimit\)/);
  assert.ok(floods >= MAX_HELD_BACK_SESSIONS);
  await server.user("flood").abort();
  await (await at.connect(as("other"))).send("hello");
  await until(() => got.includes("other:hello"));
}, STORED);

storesTest("mail to absent users leaves room for everyone else's", async ({ at, start }) => {
  const options = { maxBufferedBytes: 64 * MiB, maxBacklogBytes: MiB, onUndelivered() {} };
  const server = await start({ ...QUIET, ...options });
  const online = await at.connect(as("online"));
  const fill = async (users) => {
    for (const size of [50 * KiB, 2 * KiB, 1]) {
      for (let refused = 0, next = 0; refused < 17; next++) {
        await server.user(users(next)).send(new Uint8Array(size)).catch(() => refused++);
      }
    }
  };
  await fill((next) => `absent ${next % 17}`);
  await server.user("absent, with no mail").send(new Uint8Array(50 * KiB));
  await fill((next) => `made up ${next}`);
  await assert.rejects(server.user("absent").send(new Uint8Array(50 * KiB)), /all mailboxes/);
  await server.user("online").send(new Uint8Array(500 * KiB));
  assert.equal((await take(online, 1))[0].length, 500 * KiB);
});

storesTest("so do letters that are on their way to the store", async ({ at, start }) => {
  const server = await start({ ...QUIET, maxBufferedBytes: 4 * MiB, onUndelivered() {} });
  const online = await at.connect(as("online"));
  const flood = range(2000).map((n) => server.user(`absent ${n}`).send(new Uint8Array(KiB)));
  const [outcomes] = await Promise.all([
    Promise.allSettled(flood),
    server.user("online").send(new Uint8Array(50 * KiB)),
  ]);
  assert.equal(outcomes.at(-1).status, "rejected");
  await take(online, 1);
}, ["sqlite"]);

test("large feeds leave room for small ones", async () => {
  await using t = await stage({ maxBufferedBytes: 16 * MiB });
  for (const size of [100 * KiB, KiB]) {
    await assert.rejects(async () => {
      for (let n = 0;; n++) await t.server.feed(`large ${n % 3}`).append(new Uint8Array(size));
    }, { code: "feed-full" });
  }
  await t.server.feed("small").append(new Uint8Array(100 * KiB));
});

test("slow calls with large results start no faster than those can leave", async () => {
  using clock = new SteadyClock();
  let made = 0, taken = 0, most = 0;
  async function large() {
    await clock.sleep(MIN_RESULT_WAIT_MS / 4);
    most = Math.max(most, ++made - taken);
    return new Uint8Array(MiB);
  }
  await using t = await stage({ methods: { large } }, {}, clock);
  const { client } = await t.join();
  await Promise.all(range(400).map(() => client.call("large").then(() => taken++)));
  assert.ok(most <= 128, `${most} results were in memory at once`);
});

test("calls that wait for one another all get to start", async () => {
  const all = Promise.withResolvers();
  let started = 0;
  const meet = () => (++started === 300 && all.resolve("met"), all.promise);
  await using t = await stage({ methods: { meet } });
  const { client } = await t.join();
  assert.deepEqual(new Set(await Promise.all(range(300).map(() => client.call("meet")))).size, 1);
});

test("methods that outlive their sessions hold up their own user's large calls alone", async () => {
  const done = Promise.withResolvers();
  let running = 0;
  const methods = { slow: () => (running++, done.promise), ping: () => "pong" };
  await using t = await stage({ ...QUIET, maxMemoryBytes: 8 * MiB, methods });
  const { client: hog, peer } = await t.join(as("hog"));
  for (const count of [1, 2]) {
    const { client, peer } = await t.join(as("hog"));
    client.call("slow", new Uint8Array(MiB)).catch(() => {});
    await until(() => running === count);
    client.abort();
    await peer.closed;
  }
  await assert.rejects(t.join(as("hog")), /handlers or methods are still busy/);
  assert.equal(await hog.call("ping"), "pong");
  const held = hog.call("ping", new Uint8Array(MiB));
  await until(() => peer.inspect().calls[0]?.state === "waiting");
  assert.equal(await (await t.join(as("other"))).client.call("ping", new Uint8Array(MiB)), "pong");
  done.resolve();
  assert.equal(await held, "pong");
});

test("handlers that outlive their sessions lose what is unread, and are charged for the rest", async () => {
  const done = Promise.withResolvers();
  await using t = await stage({ ...QUIET, maxMemoryBytes: 8 * MiB, onSession: () => done.promise });
  async function leave(user, sender) {
    const ends = await t.join(as(user));
    ends[sender].send(new Uint8Array(3 * MiB));
    await until(() => ends.peer.stats.bufferedBytes > 0);
    ends.client.abort();
    await ends.peer.closed;
    return ends;
  }
  const guest = await leave(undefined, "client");
  await t.join();
  await assert.rejects(take(guest.peer, 1), { reason: "aborted" });
  assert.equal((await guest.client.closed).unacknowledged.length, 1);
  await leave("hog", "peer");
  await assert.rejects(t.join(as("hog")), /handlers or methods are still busy/);
  await t.join(as("other"));
  done.resolve();
  await reaches((await t.join({ ...as("hog"), startOffline: true })).client, "connected");
});

test("neither a small result nor another session's large one changes a session's pace", async () => {
  using clock = new SteadyClock();
  const done = Promise.withResolvers();
  const get = (size) => size ? Promise.resolve(new Uint8Array(size)) : done.promise;
  await using t = await stage({ methods: { get } }, {}, clock);
  const [{ client: other }, { client, peer }] = [await t.join(), await t.join()];
  await other.call("get", 8 * MiB);
  await client.call("get", 1);
  const calls = Promise.all(range(200).map(() => client.call("get", 0)));
  await until(() => peer.inspect().calls.length === 200);
  const running = () => peer.inspect().calls.filter(({ state }) => state === "running").length;
  await until(() => running() >= 64);
  assert.ok(running() < 80, `${running()} are running`);
  done.resolve();
  await calls;
});
