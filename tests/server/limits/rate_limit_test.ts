/** `userOf` and `rateLimit`. A rate of one in 1,000 s holds things back until the test moves time on. */
import assert from "node:assert/strict";
import { RefusedError, serve } from "../../../mod.ts";
import { hasSettled } from "../../support/barriers.ts";
import {
  ANY_PORT,
  handedBack,
  range,
  rejection,
  stage,
  take,
  test,
  until,
} from "../../support/pair.ts";
import { site } from "../../support/site.ts";
import { SteadyClock } from "../../support/steady_clock.ts";

const RARE = 0.001;
const TOKEN_MS = 1000 / RARE;
const NO_HEARTBEAT = { heartbeatMs: Infinity };
const USERS = { authenticate: (user) => ({ user }), userOf: ({ user }) => user };

/** Runs `body` against a limited server, whose loops put what they get in `got`. */
function limitTest(name, options, body) {
  test(name, async () => {
    using clock = new SteadyClock();
    const got = [];
    const onSession = async (session) => {
      for await (const message of session) got.push(message);
    };
    const methods = { note: (input) => got.push(input), ...options.methods };
    const all = { ...USERS, ...NO_HEARTBEAT, onSession, onLost() {}, ...options, methods };
    await using at = await stage(all, {}, clock);
    const join = (credentials) => at.join({ credentials, onLost() {}, ...NO_HEARTBEAT });
    await body({ at, clock, got, join });
  });
}

const held = (peer) => until(() => peer.inspect().isRateLimited);

test("userOf gives session.user, or none", async () => {
  await using at = await stage(USERS);
  const { client, peer } = await at.join({ credentials: "ada" });
  assert.deepEqual([peer.user, client.user], ["ada", undefined]);
  assert.equal((await at.join()).peer.user, undefined);
});

test("any other result of userOf refuses the client, and onError names it", async () => {
  const results = [
    [null, /not of type object/],
    [7, /not of type number/],
    ["", /cannot be empty/],
    ["x".repeat(257), /257 characters long/],
    [() => Promise.reject(new Error("late")), /returned a promise/],
  ];
  const userOf = ({ index }) => results[index][0]?.call?.() ?? results[index][0];
  await using at = await stage({ authenticate: (index) => ({ index }), userOf });
  for (const [index, [, cause]] of results.entries()) {
    await assert.rejects(at.join({ credentials: index }), /refused: .*userOf gave no valid user/);
    assert.equal(at.errors.length, 1);
    assert.match(at.errors.pop().message, cause);
  }
  assert.equal(at.server.sessions.size, 0);
});

test("a throw in userOf counts as one in authenticate", async () => {
  const userOf = ({ isFinal }) => {
    throw isFinal ? new RefusedError("banned") : new Error("a bug");
  };
  await using at = await stage({ authenticate: (isFinal) => ({ isFinal }), userOf });
  await assert.rejects(at.join({ credentials: true }), /refused: banned/);
  await assert.rejects(at.join({ credentials: 0 }), /cannot take the session at the moment/);
  assert.deepEqual(at.errors.map(({ message }) => message), ["a bug"]);
});

test("a stored session has its user before its client is back", async () => {
  await using at = site();
  const first = await at.serve({ ...USERS, store: at.store("server") });
  await at.connect({ credentials: "ada" });
  await first.shutdown();
  const second = await at.serve({ ...USERS, store: at.store("server") });
  assert.equal((await second.next()).user, "ada");
});

test("a bad rateLimit is named", async () => {
  for (
    const [rateLimit, message] of [
      [100, /rateLimit takes an object of options, not a value of type number/],
      [{ messagesPerSec: 5 }, /no option "messagesPerSec"; the nearest is "messagesPerSecond"/],
      [{ callsPerSecond: 0 }, /rateLimit.callsPerSecond is 0;/],
      [{ bytesPerSecond: "9" }, /rateLimit.bytesPerSecond is "9";/],
    ]
  ) await assert.rejects(serve(ANY_PORT, { rateLimit }), message);
});

