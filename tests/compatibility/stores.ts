/** What the stores in `fixtures/v1/` hold: how it got there, and how it must come out. */
import assert from "node:assert/strict";
import { connect, serve } from "../../mod.ts";
import { ANY_PORT, goOffline, range, reaches, stage, take, until } from "../support/pair.ts";

/** With no resume timeout, the fixtures never expire. */
const OPTIONS = { resumeTimeoutMs: Infinity, windowBytes: 4096 };
const authenticate = (user) => ({ user });
const READINGS = range(30).map((n) => ({ n, padding: "x".repeat(400) }));

/** Leaves a session with a backlog on both sides, and a lost one with messages to hand back. */
export async function fillStores(serverStore, clientStore) {
  await using t = await stage({ ...OPTIONS, store: serverStore, authenticate, onSession() {} });
  const join = (name) => t.join({ ...OPTIONS, store: clientStore, name, credentials: name });
  const [kept, lost] = [await join("kept"), await join("lost")];
  const sides = [kept.client, kept.peer];
  await t.server.group("news").add(kept.peer);

  await Promise.all(sides.map(async (session) => {
    const named = session.channel("named");
    await Promise.all([session.send("finished"), session.send("unread"), named.send("unread")]);
    await Promise.all([session.flush(), named.flush()]);
    // Asking for the second message is what finishes the first.
    assert.deepEqual(await take(session, 2), ["finished", "unread"]);
  }));

  await goOffline({ proxy: t.proxy, client: kept.client });
  for (const session of [kept.peer, lost.client, lost.peer]) await reaches(session, "reconnecting");
  for (const session of sides) {
    await session.send({ unacknowledged: new Date(0) });
    await session.channel("named").send("unacknowledged");
    const lossy = session.channel("lossy", { overflow: "drop-oldest" });
    for (const reading of READINGS) await lossy.send(reading);
  }
  assert.equal(await t.server.group("news").send("old news"), 1);
  for (const session of [lost.client, lost.peer]) {
    await session.send("undelivered");
    await session.channel("named").send(2n ** 70n);
    session.abort("lost on purpose");
    await session.closed;
  }
  await kept.client.suspend();
  await t.server.shutdown();
  assert.deepEqual(t.errors, []);
}

export async function checkStores(serverStore, clientStore) {
  const errors = [];
  const losses = [];
  const options = {
    ...OPTIONS,
    onError: (error) => errors.push(error),
    async onLost(error) {
      losses.push([error.reason, await Array.fromAsync(error.unacknowledged)]);
    },
  };
  await using server = await serve(ANY_PORT, {
    ...options,
    store: serverStore,
    authenticate,
    onSession() {},
  });
  const join = (name) =>
    connect(server.url, { ...options, store: clientStore, name, credentials: name });
  const [peer, ...others] = server.sessions;
  await using client = await join("kept");
  assert.deepEqual([peer.id, peer.identity, others.length], [client.id, { user: "kept" }, 0]);
  assert.deepEqual([client.sentCount, client.receivedCount, peer.receivedCount], [3, 1, 1]);
  assert.deepEqual(await server.group("news").members(), [client.id]);
  assert.equal(await server.group("news").send("fresh news"), 1);

  const backlog = ["unread", { unacknowledged: new Date(0) }];
  assert.deepEqual(await take(client, 4), [...backlog, "old news", "fresh news"]);
  await client.send("fresh");
  assert.deepEqual(await take(peer, 3), [...backlog, "fresh"]);
  for (const [reader, writer] of [[client, peer], [peer, client]]) {
    assert.deepEqual(await take(reader.channel("named"), 2), ["unread", "unacknowledged"]);
    const [got] = await Promise.all([
      Array.fromAsync(reader.channel("lossy")),
      writer.channel("lossy").end(),
    ]);
    assert.deepEqual(got, READINGS.slice(-6));
  }

  await using successor = await join("lost");
  assert.equal(successor.sentCount, 1);
  await until(() => losses.length === 2);
  const handedBack = [{ channel: "", value: "undelivered" }, {
    channel: "named",
    value: 2n ** 70n,
  }];
  assert.deepEqual(losses, [["aborted", handedBack], ["aborted", handedBack]]);
  assert.deepEqual(errors, []);
}
