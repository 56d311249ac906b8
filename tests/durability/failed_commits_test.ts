import assert from "node:assert/strict";
import { SessionClosedError } from "../../mod.ts";
import { goOffline, range, rejection, take, test } from "../support/pair.ts";
import { beforeCommits, site } from "../support/site.ts";

const FULL = new Error("the disk is full");

/** A stored server whose group has one member, which is offline. */
async function offlineMember(at, options) {
  const disk = { isFull: false };
  const store = beforeCommits(at.store("server"), () => disk.isFull && Promise.reject(FULL));
  const server = await at.serve({ store, ...options });
  const client = await at.connect();
  const peer = await server.next();
  await server.group("g").add(peer);
  await goOffline({ proxy: at.proxy, client });
  return { disk, server, group: server.group("g"), client, peer };
}

test("a member gets every broadcast that was accepted, though commits failed between", async () => {
  await using at = site();
  const { disk, group, client } = await offlineMember(at);
  assert.equal(await group.send(0), 1);
  disk.isFull = true;
  for (const refused of [1, 2]) assert.equal((await rejection(group.send(refused))).cause, FULL);
  disk.isFull = false;
  assert.deepEqual(await group.members(), [client.id]);
  assert.deepEqual(await Promise.all([3, 4, 5, 6].map((n) => group.send(n))), [1, 1, 1, 1]);
  at.proxy.restore();
  assert.deepEqual(await take(client, 5), [0, 3, 4, 5, 6]);
  assert.deepEqual(at.errors, [FULL, FULL]);
});

test("a member that the application has suspended misses no broadcast", async () => {
  await using at = site();
  const { group, client, peer } = await offlineMember(at);
  peer.suspend();
  for (const number of range(5)) assert.equal(await group.send(number), 1);
  at.proxy.restore();
  assert.deepEqual(await take(client, 5), range(5));
});

test("a broadcast that the server's abort keeps from the store is refused", async () => {
  await using at = site();
  const controller = new AbortController();
  const { group } = await offlineMember(at, { signal: controller.signal });
  // Nobody awaits the first, and it must not end the process.
  const [, awaited] = [group.send(0), group.send(1)];
  controller.abort();
  await assert.rejects(awaited, SessionClosedError);
});

test("a stream whose items cannot be committed ends with an error", async () => {
  await using at = site();
  await at.serve({ methods: { letters: () => ReadableStream.from([..."abc"]) } });
  const isItem = ({ log }) => log === "in:2";
  const fail = (_key, { append }) => append.some(isItem) && Promise.reject(FULL);
  const client = await at.connect({ store: beforeCommits(at.store("client"), fail) });
  const error = await rejection(Array.fromAsync(client.stream("letters")));
  assert.deepEqual([error.name, error.cause.cause], ["CallLostError", FULL]);
});

test("a failure to save a client's counts is reported", async () => {
  await using at = site();
  await at.serve();
  let isFull = false;
  const fail = (key) => isFull && key === "client/default" && Promise.reject(FULL);
  const client = await at.connect({ store: beforeCommits(at.store("client"), fail) });
  isFull = true;
  await client.close();
  assert.deepEqual(at.errors, [FULL]);
});

test("a close keeps to its timeout while the store does not answer", async () => {
  await using at = site();
  await at.serve({ onSession() {} });
  const outage = Promise.withResolvers();
  let isDown = false;
  const client = await at.connect({
    store: beforeCommits(at.store("client"), () => isDown && outage.promise),
  });
  isDown = true;
  client.send("unsent");
  const error = await rejection(client.close({ timeoutMs: 10 }));
  outage.resolve();
  assert.deepEqual([error.reason, error.unacknowledged.length], ["aborted", 1]);
});