for (const how of ["one by one", "in batches"]) {
  for (const [name, rate, cost] of [["messagesPerSecond", 200, 1], ["bytesPerSecond", 2e6, 1e4]]) {
    limitTest(`${name} paces a loop that reads ${how}, and drops nothing`, {
      rateLimit: { [name]: rate },
      onSession() {},
    }, async ({ clock, join }) => {
      const { client, peer } = await join("ada");
      const startedAt = clock.now();
      client.sendAll(range(300).map((index) => [index, new Uint8Array(cost)]));
      client.end();
      const got = [];
      for await (const item of how === "in batches" ? peer.batches() : peer) {
        got.push(...(how === "in batches" ? item : [item]).map(([index]) => index));
        const ms = clock.now() - startedAt;
        // The message or the frame that is begun is finished on credit.
        const allowed = rate + rate * ms / 1000 + (cost > 1 ? 75_000 : 0);
        assert.ok(got.length * cost <= allowed, `${got.length} by ${ms} ms`);
      }
      assert.deepEqual(got, range(300));
    });
  }
}

limitTest("a user's sessions share one limit, and other users have their own", {
  rateLimit: { messagesPerSecond: RARE },
}, async ({ clock, got, join }) => {
  const sessions = [];
  for (const user of ["ada", "ada", "bob", undefined, undefined]) sessions.push(await join(user));
  for (const [index, { client, peer }] of sessions.entries()) {
    client.send(index);
    await (index === 1 ? held(peer) : client.flush());
  }
  assert.deepEqual(got, [0, 2, 3, 4]);
  clock.advance(TOKEN_MS);
  await sessions[1].client.flush();
  assert.deepEqual(got, [0, 2, 3, 4, 1]);
});

limitTest("a user's flooding session does not starve that user's others", {
  rateLimit: { messagesPerSecond: RARE },
}, async ({ clock, got, join }) => {
  const [flood, quiet] = [await join("ada"), await join("ada")];
  flood.client.sendAll(range(100));
  await held(flood.peer);
  quiet.client.send("quiet");
  await held(quiet.peer);
  for (const length of [2, 3, 4]) {
    clock.advance(TOKEN_MS);
    await until(() => got.length === length);
  }
  assert.deepEqual(got, [0, 1, "quiet", 2]);
});

limitTest("a new session does not give its user a new share", {
  rateLimit: { messagesPerSecond: RARE },
}, async ({ got, join }) => {
  const first = await join("ada");
  first.client.send("first");
  await first.client.close();
  // Enough newcomers to make the server look for shares to forget.
  for (const index of range(8)) await join(`user ${index}`);
  const second = await join("ada");
  second.client.send("second");
  await held(second.peer);
  assert.deepEqual(got, ["first"]);
});

limitTest("calls start in order as the limit allows, and a cancelled one costs nothing", {
  rateLimit: { callsPerSecond: RARE },
}, async ({ clock, got, join }) => {
  const { client, peer } = await join("ada");
  const controller = new AbortController();
  await client.call("note", 0);
  const cancelled = rejection(client.call("note", "cancelled", { signal: controller.signal }));
  const calls = [client.call("note", 1), client.call("note", 2)];
  await until(() => peer.inspect().calls.length === 3);
  controller.abort();
  await cancelled;
  await until(() => peer.inspect().calls.length === 2);
  client.send("messages have no limit");
  await client.flush();
  clock.advance(TOKEN_MS);
  await calls[0];
  assert.equal(await hasSettled(calls[1]), false);
  clock.advance(TOKEN_MS);
  await calls[1];
  assert.deepEqual(got, [0, "messages have no limit", 1, 2]);
});

limitTest("a call's input counts toward bytesPerSecond", {
  rateLimit: { bytesPerSecond: 1 },
}, async ({ clock, got, join }) => {
  const { client, peer } = await join("ada");
  await client.call("note", new Uint8Array(10_000));
  const second = client.call("note", "second");
  await held(peer);
  clock.advance(9_000_000);
  assert.equal(got.length, 1);
  clock.advance(2_000_000);
  await second;
});

