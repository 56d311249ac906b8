import assert from "node:assert/strict";
import { OWNER_WAIT_MS } from "../../limits.ts";
import { reaches, stage, take, test, until } from "../support/pair.ts";
import { libraryOn, SteadyClock } from "../support/steady_clock.ts";

/** Two servers that share no store, and a client of both whose session is on `a`. */
async function twoServers({ clock, a: options, client: clientOptions } = {}) {
  const [a, b] = [await stage(options, {}, clock), await stage({}, {}, clock)];
  const client = await libraryOn(clock).connect([a.proxy.url, b.proxy.url], clientOptions);
  const dispose = async () => {
    client.abort();
    for (const staged of [a, b]) await staged[Symbol.asyncDispose]();
  };
  return { a, b, client, [Symbol.asyncDispose]: dispose };
}

async function assertResumesOnA({ a, client }) {
  await client.send("still here");
  const arrived = take(a.accepted.get(client.id), 1);
  assert.deepEqual(await Promise.race([arrived, client.closed]), ["still here"]);
}

test("a session waits for its own server, though another does not know it", async () => {
  await using both = await twoServers();
  const { a, b, client } = both;
  a.proxy.refuse();
  a.proxy.cut();
  await Promise.race([b.proxy.until(() => b.proxy.accepted >= 3), client.closed]);
  a.proxy.restore();
  await assertResumesOnA(both);
});

test("a session outlasts one throw of its server's authenticate", async () => {
  let tries = 0;
  const authenticate = () => ++tries !== 2 || assert.fail("the user database is down");
  await using both = await twoServers({ a: { authenticate } });
  both.a.proxy.cut();
  await assertResumesOnA(both);
  assert.deepEqual([tries, both.b.proxy.accepted], [3, 1]);
});

test("the word of its last server ends a session, though another is down", async () => {
  await using both = await twoServers();
  both.b.proxy.refuse();
  await both.a.replaceServer();
  both.a.proxy.cut();
  assert.equal((await both.client.closed).reason, "unknown-session");
});

test("a session whose server stays away expires, whatever the others say", async () => {
  using clock = new SteadyClock();
  await using both = await twoServers({ clock, client: { resumeTimeoutMs: 300 } });
  both.a.proxy.refuse();
  both.a.proxy.cut();
  assert.equal((await both.client.closed).reason, "expired");
  assert.ok(both.b.proxy.accepted > 0);
});

test("createClient waits a moment for its server, and then moves to another", async () => {
  using clock = new SteadyClock();
  await using a = await stage({ methods: { who: () => "a" } }, {}, clock);
  await using b = await stage({ methods: { who: () => "b" } }, {}, clock);
  const sessions = [];
  await using client = libraryOn(clock).createClient([a.proxy.url, b.proxy.url], {
    onSession: (session) => sessions.push(session),
  });
  assert.equal(await client.call("who"), "a");
  a.proxy.refuse();
  a.proxy.cut();
  await reaches(sessions[0], "reconnecting");
  const answer = client.call("who");
  await b.proxy.until(() => b.proxy.accepted >= 2);
  assert.equal(sessions[0].state, "reconnecting");
  await clock.pass(OWNER_WAIT_MS);
  assert.equal(await answer, "b");
});

test("a slow authenticate gets all of handshakeTimeoutMs, however short the heartbeat", async () => {
  using clock = new SteadyClock();
  const options = { heartbeatMs: 250, handshakeTimeoutMs: 30_000 };
  let tries = 0;
  const authenticate = () => (tries++, clock.pass(1500).then(() => true));
  await using staged = await stage({ ...options, authenticate }, {}, clock);
  const { client } = await staged.join(options);
  // A resume takes as long, and is not given up either.
  staged.proxy.cut();
  await until(() => client.stats.reconnects === 1);
  assert.equal(tries, 2);
});

test("a silent server does not hold up the next, and a slow one is still waited for", async () => {
  using clock = new SteadyClock();
  const options = { heartbeatMs: 250, handshakeTimeoutMs: 30_000 };
  await using silent = await stage(options, {}, clock);
  await using slow = await stage(
    {
      ...options,
      authenticate: () => clock.pass(2500).then(() => true),
    },
    {},
    clock,
  );
  silent.proxy.silence({ newLinks: true });
  const connecting = libraryOn(clock).connect([silent.proxy.url, slow.proxy.url], options);
  for (const [dials, patienceMs] of [[1, 1000], [2, 4000]]) {
    await silent.proxy.until(() => silent.proxy.accepted === dials);
    await clock.pass(patienceMs);
  }
  const client = await connecting;
  assert.ok(slow.accepted.has(client.id) && clock.now() < options.handshakeTimeoutMs);
  await client.close();
});

test("a session never resumes into what a lost answer left on another server", async () => {
  await using a = await stage({ authenticate: () => (a.accepted.size || a.proxy.silence(), true) });
  await using b = await stage();
  const connecting = libraryOn().connect([a.proxy.url, b.proxy.url]);
  await until(() => a.accepted.size === 1);
  a.proxy.cut();
  await using client = await connecting;
  const { accepted } = a.proxy;
  b.proxy.refuse();
  b.proxy.cut();
  await a.proxy.until(() => a.proxy.accepted >= accepted + 2);
  b.proxy.restore();
  await assertResumesOnA({ a: b, client });
});
