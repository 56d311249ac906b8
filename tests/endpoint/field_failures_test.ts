/** The ways in which messaging libraries have failed their users. */
import assert from "node:assert/strict";
import { FrameType, MAGIC } from "../../codec/frame.ts";
import { encode } from "../../codec/encode.ts";
import { connect } from "../../mod.ts";
import { Backoff } from "../../session/backoff.ts";
import { catchUp, hasSettled, heartbeats, roundTrip } from "../support/barriers.ts";
import {
  echo,
  goOffline,
  handedBack,
  KiB,
  MiB,
  pair,
  pattern,
  range,
  reaches,
  stage,
  take,
  test,
  until,
} from "../support/pair.ts";
import { libraryOn, SteadyClock } from "../support/steady_clock.ts";
import {
  answerTo,
  dataFrame,
  dial,
  frame,
  hello,
  hex,
  impostor,
  join,
  lastWords,
  TERMS,
} from "../support/wire.ts";

test("a producer that is faster than its reader waits, and the link stays alive", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock, both: { windowBytes: 64 * KiB, heartbeatMs: 40 } });
  const producing = (async () => {
    for (const _ of range(1000)) await t.client.send(new Uint8Array(KiB));
  })();
  await roundTrip(t);
  await heartbeats(t, 5, { heartbeatMs: 40 });
  await roundTrip(t);
  assert.ok(t.client.sentCount <= 64);
  for (const side of [t.client, t.peer]) assert.ok(side.stats.bufferedBytes <= 66 * KiB);
  assert.equal(t.proxy.accepted, 1);
  await Promise.all([take(t.peer, 1000), producing]);
});

test("a silent link is noticed after three heartbeats, and its timers die with it", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock, both: { heartbeatMs: 50 }, server: { onSession: echo } });
  for (const round of [1, 2]) {
    t.client.send("alive");
    await take(t.client, 1);
    const since = clock.now();
    t.proxy.silence();
    t.client.send(round);
    assert.deepEqual(await take(t.client, 1), [round]);
    assert.ok(clock.now() - since >= 100);
    await heartbeats(t, 4, { heartbeatMs: 50 });
    assert.equal(t.client.stats.reconnects, round);
  }
  // A silent link's timer has run out by itself. One that is cut still has a timer to cancel.
  t.proxy.cut();
  await until(() => t.client.stats.reconnects === 3);
  await heartbeats(t, 4, { heartbeatMs: 50 });
  assert.equal(t.client.stats.reconnects, 3);
});

test("a new link replaces one that the server still thinks is alive", async () => {
  using clock = new SteadyClock();
  await using t = await pair({
    clock,
    client: { heartbeatMs: 30 },
    server: { heartbeatMs: 60_000 },
  });
  t.proxy.silence();
  t.peer.send("once");
  t.peer.end();
  assert.deepEqual(await Array.fromAsync(t.client), ["once"]);
  assert.deepEqual([...t.server.sessions], [t.peer]);
});

test("a cut at any point of the handshake, the messages or the close changes nothing", async () => {
  async function converse(cutAfterBytes) {
    await using t = await stage({ onSession: echo }, { cutAfterBytes });
    t.proxy.until(() => t.proxy.accepted > 0).then(() => t.proxy.cutAfterBytes = undefined);
    const { client } = await t.join();
    for (const n of range(3)) client.send(n);
    client.end();
    assert.deepEqual(await Array.fromAsync(client), range(3), `cut at ${cutAfterBytes}`);
    const ends = [client, ...t.accepted.values()].map((session) => session.closed);
    assert.deepEqual(await Promise.all(ends), [undefined, undefined], `cut at ${cutAfterBytes}`);
    return t.proxy.bytes;
  }
  const total = await converse(undefined);
  await Promise.all(
    range(10).map(async (lane) => {
      for (let at = 1 + 7 * lane; at < total; at += 70) await converse(at);
    }),
  );
});

