import assert from "node:assert/strict";
import { BufferFullError, serve, SessionClosedError } from "../../../mod.ts";
import { MAIL_LEASE_MS } from "../../../server_limits.ts";
import { TimeSlice } from "../../../endpoint/calls/time_slice.ts";
import { BY_NAME, clusterTest, sharedTest, STORED, storesTest } from "../../support/cluster.ts";
import {
  handedBack,
  KiB,
  range,
  reaches,
  rejection,
  take,
  test,
  until,
} from "../../support/pair.ts";
import { site } from "../../support/site.ts";
import { SteadyClock } from "../../support/steady_clock.ts";

const USERS = { ...BY_NAME, onLost() {} };
const ADA = { credentials: "ada" };
const sendAll = (user, values, options) =>
  Promise.all(values.map((value) => user.send(value, options)));

/** Takes messages, and waits until the server has stored their acknowledgement. */
async function acknowledge(client, peer, count) {
  const values = await take(client, count);
  await peer.flush();
  // With a store, this goes behind that.
  await peer.channel("barrier").send(0);
  return values;
}

storesTest(
  "mail waits for a session, and is gone once one has acknowledged it",
  async ({ at, start }) => {
    const server = await start(USERS);
    const ada = server.user("ada");
    await sendAll(ada, range(3_000));
    await server.user("bob").send("not hers");
    const first = await at.connect(ADA);
    assert.deepEqual(await acknowledge(first, await server.next(), 3_000), range(3_000));
    const second = await at.connect(ADA);
    await ada.send("both");
    await ada.send("aside", { channel: "other" });
    for (const client of [first, second]) {
      assert.deepEqual(await take(client, 1), ["both"]);
      assert.deepEqual(await take(client.channel("other"), 1), ["aside"]);
    }
    assert.deepEqual(at.errors, []);
  },
);

storesTest(
  "a session that was offline still gets what another acknowledged",
  async ({ at, start }) => {
    const server = await start(USERS);
    const away = await at.connect(ADA);
    await server.next();
    at.proxy.refuse();
    at.proxy.cut();
    const here = await at.connect(ADA, server.url);
    await sendAll(server.user("ada"), range(5));
    await acknowledge(here, await server.next(), 5);
    at.proxy.restore();
    assert.deepEqual(await take(away, 5), range(5));
  },
);

storesTest(
  "a lost session hands back its own messages, and its copies go to the next",
  async ({ at, start }) => {
    const server = await start(USERS);
    const client = await at.connect(ADA);
    const peer = await server.next();
    const mail = async (value) => {
      const { sentCount } = peer;
      await server.user("ada").send(value);
      await until(() => peer.sentCount > sentCount);
    };
    await mail("read");
    await acknowledge(client, peer, 1);
    await take(client.channel("barrier"), 1);
    await peer.channel("barrier").flush();
    await mail("copy 1");
    await peer.send("own 1");
    await mail("copy 2");
    await peer.send("own 2");
    peer.abort();
    assert.deepEqual(await handedBack(await peer.closed), ["own 1", "own 2"]);
    assert.deepEqual(await take(await at.connect(ADA), 2), ["copy 1", "copy 2"]);
  },
);

storesTest("a session gets its mail once through restarts", async ({ at, start }) => {
  let server = await start(USERS);
  const client = await at.connect(ADA);
  const got = [];
  for (const round of range(3)) {
    await sendAll(server.user("ada"), range(10).map((index) => 10 * round + index));
    got.push(...await take(client, 7));
    await server.shutdown();
    server = await start(USERS);
  }
  const peer = await server.next();
  got.push(...await acknowledge(client, peer, 9));
  assert.deepEqual(got, range(30));
  const next = await at.connect(ADA);
  await server.user("ada").send("new");
  assert.deepEqual(await take(next, 1), ["new"]);
}, STORED);

storesTest(
  "copies stay out of what an ended session hands back after a restart",
  async ({ at, start }) => {
    const first = await start(USERS);
    await at.connect(ADA);
    const peer = await first.next();
    await first.user("ada").send("copy");
    await until(() => peer.sentCount === 1);
    await peer.send("own");
    peer.abort();
    await peer.closed;
    await first.shutdown();
    const lost = Promise.withResolvers();
    await start({ ...USERS, onLost: lost.resolve });
    assert.deepEqual(await handedBack(await lost.promise), ["own"]);
  },
  STORED,
);

const padded = (count) => range(count).map((number) => ({ number, padding: new Uint8Array(KiB) }));

