import assert from "node:assert/strict";
import { KiB, pair, range, test } from "../support/pair.ts";

test("a million messages each way survive 100 cuts, each once and in order", async () => {
  const total = 1_000_000;
  // With this window, a link lasts for a frame each way, however the proxy interleaves them.
  const both = { windowBytes: 256 * KiB };
  await using t = await pair({ both, proxy: { cutAfterBytes: [70_000, 110_000] } });
  async function write(session) {
    for (let n = 0; n < total; n++) await session.send(n);
    await session.end();
  }
  async function read(session) {
    let next = 0;
    for await (const n of session) if (n !== next++) assert.fail(`got ${n}, not ${next - 1}`);
    assert.equal(next, total);
  }
  await Promise.all([t.client, t.peer].flatMap((session) => [write(session), read(session)]));
  assert.ok(t.proxy.cuts >= 100, `${t.proxy.cuts} cuts`);
  assert.deepEqual(await Promise.all([t.client.closed, t.peer.closed]), [undefined, undefined]);
});

test("20,000 calls that add to a counter across 50 cuts leave it at 20,000", async () => {
  let counter = 0;
  const methods = { add: (amount) => counter += amount };
  await using t = await pair({ server: { methods }, proxy: { cutAfterBytes: [4000, 9000] } });
  const results = new Set();
  await Promise.all(
    range(100).map(async () => {
      for (const _ of range(200)) results.add(await t.client.call("add", 1));
    }),
  );
  assert.deepEqual([counter, results.size], [20_000, 20_000]);
  assert.ok(t.proxy.cuts >= 50, `${t.proxy.cuts} cuts`);
});