test("a message larger than any one link carries gets through", async () => {
  await using t = await pair({ proxy: { cutAfterBytes: 200 * KiB } });
  t.client.send(pattern(2 * MiB));
  assert.deepEqual(await take(t.peer, 1), [pattern(2 * MiB)]);
  assert.ok(t.proxy.cuts >= 10);
});

const welcome = join(MAGIC, frame(FrameType.WELCOME, [], encode(TERMS)));
for (const [when, answer] of [["before", hex("")], ["after", welcome]]) {
  test(`the back-off keeps growing when a server drops each link ${when} the handshake`, async () => {
    using clock = new SteadyClock();
    const dialledAt = [];
    await using server = impostor(async (conn) => {
      dialledAt.push(clock.now());
      await conn.read(new Uint8Array(KiB));
      await conn.write(answer);
    });
    await using client = await libraryOn(clock).connect(server.url, { startOffline: true });
    await until(() => dialledAt.at(-1) > 400);
    client.abort();
    const dials = dialledAt.filter((ms) => ms <= 400).length;
    assert.ok(dials >= 2 && dials <= 6, `${dials} dials`);
  });
}

test("redials are immediate, then spread out between 50 ms and 5 s", () => {
  const crowd = range(256).map((byte) => new Backoff((bytes) => bytes.fill(byte)));
  const rounds = range(12).map(() => crowd.map((backoff) => backoff.next()));
  assert.deepEqual(new Set(rounds[0]), new Set([0]));
  for (const round of rounds.slice(1)) assert.equal(new Set(round).size, 256);
  assert.deepEqual([Math.min(...rounds[1]), Math.max(...rounds[11])], [50, 5000]);
});

test("a replay obeys the window", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock, both: { windowBytes: 64 * KiB } });
  await goOffline(t);
  for (const _ of range(1000)) t.client.send(new Uint8Array(KiB));
  t.proxy.restore();
  await until(() => t.peer.stats.bufferedBytes > 0);
  const flushed = t.client.flush();
  await catchUp(t);
  assert.equal(await hasSettled(flushed), false);
  assert.ok(t.proxy.bytes < 70 * KiB);
});

test("a blocked event loop costs at most one reconnect", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock, both: { heartbeatMs: 30 }, server: { onSession: echo } });
  t.client.send("before");
  // As after a block, the overdue timers fire before any socket is read.
  clock.advance(200);
  t.client.send("after");
  assert.deepEqual(await take(t.client, 2), ["before", "after"]);
  await heartbeats(t, 4, { heartbeatMs: 30 });
  await roundTrip(t);
  assert.ok(t.client.stats.reconnects <= 1);
});

test("any bytes prove life, even those of a frame that takes many heartbeats", async () => {
  using clock = new SteadyClock();
  await using t = await stage({ heartbeatMs: 40 }, {}, clock);
  using conn = await dial(t.server);
  await conn.write(hello());
  const bytes = dataFrame({ lane: 0, offset: 0, first: 0, count: 1 }, encode("slowly"));
  for (const byte of bytes) await Promise.all([conn.write(Uint8Array.of(byte)), clock.sleep(6)]);
  assert.deepEqual(await take(t.accepted.get("by-hand"), 1), ["slowly"]);
});

test("a server that restarts with no store gives back the undelivered messages", async () => {
  await using t = await pair();
  for (const n of range(3)) t.client.send(n);
  t.peer.send((await take(t.peer, 1))[0]);
  await take(t.client, 1);
  const fresh = await t.replaceServer();
  t.proxy.cut();
  const loss = await t.client.closed;
  assert.equal(loss.reason, "unknown-session");
  assert.deepEqual(await handedBack(loss), [1, 2]);
  assert.equal(fresh.sessions.size, 0);
});

test("a write that is larger than the socket takes is written whole", async () => {
  await using t = await pair();
  const large = pattern(16 * MiB - 5);
  t.peer.send(large);
  assert.equal(Buffer.compare((await take(t.client, 1))[0], large), 0);
});

