import assert from "node:assert/strict";
import { encode } from "../../../codec/encode.ts";
import { FRAME_COST, MAX_CALLS } from "../../../limits.ts";
import { Kind, STREAMS_OUTPUT } from "../../../endpoint/calls/envelope.ts";
import { echo, KiB, pair, range, reaches, stage, take, test, until } from "../../support/pair.ts";
import { answerTo, dataFrame, dial, hello, join, lastWords, OPENING } from "../../support/wire.ts";

async function assertGoesOn({ proxy, client }) {
  proxy.cut();
  assert.equal(await client.call("echo", "resumed"), "resumed");
}
const methods = { echo: (input) => input };

test("past maxSessions a newcomer is told why, and existing sessions still resume", async () => {
  await using t = await pair({ server: { maxSessions: 1, methods } });
  await assert.rejects(t.join(), { name: "ConnectError", message: /maxSessions/ });
  await assertGoesOn(t);
  const { client: patient } = await t.join({ startOffline: true });
  await t.client.close();
  await reaches(patient, "connected");
});

test("past maxBufferedBytes a newcomer is told why, until the bytes are freed", async () => {
  await using t = await pair({ server: { maxBufferedBytes: 100 * KiB, methods } });
  t.client.send(new Uint8Array(60 * KiB));
  t.peer.send(new Uint8Array(60 * KiB));
  await until(() => t.peer.stats.bufferedBytes > 120 * KiB);
  await assert.rejects(t.join(), { name: "ConnectError", message: /maxBufferedBytes/ });
  await assertGoesOn(t);
  await take(t.peer, 1);
  await t.join();
  t.peer.send(new Uint8Array(60 * KiB));
  t.peer.abort();
  await t.join();
});

test("a crowd of silent links is bounded, and keeps no session from resuming", async () => {
  await using t = await pair({ server: { maxHandshakes: 2, methods } });
  using crowd = new DisposableStack();
  let hungUpOn = 0;
  for (const _ of range(10)) lastWords(crowd.use(await dial(t.server))).then(() => hungUpOn++);
  await until(() => hungUpOn >= 6);
  await assert.rejects(t.join(), { name: "ConnectError", message: /maxHandshakes/ });
  await assertGoesOn(t);
});

test("a handshake that is silent, partial or stuck in authenticate is cut off in time", async () => {
  const verdict = Promise.withResolvers();
  await using t = await stage({ handshakeTimeoutMs: 30, authenticate: () => verdict.promise });
  const openings = [0, 20, Infinity].map((length) => hello().subarray(0, length));
  assert.deepEqual(await Promise.all(openings.map((bytes) => answerTo(t.server, bytes))), [
    "",
    "",
    "",
  ]);
  verdict.resolve();
  // By the time that it has turned away a later link, the server has acted on the verdict.
  await answerTo(t.server, hello({ id: "" }));
  assert.equal(t.server.sessions.size, 0);
});

test("a handshake that is too large or not valid opens no session", async () => {
  await using t = await stage({ onSession: echo });
  const credentials = "x".repeat(16 * KiB);
  await assert.rejects(t.join({ credentials }), {
    name: "MessageTooLargeError",
    message: /credentials.*16,384/,
  });
  await answerTo(t.server, hello({ credentials }));
  const bad = {
    id: "a\nb",
    secret: new Uint8Array(1),
    heartbeatMs: 0,
    windowBytes: NaN,
    version: 0,
  };
  for (const [field, value] of Object.entries(bad)) {
    assert.match(await answerTo(t.server, hello({ [field]: value })), new RegExp(`"${field}"`));
  }
  assert.deepEqual([t.accepted.size, t.errors], [0, []]);
});

test("a peer that cancels streams and reads none of them cannot pile them up", async () => {
  let started;
  async function* endless() {
    started.resolve();
    while (true) yield new Uint8Array(KiB);
  }
  await using t = await stage({ methods: { endless } });
  using conn = await dial(t.server);
  lastWords(conn);
  await conn.write(join(hello(), OPENING));
  await until(() => t.accepted.size === 1);
  const [peer] = t.accepted.values();
  let first = 0, offset = 0;
  const send = (envelope) => {
    const payload = encode(envelope);
    const bytes = dataFrame({ lane: 1, offset, first: first++, count: 1 }, payload);
    offset += FRAME_COST + payload.length;
    return conn.write(bytes);
  };
  conn.setNoDelay(true);
  while (peer.state !== "closed") {
    assert.ok(first < 8 * MAX_CALLS, `${first / 2} streams are open`);
    started = Promise.withResolvers();
    await send([Kind.REQUEST, STREAMS_OUTPUT, "endless", null]);
    await Promise.race([started.promise, peer.closed]);
    await send([Kind.CANCEL, first - 1]);
  }
  assert.equal((await peer.closed).reason, "protocol");
});

test("an envelope of an unknown kind is ignored, whatever it holds", async () => {
  const { promise: called, resolve: note } = Promise.withResolvers();
  await using t = await stage({ methods: { note } });
  using conn = await dial(t.server);
  lastWords(conn);
  const envelopes = [[99], [99, "text"], [Kind.REQUEST, 0, "note", "after"]].map((e) => encode(e));
  const data = dataFrame({ lane: 1, offset: 0, first: 0, count: 3 }, join(...envelopes));
  await conn.write(join(hello(), OPENING, data));
  assert.equal(await called, "after");
});
