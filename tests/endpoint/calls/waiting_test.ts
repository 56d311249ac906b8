/** No call, stream or close waits for ever, or makes others wait. */
import assert from "node:assert/strict";
import { CANCEL_GRACE_MS, MAX_CALLS, MAX_LEFTOVER_STREAMS } from "../../../limits.ts";
import { createClient } from "../../../mod.ts";
import { hasSettled, roundTrip } from "../../support/barriers.ts";
import { handedBack, pair, range, rejection, stage, take, test } from "../../support/pair.ts";
import { SteadyClock } from "../../support/steady_clock.ts";

const newMethods = (quiet = new Promise(() => {})) => ({
  echo: (input) => input,
  async *stuck() {
    yield 0;
    await quiet;
  },
  async *count() {
    for (let number = 0;; number++) yield number;
  },
});

const leaveStreams = (client, count) =>
  Promise.all(range(count).map(() => take(client.stream("stuck"), 1)));

test("cancelled streams that never stop hold up neither calls nor a shutdown, and are reported once", async () => {
  await using t = await pair({ server: { methods: newMethods() } });
  await leaveStreams(t.client, MAX_CALLS);
  assert.equal(await t.client.call("echo", 1), 1);
  await leaveStreams(t.client, 1);
  await t.server.shutdown({ timeoutMs: Infinity });
  assert.equal(await t.client.closed, undefined);
  assert.equal(t.errors.length, 1);
  assert.match(t.errors[0].message, /"stuck".*context\.signal/);
});

test("past a bound on such leftovers a new stream fails, until they stop", async () => {
  using clock = new SteadyClock();
  const quiet = Promise.withResolvers();
  await using t = await pair({ server: { methods: newMethods(quiet.promise) }, clock });
  for (let left = 0; left < MAX_LEFTOVER_STREAMS; left += MAX_CALLS) {
    await leaveStreams(t.client, MAX_CALLS);
    await roundTrip(t);
    clock.advance(CANCEL_GRACE_MS);
  }
  assert.equal((await rejection(leaveStreams(t.client, 1))).code, "too-many-streams");
  quiet.resolve();
  assert.equal(await t.client.call("echo", 1), 1);
  assert.deepEqual(await leaveStreams(t.client, 1), [[0]]);
});

test("a close with a timeout cancels an endless stream, and is still orderly", async () => {
  await using t = await pair({ server: { methods: newMethods() } });
  const stream = t.client.stream("count");
  await stream.next();
  const closing = t.client.close();
  await roundTripOfItems(stream);
  assert.equal(await hasSettled(closing), false);
  const reading = rejection((async () => {
    for await (const _ of stream);
  })());
  await t.client.close({ timeoutMs: 0 });
  assert.equal((await reading).name, "TimeoutError");
  assert.deepEqual(await Promise.all([closing, t.peer.closed]), [undefined, undefined]);
});

/** More items than the stream's window holds, so the peer has heard of the close. */
async function roundTripOfItems(stream) {
  for (let items = 0; items < 300_000; items++) await stream.next();
}

test("a close with a timeout hands back what a peer has not read", async () => {
  await using t = await pair();
  await t.client.send("unread");
  const error = await rejection(t.client.close({ timeoutMs: 10 }));
  assert.deepEqual([error.reason, await handedBack(error)], ["aborted", ["unread"]]);
  await assert.rejects(t.client.close({ timeoutMs: -1 }), RangeError);
});

test("a client's close with a timeout ends a call that never would", async () => {
  const started = Promise.withResolvers();
  await using t = await stage({ methods: { never: () => new Promise(started.resolve) } });
  const client = createClient(t.server.url);
  const call = rejection(client.call("never"));
  await started.promise;
  await client.close({ timeoutMs: 10 });
  assert.equal((await call).name, "TimeoutError");
});

test("a thousand generators that never wait leave room for another client's call", async () => {
  let made = 0, madeBeforeCall;
  let called;
  async function* count() {
    while (true) {
      if (++made === 1000) called = other.call("note");
      yield made;
    }
  }
  const note = () => madeBeforeCall = made;
  await using t = await pair({ server: { methods: { count, note } } });
  const { client: other } = await t.join();
  const streams = range(1000).map(() => t.client.stream("count"));
  await Promise.all(streams.map((stream) => stream.next()));
  await called;
  await Promise.all(streams.map((stream) => stream.return()));
  // Their windows hold some hundred million items.
  assert.ok(madeBeforeCall < 1_000_000, `${madeBeforeCall} items came first`);
});

test("200,000 pending reads are served in order", async () => {
  await using t = await pair();
  const loop = t.peer[Symbol.asyncIterator]();
  const numbers = range(200_000);
  const reads = Promise.all(numbers.map(() => loop.next()));
  for (const number of numbers) await t.client.send(number);
  assert.deepEqual((await reads).map(({ value }) => value), numbers);
});