limitTest("the items of streams count as messages, whichever side called", {
  rateLimit: { messagesPerSecond: RARE },
  methods: { upload: (items) => take(items, 2) },
}, async ({ at, clock }) => {
  async function* three() {
    yield* range(3);
  }
  for (const user of ["uploads", "is called"]) {
    const options = { credentials: user, methods: { three }, ...NO_HEARTBEAT };
    const { client, peer } = await at.join(options);
    const two = user === "uploads" ? client.call("upload", three()) : take(peer.stream("three"), 2);
    await held(peer);
    clock.advance(TOKEN_MS);
    assert.deepEqual(await two, [0, 1]);
  }
});

limitTest("the link is read while messages are held back", {
  rateLimit: { messagesPerSecond: RARE },
}, async ({ got, join }) => {
  const { client, peer } = await join("ada");
  client.sendAll(range(1000));
  await held(peer);
  peer.send("down");
  assert.deepEqual(await take(client, 1), ["down"]);
  await peer.flush();
  await client.call("note", "call");
  assert.deepEqual(got, [0, "call"]);
});

limitTest("what is held back when a session is lost goes back to its sender", {
  rateLimit: { messagesPerSecond: RARE },
  onSession() {},
}, async ({ got, join }) => {
  const { client, peer } = await join("ada");
  client.sendAll(range(4));
  const loop = rejection((async () => {
    for await (const message of peer) got.push(message);
  })());
  await held(peer);
  peer.abort();
  assert.equal((await loop).reason, "aborted");
  assert.deepEqual([got, await handedBack(await client.closed)], [[0], [1, 2, 3]]);
  assert.equal(peer.inspect().isRateLimited, false);
});

test("what is held back waits in the store for the next server, with no timer left", async () => {
  await using at = site();
  const got = [];
  const onSession = async (session) => {
    for await (const message of session) got.push(message);
  };
  const rateLimit = { messagesPerSecond: RARE };
  const first = await at.serve({ store: at.store("server"), onSession, rateLimit });
  const client = await at.connect();
  client.sendAll(range(4));
  await held(await first.next());
  await first.shutdown();
  assert.deepEqual(got, [0]);
  await at.serve({ store: at.store("server"), onSession });
  await until(() => got.length >= 4);
  assert.deepEqual(got, range(4));
});

test("a stored session that has closed is read at the rate, and counts until it is", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const got = [];
  const onSession = async (session) => {
    for await (const message of session) got.push(message);
  };
  const limits = { rateLimit: { messagesPerSecond: RARE }, maxSessions: 1, ...NO_HEARTBEAT };
  const server = await at.serve({ store: at.store("server"), onSession, ...limits });
  const client = await at.connect(NO_HEARTBEAT);
  client.sendAll(range(2));
  await client.close();
  await held(await server.next());
  await assert.rejects(at.connect(), /maxSessions/);
  clock.advance(TOKEN_MS);
  await until(() => got.length === 2);
  await at.connect(NO_HEARTBEAT);
});

test("a shutdown leaves no timer for a stored session that has closed", async () => {
  await using at = site();
  const onSession = (session) => Array.fromAsync(session);
  const rateLimit = { messagesPerSecond: RARE };
  const server = await at.serve({ store: at.store("server"), onSession, rateLimit });
  const client = await at.connect();
  client.sendAll(range(2));
  await client.close();
  await held(await server.next());
  await server.shutdown();
  assert.deepEqual(at.errors, []);
});

limitTest("a shutdown declines the calls that are held back", {
  rateLimit: { callsPerSecond: RARE },
}, async ({ at, got, join }) => {
  const { client, peer } = await join("ada");
  await client.call("note", "first");
  const waiting = rejection(client.call("note", "second"));
  await held(peer);
  await at.server.shutdown({ timeoutMs: Infinity });
  assert.deepEqual([(await waiting).outcome, got], ["not-started", ["first"]]);
});