storesTest("a drop is not an acknowledgement", async ({ at, start }) => {
  const server = await start({ ...USERS, windowBytes: 16 * KiB });
  await sendAll(server.user("ada"), padded(40), { channel: "c" });
  const client = await at.connect(ADA);
  const peer = await server.next();
  await until(() => peer.channel("c").sentCount === 40);
  const lossy = peer.channel("c", { overflow: "drop-oldest" });
  await lossy.send({ number: -1 });
  assert.ok(lossy.dropped > 0);
  const got = [];
  for await (const { number } of client.channel("c")) if (got.push(number) && number < 0) break;
  await lossy.flush();
  const dropped = range(40).filter((number) => !got.includes(number));
  assert.equal(dropped.length, lossy.dropped);
  const next = await take((await at.connect(ADA)).channel("c"), dropped.length);
  assert.deepEqual(next.map(({ number }) => number), dropped);
}, ["memory"]);

storesTest("mail on a channel that drops waits its turn", async ({ at, start }) => {
  const onSession = (session) => void session.channel("c", { overflow: "drop-oldest" });
  const server = await start({ ...USERS, onSession, windowBytes: 16 * KiB });
  await sendAll(server.user("ada"), padded(100), { channel: "c" });
  assert.deepEqual(await take((await at.connect(ADA)).channel("c"), 100), padded(100));
});

test("mail for one channel too many does not hold up the rest", async () => {
  await using at = site();
  const server = await at.serve({ ...USERS, maxChannels: 1 });
  for (const channel of ["a", "b", ""]) await server.user("ada").send(channel, { channel });
  assert.deepEqual(await take(await at.connect(ADA), 1), [""]);
  assert.match(at.errors[0].message, /stays in the mailbox.*cannot open channel "b"/);
});

test("a shutdown does not wait for mail that nobody reads", async () => {
  await using at = site();
  const reported = [];
  const server = await at.serve({ ...USERS, onUndelivered: ({ value }) => reported.push(value) });
  const client = await at.connect(ADA);
  const peer = await server.next();
  await server.user("ada").send("unread");
  await until(() => peer.sentCount === 1);
  await server.shutdown();
  assert.deepEqual([await client.closed, await peer.closed, reported], [undefined, undefined, [
    "unread",
  ]]);
});

test("an acknowledgement that the store refuses is stored later", async () => {
  await using at = site();
  const store = at.store("server");
  let refusals = 1;
  const open = async () => {
    const opened = await store.open();
    const update = opened.mailboxes.update.bind(opened.mailboxes);
    opened.mailboxes.update = (user, change, limits) =>
      change.acknowledged.length > 0 && refusals-- > 0
        ? Promise.reject(new Error("refused"))
        : update(user, change, limits);
    return opened;
  };
  const server = await at.serve({ ...USERS, store: { open } });
  await sendAll(server.user("ada"), range(3_000));
  assert.deepEqual(await take(await at.connect(ADA), 3_000), range(3_000));
  assert.deepEqual(at.errors.map(String), ["Error: refused"]);
});

clusterTest(
  "Valkey keeps a mailbox for as long as its mail may wait",
  async ({ start, valkey }) => {
    const ttlMs = 3_000 * 86_400_000;
    const server = await start();
    await server.user("ada").send(1, { ttlMs });
    await server.user("bob").send(1);
    for (const key of ["{m:ada}:log", "{m:ada}:letters", "mail:due", "mail:all"]) {
      assert.ok(await valkey.command("PTTL", `holdfast:${key}`) > ttlMs, key);
    }
  },
);

storesTest(
  "mail that nobody acknowledges in time is reported, and not delivered",
  async ({ at, start }) => {
    const reported = [];
    const server = await start({ ...USERS, onUndelivered: (message) => reported.push(message) });
    const ada = server.user("ada");
    await ada.send("lasting");
    await sendAll(ada, range(600), { channel: "c", ttlMs: 20 });
    await until(() => reported.length === 600);
    assert.deepEqual(reported, range(600).map((value) => ({ user: "ada", channel: "c", value })));
    await ada.send("last", { channel: "c" });
    const client = await at.connect(ADA);
    assert.deepEqual([await take(client, 1), await take(client.channel("c"), 1)], [["lasting"], [
      "last",
    ]]);
  },
);

