/** What must stay true of the data path, whatever the machine and the versions. */
import "../../bench/stages/traps.ts";
import assert from "node:assert/strict";
import { countBytes, countHeap } from "../../bench/stages/measure.ts";
import { Pipeline } from "../../bench/stages/pipeline.ts";
import { KiB, MiB, pair, pattern, range, take, test } from "../support/pair.ts";

const ROUNDS = 20;

async function steady(count, value, batch) {
  await using pipeline = await Pipeline.open();
  for (let i = 0; i < ROUNDS; i++) await pipeline.round(value, batch);
  const counts = await count(pipeline, { value, batch }, ROUNDS);
  assert.deepEqual(pipeline.delivered, value);
  return counts;
}

/** Up to a quarter more, for headers and the like, does not count as another copy. */
function copies(size, ...tallies) {
  const times = tallies.reduce((sum, { copiedBytes }) => sum + copiedBytes, 0) / size;
  return Math.floor(times + 0.75);
}

for (const [size, batch] of [[64, 8], [4 * KiB, 1], [4 * KiB, 32], [64 * KiB, 1], [MiB, 1]]) {
  const bytes = pattern(size);
  const load = `${size} bytes, ${batch} at a time`;

  test(`${load}: a payload is copied once on its way out, and once on its way in`, async () => {
    const { hook, encode, write, decode, middleware } = await steady(countBytes, bytes, batch);
    assert.equal(copies(size, hook, encode, write), 1);
    assert.equal(copies(size, decode, middleware), 1);
  });

  test(`${load}: a steady sender allocates no buffer`, async () => {
    for (const value of [bytes, { bytes }]) {
      const { hook, encode, write } = await steady(countBytes, value, batch);
      assert.deepEqual([hook.buffers, encode.buffers, write.buffers], [0, 0, 0]);
    }
  });
}

test("a frame that a read cuts in two is moved at most once more", async () => {
  for (const batch of [16, 64, 256, 1024]) {
    const { decode } = await steady(countBytes, pattern(64), batch);
    assert.ok([1, 2].includes(copies(64, decode)), `${batch} at a time: ${decode.copiedBytes}`);
  }
});

test("bytes inside an object cost at most one more copy out, and none in", async () => {
  const value = { bytes: pattern(32 * KiB) };
  const { hook, encode, write, decode, middleware } = await steady(countBytes, value, 1);
  assert.ok([1, 2].includes(copies(32 * KiB, hook, encode, write)));
  assert.equal(copies(32 * KiB, decode, middleware), 1);
});

test("a steady sender puts nothing of a payload's size on the heap", async () => {
  const { hook, encode, write } = await steady(countHeap, { bytes: pattern(MiB) }, 1);
  assert.ok(hook + encode + write < MiB / 8, `${hook + encode + write} bytes`);
});

test("a retransmission neither encodes nor runs hooks", async () => {
  const work = { reads: 0, beforeSend: 0, afterReceive: 0 };
  const counting = (key) => (value) => (work[key]++, value);
  await using staged = await pair({
    client: { beforeSend: counting("beforeSend") },
    server: { afterReceive: counting("afterReceive") },
  });
  const { client, peer, proxy } = staged;
  await client.send("first");
  await Promise.all([take(peer, 1), client.flush()]);

  proxy.silence();
  for (const id of range(10)) {
    client.send({
      get id() {
        work.reads++;
        return id;
      },
    });
  }
  const { reads } = work;
  // By the end of the turn, the messages have been written to the silent link.
  await new Promise((resolve) => setImmediate(resolve));
  proxy.cut();

  assert.deepEqual(await take(peer, 10), range(10).map((id) => ({ id })));
  assert.ok(client.stats.retransmitted > 0);
  assert.ok(reads >= 10);
  assert.deepEqual(work, { reads, beforeSend: 11, afterReceive: 11 });
});

test("pass-through middleware hands on the very same context, input and result", async () => {
  const result = { answer: 42 };
  const [contexts, inputs, results] = [[], [], []];
  const passThrough = async (context, next) => {
    contexts.push(context);
    inputs.push(context.input);
    results.push(await next());
    return results.at(-1);
  };
  await using staged = await pair({
    server: {
      afterReceive: (value) => (inputs.push(value), value),
      beforeSend: (value) => (results.push(value), value),
      middleware: [passThrough, passThrough],
      methods: { ask: (input, context) => (inputs.push(input), contexts.push(context), result) },
    },
  });
  assert.deepEqual(await staged.client.call("ask", { bytes: pattern(4 * KiB) }), result);
  assert.deepEqual(contexts.map((context) => context === contexts[0]), [true, true, true]);
  assert.deepEqual(inputs.map((input) => input === inputs[0]), [true, true, true, true]);
  assert.deepEqual(results.map((value) => value === result), [true, true, true]);
});
