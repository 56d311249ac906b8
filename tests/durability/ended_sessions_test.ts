import assert from "node:assert/strict";
import { IDLE_ENDED_SESSIONS } from "../../server_limits.ts";
import { inspectStore } from "../../store/sqlite.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { clusterTest, STORED, storesTest } from "../support/cluster.ts";
import { captureConsole } from "../support/console.ts";
import { handedBack, range, rejection, take, test, until } from "../support/pair.ts";
import { beforeCommits, site } from "../support/site.ts";
import { SteadyClock } from "../support/steady_clock.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";

const keepLostMs = 60_000;
const DELETED = /were deleted, 60,000 ms after it ended \(keepLostMs\)/;

/** Leaves the server a session with one message unread and one undelivered. */
async function leaveEndedSession(at, server) {
  const client = await at.connect();
  const peer = await server.next();
  await client.send("unread");
  await client.flush();
  await peer.send("undelivered");
  client.abort();
  return await peer.closed;
}

test("an ended session's messages stay for keepLostMs, and their deletion is reported", async () => {
  using _ = captureConsole();
  using clock = new SteadyClock();
  await using at = site(clock);
  const server = await at.serve({ store: at.store("server"), keepLostMs, onLost() {} });
  const error = await leaveEndedSession(at, server);
  clock.advance(keepLostMs / 2);
  assert.deepEqual([await handedBack(error), at.errors], [["undelivered"], []]);
  clock.advance(keepLostMs / 2);
  await until(() => inspectStore(at.file("server")).length === 0);
  assert.equal(at.errors.length, 1);
  assert.match(at.errors[0].message, DELETED);
});

for (const kind of ["SQLite", "Valkey"]) {
  const onKind = kind === "Valkey" && valkeyMissing ? Deno.test.ignore : test;

  onKind(`on ${kind}, keepLostMs counts from the end and not from the last start`, async () => {
    using _ = captureConsole();
    using clock = new SteadyClock();
    await using valkey = kind === "Valkey" ? await startValkey() : undefined;
    await using at = site(clock);
    const store = valkey ? await valkeyStore(valkey.url) : at.store("server");
    let offers = 0;
    const options = { store, keepLostMs, onLost: () => offers++ };
    const first = await at.serve(options);
    await leaveEndedSession(at, first);
    await first.shutdown();
    clock.advance(0.6 * keepLostMs);
    const second = await at.serve(options);
    await until(() => offers === 2);
    await second.shutdown();
    clock.advance(0.6 * keepLostMs);
    const third = await at.serve(options);
    await until(() => at.errors.length > 0);
    await third.shutdown();
    assert.match(at.errors[0].message, DELETED);
    assert.deepEqual([offers, at.errors.length], [2, 1]);
    const opened = await store.open();
    const left = [...await opened.unowned("session/"), ...await opened.parked?.("session/") ?? []];
    await opened.close();
    assert.deepEqual(left, []);
  });
}

storesTest(
  "past a count, the idle session used longest ago is left to the store",
  async (given) => {
    const { at, start } = given;
    const losses = [];
    const server = await start({ keepLostMs, onLost: (error) => void losses.push(error) });
    const client = await at.connect();
    const oldest = await server.next();
    await client.send("unread");
    await client.flush();
    await oldest.send("undelivered");
    client.abort();
    await oldest.closed;
    await endMany(at);
    await until(() => at.errors.length > 0);
    assert.match(
      `${at.errors.splice(0)}`,
      new RegExp(`^[^,]*${oldest.id} has ended with messages`),
    );
    assert.equal((await rejection(take(oldest, 1))).reason, "suspended");
    assert.deepEqual(await handedBack(losses[0]), ["undelivered"]);
    await losses[0].discard();
    await server.shutdown();
    const read = [];
    await start({
      async onSession(session) {
        for await (const message of session) read.push(message);
      },
      onLost: assert.fail,
    });
    await until(() => read.includes("unread"));
  },
  STORED,
);

storesTest("a session that a handler is running with is never left", async ({ at, start }) => {
  const gate = Promise.withResolvers(), read = Promise.withResolvers();
  let isFirst = true;
  const onSession = (session) =>
    isFirst
      ? (isFirst = false, gate.promise.then(() => take(session, 1)).then(read.resolve))
      : undefined;
  await start({ onSession });
  await endMany(at, IDLE_ENDED_SESSIONS + 2);
  await until(() => at.errors.length > 0);
  gate.resolve();
  assert.equal((await read.promise).length, 1);
}, ["sqlite"]);

storesTest("a session that was left to the store is deleted in time", async ({ at, start }) => {
  const offered = [];
  await start({ keepLostMs: 4_000, onSession: ({ id }) => void offered.push(id) });
  await endMany(at, IDLE_ENDED_SESSIONS + 1);
  await until(() => at.errors.length === offered.length + 1);
  assert.equal(at.errors.filter((error) => /were deleted/.test(error)).length, offered.length);
  assert.equal(offered.length, IDLE_ENDED_SESSIONS + 1);
}, STORED);

clusterTest("what a server has left unread goes to another when it shuts down", async (given) => {
  const { at, valkey } = given;
  const store = await valkeyStore(valkey.url, { leaseMs: 1_000 });
  const read = [];
  await at.serve({
    store,
    onSession: async (session) => read.push(...await Array.fromAsync(session)),
  });
  // The first is parked in time, and the second is on its way there as the server closes its store.
  const unparking = Promise.withResolvers();
  let parked = 0;
  const slow = beforeCommits(
    store,
    (_, { records }) =>
      records.some(([name]) => name === "parked") && ++parked > 1 && unparking.promise,
  );
  const open = async () => {
    const opened = await slow.open();
    const unpark = opened.unpark.bind(opened);
    return Object.assign(opened, { unpark: () => unpark().then(unparking.resolve) });
  };
  const leaves = await at.serve({ store: { open } });
  await endMany(at, IDLE_ENDED_SESSIONS + 2);
  await until(() => parked === 2);
  await leaves.shutdown();
  await until(() => read.length === IDLE_ENDED_SESSIONS + 2);
});

/** Each leaves a message unread. */
async function endMany(at, count = IDLE_ENDED_SESSIONS) {
  let left = count;
  await Promise.all(
    range(32).map(async () => {
      while (left-- > 0) {
        const client = await at.connect();
        await client.send("other");
        await client.close();
      }
    }),
  );
}