test("a payload is sent and resent as it was at the call", async () => {
  await using t = await pair({ client: { heartbeatMs: 250 } });
  await roundTrip(t);
  t.proxy.silence();
  const source = pattern(200 * KiB);
  const values = (bytes) => [bytes.subarray(7, 20), { inner: bytes.subarray(9, 99) }, bytes];
  for (const value of values(source)) t.client.send(value);
  source.fill(0);
  const flushed = t.client.flush();
  await t.proxy.sees("client", pattern(200 * KiB).subarray(-16));
  assert.equal(await hasSettled(flushed), false);
  t.proxy.cut();
  assert.deepEqual(await take(t.peer, 3), values(pattern(200 * KiB)));
});

test("a received payload never changes, and its buffer holds no other session's bytes", async () => {
  await using t = await pair();
  const other = await t.join();
  const kept = [];
  for (const size of [1, 30, 500, 5_000, 70_000, 300_000, 10]) {
    other.client.send(Buffer.alloc(size + 6, "SECRET"));
    await take(other.peer, 1);
    t.client.send(pattern(size));
    t.client.send([new Uint16Array(pattern(2 * size))]);
    const [bytes, [words]] = await take(t.peer, 2);
    kept.push({ size, bytes, words });
  }
  for (const { size, bytes, words } of kept) {
    assert.deepEqual([bytes, words], [pattern(size), new Uint16Array(pattern(2 * size))]);
    for (const { buffer } of [bytes, words]) assert.ok(!Buffer.from(buffer).includes("SECRET"));
  }
});

test("changing a received payload harms no later message", async () => {
  await using t = await pair();
  for (const n of range(4)) t.client.send(Uint8Array.of(n, n));
  const received = [];
  for await (const bytes of t.peer) {
    if (received.push([...bytes]) === 4) break;
    bytes.fill(255);
  }
  assert.deepEqual(received, range(4).map((n) => [n, n]));
});

test("a socket that closes under a pending read and write is a link failure", async () => {
  await using t = await pair();
  for (const side of [t.client, t.peer]) side.send(pattern(4 * MiB));
  await t.proxy.until(() => t.proxy.bytes > MiB);
  t.proxy.cut();
  await reaches(t.client, "reconnecting");
  for (const side of [t.client, t.peer]) assert.equal((await take(side, 1))[0].length, 4 * MiB);
  assert.deepEqual(t.errors, []);
});

test("an HTTP client, a TLS client or a scanner is hung up on, and harms nobody", async () => {
  await using t = await pair({ server: { onSession: echo, handshakeTimeoutMs: 60_000 } });
  const strangers = [Buffer.from("GET / HTTP/1.1\r\n\r\n"), hex("16030100ff"), hex("ff")];
  for (const bytes of [...strangers, join(MAGIC, hex("7fffffff"))]) await answerTo(t.server, bytes);
  (await dial(t.server)).close();
  using _silent = await dial(t.server);
  const { client } = await t.join();
  client.send("fine");
  assert.deepEqual(await take(client, 1), ["fine"]);
  assert.deepEqual([t.server.sessions.size, t.errors], [2, []]);
});

test("a client that dials the wrong kind of server is told so", async () => {
  for (const banner of ["HTTP/1.1 400 Bad Request\r\n\r\n", "SSH-2.0-OpenSSH\r\n", ""]) {
    await using server = impostor(async (conn) => {
      await conn.write(Buffer.from(banner));
      await lastWords(conn);
    });
    const error = { name: "ConnectError", message: /not speak Holdfast|a Holdfast server\?/ };
    await assert.rejects(connect(server.url, { handshakeTimeoutMs: banner ? 60_000 : 50 }), error);
  }
});

test("a peer's hostile message ends its own session as a protocol error, and no other", async () => {
  await using t = await pair();
  using conn = await dial(t.server);
  await conn.write(
    join(hello(), dataFrame({ lane: 0, offset: 0, first: 0, count: 1 }, hex("d81c81d81d00"))),
  );
  await until(() => t.accepted.size === 2);
  await assert.rejects(take(t.accepted.get("by-hand"), 1), { reason: "protocol" });
  t.client.send({ still: "fit" });
  assert.deepEqual(await take(t.peer, 1), [{ still: "fit" }]);
});
