import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { roundTrip } from "../support/barriers.ts";
import { goOffline, handedBack, KiB, MiB, pair, pattern, range, test } from "../support/pair.ts";
import { beforeCommits, site } from "../support/site.ts";

test("any mix of send and sendAll arrives in order through cuts, in batches of any size", async () => {
  const value = fc.oneof(
    fc.integer(),
    fc.string(),
    fc.nat(150_000).map(pattern),
    fc.nat(99).map(pattern),
  );
  const story = fc.array(fc.array(value, { maxLength: 30 }), { maxLength: 8 });
  const property = fc.asyncProperty(
    story,
    fc.integer({ min: 1, max: 40 }),
    async (lists, maxMessages) => {
      await using t = await pair({ proxy: { cutAfterBytes: [300_000, 600_000] } });
      for (const list of lists) list.length === 1 ? t.client.send(list[0]) : t.client.sendAll(list);
      t.client.end();
      const batches = await Array.fromAsync(t.peer.batches({ maxMessages }));
      assert.ok(batches.every(({ length }) => length >= 1 && length <= maxMessages));
      assert.deepEqual(batches.flat(), lists.flat());
      await t.client.flush();
      const { sentMessages, sentBytes } = t.client.stats;
      const { receivedMessages, receivedBytes } = t.peer.stats;
      assert.deepEqual([receivedMessages, receivedBytes], [sentMessages, sentBytes]);
      assert.equal(t.peer.receivedCount, t.client.sentCount);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 25 });
});

test("sendAll accepts none of an array that it cannot accept whole", async () => {
  await using t = await pair({ both: { maxSessionBytes: MiB } });
  await goOffline(t);
  await t.client.sendAll([1, 2]);
  t.client.send(new Uint8Array(400 * KiB));
  const refusals = [
    [[3, () => {}], { name: "EncodeError", message: /^message 1 of sendAll/ }],
    [[3, new Uint8Array(MiB)], { name: "MessageTooLargeError" }],
    [range(7).map(() => new Uint8Array(100 * KiB)), { name: "BufferFullError" }],
    [new Array(2 ** 32 - 1), { name: "BufferFullError" }],
    ["text", { name: "TypeError" }],
  ];
  for (const [values, error] of refusals) await assert.rejects(t.client.sendAll(values), error);
  t.client.abort();
  assert.deepEqual(await handedBack(await t.client.closed), [1, 2, new Uint8Array(400 * KiB)]);
});

test("a batch has what has arrived, and only that is acknowledged", async () => {
  await using t = await pair();
  await t.client.sendAll(range(10));
  await roundTrip(t);
  for await (const batch of t.peer.batches({ maxMessages: 4 })) {
    assert.deepEqual(batch, range(4));
    break;
  }
  await t.peer.close();
  assert.deepEqual(await handedBack(await t.client.closed), range(10).slice(4));
  assert.throws(() => t.peer.batches({ maxMessages: 0 }), /maxMessages is 0/);
});

test("a message that afterReceive rejects ends its batch, and keeps its number", async () => {
  const afterReceive = (value) => (assert.notEqual(value, 3), value);
  await using t = await pair({ server: { afterReceive } });
  await t.client.sendAll(range(6));
  const loop = t.peer.batches();
  assert.deepEqual((await loop.next()).value, [0, 1, 2]);
  assert.equal(t.peer.receivedCount, 3);
  assert.deepEqual([(await loop.next()).value, t.peer.receivedCount], [[4, 5], 6]);
});

test("drop-oldest keeps the newest of an array", async () => {
  await using t = await pair({ both: { windowBytes: 16 * KiB } });
  const channel = t.client.channel("latest", { overflow: "drop-oldest" });
  await channel.sendAll(range(50_000));
  channel.end();
  const read = (await Array.fromAsync(t.peer.channel("latest").batches())).flat();
  assert.ok(channel.dropped > 0);
  assert.deepEqual(read, range(50_000).slice(channel.dropped));
});

test("with a store, an array is one commit, and a batch that throws comes again whole", async () => {
  await using at = site();
  const { promise: done, resolve } = Promise.withResolvers();
  const seen = [];
  async function onSession(session) {
    for await (const batch of session.batches({ maxMessages: 40 })) {
      if (seen.push(batch) === 2) throw new Error("once");
    }
    resolve();
  }
  await at.serve({ store: at.store("server"), onSession });
  let commits = 0;
  const count = (_, { append }) => commits += Number(append.length > 0);
  const client = await at.connect({ store: beforeCommits(at.store("client"), count) });
  await client.sendAll(range(100));
  assert.equal(commits, 1);
  client.end();
  await done;
  assert.deepEqual(seen.map((batch) => [batch[0], batch.length]), [[0, 40], [40, 40], [40, 40], [
    80,
    20,
  ]]);
});

test("a hook that aborts a loop's signal loses no message", async () => {
  for (const how of ["messages", "batches"]) {
    const controller = new AbortController();
    const afterReceive = (value) => (value === 0 && controller.abort(), value);
    await using t = await pair({ server: { afterReceive } });
    const first = Array.fromAsync(t.peer[how]({ signal: controller.signal }));
    await t.client.sendAll(range(10));
    t.client.end();
    assert.deepEqual((await first).flat(), [0]);
    assert.deepEqual(await Array.fromAsync(t.peer), range(10).slice(1));
  }
});

test("sendAll cannot take a session past maxSessionBytes by drop-oldest channels or tiny frames", async () => {
  await using t = await pair({
    both: { maxSessionBytes: MiB, windowBytes: 128 * KiB, onLost() {} },
  });
  const values = range(140).map(() => pattern(1000));
  const lossy = (index) => t.client.channel(`${index}`, { overflow: "drop-oldest" });
  const results = Promise.allSettled(range(50).map((index) => lossy(index).sendAll(values)));
  assert.ok(t.client.stats.bufferedBytes <= MiB);
  assert.equal((await results).at(-1).reason.name, "BufferFullError");
  await lossy(0).sendAll(values);

  await using tiny = await pair({ both: { maxSessionBytes: 64 * KiB, windowBytes: 1 } });
  await assert.rejects(tiny.client.sendAll(Array(60_000).fill(1)), { name: "BufferFullError" });
});

test("batches refuses a signal or a number in place of its options", async () => {
  await using t = await pair();
  for (const options of [new AbortController().signal, 5, [5], null]) {
    assert.throws(() => t.client.batches(options), /TypeError: batches takes an object of options/);
  }
});