test("a shutdown takes no rest, whose timer would outlive it", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const reported = [];
  const server = await at.serve({ onUndelivered: ({ value }) => reported.push(value) });
  await server.user("ada").send("late");
  let rests = 0;
  Object.assign(TimeSlice.of(clock), { isUsedUp: () => true, next: () => rests++ });
  await server.shutdown();
  assert.deepEqual([reported, rests], [["late"], 0]);
});

test("onUndelivered runs again after a throw, and with none onError is told", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  let runs = 0;
  const server = await at.serve({ onUndelivered: () => ++runs === 1 && assert.fail("once") });
  await server.user("ada").send(1, { ttlMs: 1 });
  await until(() => at.errors.length === 1);
  await clock.pass(5);
  clock.advance(MAIL_LEASE_MS);
  await until(() => runs === 2);
  await (await at.serve()).user("bob").send(1, { ttlMs: 1 });
  await until(() => at.errors.length === 2);
  assert.match(at.errors[1].message, /for user "bob" on channel "" was never acknowledged/);
});

test("with no store, a shutdown reports all the mail that is left", async () => {
  const reported = [];
  const server = await serve([], { onUndelivered: ({ value }) => reported.push(value) });
  sendAll(server.user("ada"), range(700), { ttlMs: Infinity });
  await server.shutdown({ timeoutMs: 0 });
  assert.deepEqual(reported, range(700));
  assert.ok(await rejection(server.user("ada").send(1)) instanceof SessionClosedError);
});

storesTest("a mailbox has a limit, and so do all together", async ({ start }) => {
  const limits = { maxBacklogBytes: 10 * KiB, maxBufferedBytes: 100 * KiB };
  const server = await start({ ...limits, onUndelivered() {} });
  const fill = async (nameOf) => {
    for (let index = 0;; index++) await server.user(nameOf(index)).send(new Uint8Array(KiB));
  };
  const full = await rejection(fill(() => "ada"));
  assert.ok(full instanceof BufferFullError);
  assert.match(full.message, /"ada".* 10,240 bytes \(maxBacklogBytes\)/);
  assert.match((await rejection(fill(String))).message, /all mailboxes together .* 25,600 bytes/);
});

storesTest(
  "a session that falls too far behind its user's others is ended",
  async ({ at, start }) => {
    const server = await start({ ...USERS, maxBacklogBytes: 10 * KiB });
    const away = await at.connect(ADA);
    const awayPeer = await server.next();
    at.proxy.refuse();
    at.proxy.cut();
    await reaches(awayPeer, "reconnecting");
    const here = await at.connect(ADA, server.url);
    const peer = await server.next();
    for (const _ of range(12)) {
      await server.user("ada").send(new Uint8Array(KiB));
      await acknowledge(here, peer, 1);
    }
    at.proxy.restore();
    assert.match((await away.closed).message, /too far behind/);
  },
);

test("mail that a session cannot take stays for another, and onError is told", async () => {
  await using at = site();
  const server = await at.serve(USERS);
  const small = await at.connect({ ...ADA, maxMessageBytes: KiB });
  await sendAll(server.user("ada"), ["x".repeat(2 * KiB), "fits"]);
  assert.deepEqual(await take(small, 1), ["fits"]);
  assert.match(at.errors[0].message, /stays in the mailbox.*maxMessageBytes/);
  assert.equal((await take(await at.connect(ADA), 1))[0].length, 2 * KiB);
});

test("bad names and options get an error that names the cause", async () => {
  await using server = await serve([]);
  assert.throws(() => server.user(""), /a user's name cannot be empty/);
  assert.throws(() => server.user(undefined), /a user's name must be a string/);
  await assert.rejects(server.user("ada").send(1, { ttlMs: -1 }), /ttlMs is -1/);
  await assert.rejects(server.user("ada").send(1, { channel: 5 }), /a channel's name must be/);
  await assert.rejects(serve([], { maxSessionsPerUser: 1 }), /needs userOf/);
});

sharedTest("mail crosses servers, and one of them reports what expires", async ({ at, start }) => {
  const reported = [];
  const options = { ...USERS, onUndelivered: ({ value }) => reported.push(value) };
  const [a, b] = [await start(options), await start(options)];
  const client = await at.connect(ADA, b.url);
  await sendAll(a.user("ada"), range(100));
  assert.deepEqual(await take(client, 100), range(100));
  for (const value of range(100)) await [a, b][value % 2].user("bob").send(value, { ttlMs: 50 });
  await until(() => reported.length >= 100);
  await Promise.all([a.shutdown(), b.shutdown()]);
  assert.deepEqual(reported, range(100));
});
