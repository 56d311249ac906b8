import assert from "node:assert/strict";
import { HeldClock } from "../../bench/stages/wire.ts";
import { createClient, RefusedError } from "../../mod.ts";
import { goOffline, pair, range, reaches, stage, take, test, until } from "../support/pair.ts";
import { libraryOn } from "../support/steady_clock.ts";

/** A client on a clock that stands still. */
async function withNoTimers(options) {
  const at = await stage();
  const client = await libraryOn(new HeldClock()).connect(at.proxy.url, options);
  return Object.assign(at, { client });
}

for (const side of ["client", "peer"]) {
  test(`reconnect on the ${side}'s side authenticates again, and loses nothing`, async () => {
    const seen = [];
    let token = 0;
    await using at = await pair({
      server: { authenticate: (token, { resuming }) => (seen.push([token, resuming]), true) },
      client: { credentials: () => token++ },
    });
    at.client.sendAll(range(1000));
    at.peer.sendAll(range(1000));
    at[side].reconnect();
    assert.equal(at[side].state, "reconnecting");
    assert.deepEqual(await take(at.peer, 1000), range(1000));
    assert.deepEqual(await take(at.client, 1000), range(1000));
    assert.deepEqual(seen, [[0, false], [1, true]]);
    await Promise.all([at.client.flush(), at.peer.flush()]);
  });
}

test("reconnect skips the back-off", async () => {
  const failures = [];
  const onEvent = (event) => event.type === "link-refused" && failures.push(event);
  await using at = await withNoTimers({ onEvent });
  await goOffline(at);
  at.client.reconnect();
  await until(() => failures.length > 0);
  at.proxy.restore();
  at.client.reconnect();
  await reaches(at.client, "connected");
  await at.client.close();
});

test("reconnect starts a stalled dial again, which counts as no failure", async () => {
  const events = [];
  let dials = 0;
  const credentials = () => ++dials === 2 ? new Promise(() => {}) : "token";
  const onEvent = ({ type }) => events.push(type);
  await using at = await withNoTimers({ credentials, onEvent });
  at.client.reconnect();
  await until(() => dials === 2);
  at.client.reconnect();
  await reaches(at.client, "connected");
  assert.ok(!events.includes("link-refused"));
  await at.client.close();
  at.client.reconnect();
  assert.equal(at.client.state, "closed");
});

test("createClient's reconnect keeps its session, or opens one after a refusal", async () => {
  let token = "good";
  await using at = await stage({
    authenticate(token) {
      if (token !== "good") throw new RefusedError("expired");
      return true;
    },
    onLost() {},
  });
  const sessions = [];
  const onSession = (session) => void sessions.push(session);
  await using client = createClient(at.proxy.url, {
    credentials: () => token,
    onSession,
    onLost() {},
  });
  await until(() => sessions.length === 1);
  client.reconnect();
  await until(() => sessions[0].stats.reconnects === 1);
  token = "old";
  client.reconnect();
  assert.equal((await sessions[0].closed).reason, "refused");
  token = "good";
  client.reconnect();
  await until(() => sessions.length === 2);
});
