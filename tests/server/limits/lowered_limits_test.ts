import assert from "node:assert/strict";
import { encode } from "../../../codec/encode.ts";
import { FrameType } from "../../../codec/frame.ts";
import { FRAME_COST } from "../../../limits.ts";
import { BufferFullError } from "../../../mod.ts";
import { Kind } from "../../../endpoint/calls/envelope.ts";
import { roundTrip } from "../../support/barriers.ts";
import { handedBack, KiB, MiB, pair, range, stage, test, until } from "../../support/pair.ts";
import { dataFrame, dial, frame, hello, join, lastWords, OPENING } from "../../support/wire.ts";

test("a peer that is told of maxChannels gets the usual error, and its session goes on", async () => {
  await using t = await pair({ server: { maxChannels: 2 } });
  for (const name of ["barrier", "second"]) t.client.channel(name);
  assert.throws(() => t.client.channel("third"), BufferFullError);
  await roundTrip(t);
});

test("a client that opened more than maxChannels offline is refused, and has its messages back", async () => {
  await using t = await stage({ maxChannels: 2 });
  const { client } = await t.join({ startOffline: true, onLost() {} });
  for (const name of range(3)) client.channel(`${name}`).send(name);
  const error = await client.closed;
  assert.deepEqual([error.reason, await handedBack(error)], ["refused", range(3)]);
  assert.match(error.message, /3 channels were opened offline; the limit is 2/);
});

test("a peer that is told of maxCalls waits its turn", async () => {
  const gate = Promise.withResolvers();
  let started = 0;
  const methods = { wait: (input) => (started++, gate.promise.then(() => input)) };
  await using t = await pair({ server: { maxCalls: 3, methods } });
  const results = Promise.all(range(20).map((number) => t.client.call("wait", number)));
  await roundTrip(t);
  assert.equal(started, 3);
  gate.resolve();
  assert.deepEqual(await results, range(20));
});

test("maxSessionBytes bounds a session however its messages are spread over channels", async () => {
  await using t = await pair({ server: { maxSessionBytes: 256 * KiB, windowBytes: 16 * KiB } });
  const sends = range(100).map((name) => t.client.channel(`${name}`).send(new Uint8Array(8 * KiB)));
  const outcomes = await Promise.all(sends.map((send) => send.then(() => {}, (error) => error)));
  const refusals = outcomes.filter(Boolean);
  assert.ok(refusals.every((error) => error instanceof BufferFullError));
  assert.ok(refusals.length >= 68 && refusals.length <= 70, `${refusals.length} were refused`);
  await until(() => t.peer.stats.bufferedBytes >= (100 - refusals.length) * 8 * KiB);
  assert.ok(t.peer.stats.bufferedBytes <= 256 * KiB);
});

const open = (lane) => frame(FrameType.OPEN, [lane], encode(`channel ${lane}`));
const one = (lane, value) => dataFrame({ lane, offset: 0, first: 0, count: 1 }, encode(value));
const request = encode([Kind.REQUEST, 0, "never", null]);
const PAST_LIMITS = {
  maxChannels: [2, range(3).map((index) => open(2 + index))],
  maxCalls: [
    2,
    range(3).map((first) =>
      dataFrame(
        { lane: 1, offset: first * (FRAME_COST + request.length), first, count: 1 },
        request,
      )
    ),
  ],
  maxSessionBytes: [
    16 * KiB,
    range(40).flatMap((index) => [open(2 + index), one(2 + index, new Uint8Array(2 * KiB))]),
  ],
};

for (const [option, [limit, frames]] of Object.entries(PAST_LIMITS)) {
  test(`a peer that goes past ${option} is lost as "protocol"`, async () => {
    const { promise: accepted, resolve: onSession } = Promise.withResolvers();
    const methods = { never: () => new Promise(() => {}) };
    await using t = await stage({ [option]: limit, methods, onSession });
    using conn = await dial(t.server);
    lastWords(conn);
    await conn.write(hello());
    const session = await accepted;
    await conn.write(join(OPENING, ...frames));
    const { reason, message } = await session.closed;
    assert.equal(reason, "protocol");
    assert.match(message, new RegExp(option));
  });
}

test("channels with no message in them count toward maxBufferedBytes", async () => {
  await using t = await pair({ server: { maxBufferedBytes: MiB } });
  for (const name of range(1000)) t.client.channel(`${name}`);
  await roundTrip(t);
  await assert.rejects(t.join(), { name: "ConnectError", message: /maxBufferedBytes/ });
});

test("past maxMemoryBytes the session that holds most is ended, and has its messages back", async () => {
  await using t = await stage({ maxMemoryBytes: 4 * MiB, onLost() {} });
  const [small, large] = [await t.join(), await t.join()];
  await small.client.send(new Uint8Array(MiB));
  await roundTrip(small);
  for (const _ of range(3)) large.client.send(new Uint8Array(MiB + KiB));
  const error = await large.client.closed;
  assert.equal(error.reason, "aborted");
  assert.match(error.message, /maxMemoryBytes/);
  assert.equal((await handedBack(error)).length, 3);
  await roundTrip(small);
});
