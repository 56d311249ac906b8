/** `reuse: true`, which lets a payload's memory be written over once the loop asks for more. */
import assert from "node:assert/strict";
import { clientsTest, storesTest } from "../support/cluster.ts";
import { KiB, pair, range, take, test } from "../support/pair.ts";

const SIZE = 48 * KiB;
const payload = (number, size = SIZE) => new Uint8Array(size).fill(number);
const isWhole = (bytes, number) => bytes.every((byte) => byte === number % 256);

/** Each message arrives after the last was taken, so that it can have the last one's memory. */
function sendInTurn(sender, values) {
  const sendEach = async () => {
    for (const value of values) await sender.send(value).then(() => sender.flush());
    await sender.end();
  };
  // A test may be over before the last acknowledgement has come.
  sendEach().catch(() => {});
}

for (const size of [4 * KiB, 64 * KiB, 300 * KiB]) {
  storesTest(
    `payloads of ${size} bytes arrive whole through cuts, in few buffers`,
    async (given) => {
      const { at, start } = given;
      const server = await start({ windowBytes: 512 * KiB });
      const client = await at.connect();
      const count = Math.ceil(8000 * KiB / size);
      at.proxy.cutAfterBytes = 3000 * KiB;
      at.proxy.cut();
      const sending = (async () => {
        for (const first of range(count / 16)) {
          await client.sendAll(range(16).map((at) => payload(16 * first + at, size)));
        }
        await client.end();
      })();
      const buffers = new Set();
      let number = 0;
      for await (const bytes of (await server.next()).messages({ reuse: true })) {
        // More arrives meanwhile.
        if (number % 8 === 0) await new Promise((resolve) => setTimeout(resolve));
        assert.ok(bytes.length === size && isWhole(bytes, number++));
        buffers.add(bytes.buffer);
      }
      await sending;
      assert.equal(number, 16 * Math.floor(count / 16));
      assert.ok(buffers.size < Math.min(number, 125) / 2, `${buffers.size} buffers`);
    },
    ["memory", "sqlite"],
  );
}

test("an array from batches is good until the next", async () => {
  await using t = await pair();
  sendInTurn(t.client, range(20).map((number) => payload(number)));
  const buffers = new Set();
  let number = 0;
  for await (const batch of t.peer.batches({ reuse: true })) {
    await new Promise((resolve) => setTimeout(resolve));
    for (const bytes of batch) assert.ok(isWhole(bytes, number++) && buffers.add(bytes.buffer));
  }
  assert.deepEqual([number, buffers.size <= 3], [20, true]);
});

test("bytes inside another value, and the payload that a loop left on, never change", async () => {
  await using t = await pair();
  const values = range(12).map((n) => n % 3 === 1 ? { bytes: payload(n) } : payload(n));
  sendInTurn(t.client, values);
  const first = await take(t.peer.messages({ reuse: true }), 6);
  await take(t.peer.messages({ reuse: true }), 6);
  for (const at of [1, 4, 5]) assert.deepEqual(first[at], values[at]);
});

test("nothing is reused while a hook or another loop may keep it", async () => {
  const kept = [];
  const values = range(6).map((number) => payload(number));
  await using hooked = await pair({
    server: { afterReceive: (value) => (kept.push(value), value) },
  });
  sendInTurn(hooked.client, values);
  await take(hooked.peer.messages({ reuse: true }), 6);
  assert.deepEqual(kept, values);

  await using t = await pair();
  const loops = [t.peer.messages({ reuse: true }), t.peer.messages()];
  sendInTurn(t.client, values);
  const taken = [];
  for (const at of range(6)) taken.push((await loops[at % 2].next()).value);
  assert.deepEqual(taken, values);
});

test("a loop that is read again after a break keeps its messages", async () => {
  await using t = await pair();
  const plain = t.peer.messages();
  await plain.return();
  const first = plain.next();
  const reusing = t.peer.messages({ reuse: true });
  sendInTurn(t.client, range(4).map((number) => payload(number)));
  const kept = await first;
  await take(reusing, 3);
  assert.ok(isWhole(kept.value, 0));
});

test("a loop that was dropped does not stop the next from reusing", async () => {
  await using t = await pair();
  sendInTurn(t.client, range(12).map((number) => payload(number, 200 * KiB)));
  await t.peer.messages().next();
  const taken = await take(t.peer.messages({ reuse: true }), 11);
  assert.ok(new Set(taken.map(({ buffer }) => buffer)).size <= 4);
});

test("a buffer is little larger than what it holds, whatever came before", async () => {
  await using t = await pair();
  const sizes = [33, 60, 33, 2000, 1100, 1000, 40].map((size) => size * KiB);
  sendInTurn(t.client, sizes.map((size) => payload(1, size)));
  const taken = await take(t.peer.messages({ reuse: true }), sizes.length);
  for (const bytes of taken) assert.ok(bytes.buffer.byteLength < 1.13 * bytes.length);
});

test("a channel that has finished is charged for no buffer", async () => {
  await using t = await pair({ server: { maxMemoryBytes: 8192 * KiB, methods: { ping() {} } } });
  for (const number of range(40)) {
    const [near, far] = [t.client, t.peer].map((session) => session.channel(`upload ${number}`));
    const sending = near.sendAll(range(2).map(() => payload(number, 500 * KiB))).then(() =>
      near.end()
    );
    // The channel's end arrives before its last message is taken.
    for await (const _ of far.messages({ reuse: true })) await t.client.call("ping");
    await Promise.all([sending, far.end(), Array.fromAsync(near)]);
  }
  assert.equal(t.peer.state, "connected");
});

test("a payload that was transferred is not written to", async () => {
  await using t = await pair();
  sendInTurn(t.client, range(5).map((number) => payload(number)));
  let number = 0;
  for await (const bytes of t.peer.messages({ reuse: true })) {
    assert.ok(isWhole(structuredClone(bytes, { transfer: [bytes.buffer] }), number++));
  }
  assert.equal(number, 5);
});

clientsTest("a client's loop takes reuse too", async ({ start, open }) => {
  const server = await start({ windowBytes: 64 * KiB });
  await using client = open();
  const loop = client.messages({ reuse: true });
  const taking = take(loop, 20);
  sendInTurn(await server.next(), range(20).map((number) => payload(number)));
  assert.ok(new Set((await taking).map(({ buffer }) => buffer)).size < 10);
  assert.throws(() => client.messages({ reuse: "yes" }), /reuse is of type string/);
}, ["memory"]);
