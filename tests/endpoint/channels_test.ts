import assert from "node:assert/strict";
import { MAX_CHANNELS } from "../../limits.ts";
import { catchUp, hasSettled } from "../support/barriers.ts";
import {
  goOffline,
  handedBack,
  KiB,
  MiB,
  pair,
  range,
  reaches,
  sleep,
  stage,
  take,
  test,
} from "../support/pair.ts";
import { SteadyClock } from "../support/steady_clock.ts";

test("each channel has its own order, counts and end, and waits to be named", async () => {
  await using t = await pair();
  const [a, b] = [t.client.channel("a"), t.client.channel("b")];
  assert.equal(t.client.channel("a"), a);
  for (const n of range(6)) (n % 2 ? b : a).send(n);
  b.end();
  await assert.rejects(b.send(1), { name: "SessionClosedError", message: /"b"/ });
  t.client.send("main");
  assert.deepEqual(await take(t.peer, 1), ["main"]);
  assert.deepEqual(await Array.fromAsync(t.peer.channel("b").readable), [1, 3, 5]);
  await a.writable.getWriter().write(6);
  assert.deepEqual(await take(t.peer.channel("a"), 4), [0, 2, 4, 6]);
  assert.deepEqual([a.sentCount, t.peer.channel("a").receivedCount, t.client.sentCount], [4, 4, 1]);
});

test("stalled channels hold up neither other channels nor calls", async () => {
  using clock = new SteadyClock();
  await using t = await pair({
    clock,
    both: { windowBytes: 64 * KiB, methods: { ping: () => "pong" } },
  });
  const stalled = [t.client, t.client.channel("stalled")]
    .map((channel) => range(200).map(() => channel.send(new Uint8Array(KiB))).at(-1));
  await t.client.channel("free").send("through");
  assert.deepEqual(await take(t.peer.channel("free"), 1), ["through"]);
  assert.equal(await t.client.call("ping"), "pong");
  await catchUp(t);
  assert.equal(await hasSettled(Promise.race(stalled)), false);
});

test("a small message overtakes a bulk transfer on another channel", async () => {
  await using t = await pair();
  t.client.channel("bulk").send(new Uint8Array(15 * MiB));
  t.client.channel("small").send("urgent");
  await take(t.peer.channel("small"), 1);
  assert.ok(t.proxy.bytes < 2 * MiB, `it came after ${t.proxy.bytes} bytes`);
});

test("channels that open, flow and finish during cuts lose nothing", async () => {
  await using t = await pair({
    both: { windowBytes: 4 * KiB },
    proxy: { cutAfterBytes: [3000, 9000] },
  });
  await Promise.all(
    range(20).map(async (index) => {
      const [near, far] = [t.client, t.peer].map((side) => side.channel(`c${index}`));
      const sent = range(300).map((n) => `${index}:${n}`);
      const [echoed] = await Promise.all([
        Array.fromAsync(near),
        ReadableStream.from(sent).pipeTo(near.writable),
        far.readable.pipeTo(far.writable),
      ]);
      assert.deepEqual(echoed, sent);
    }),
  );
  assert.ok(t.proxy.cuts >= 10);
});

test("a session stays open until its named channels have finished too", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock });
  const ends = [t.client, t.peer].map((side) => side.channel("last"));
  await Promise.all([t.client.end(), t.peer.end()]);
  // Any other channel would hold the session open by itself.
  await catchUp(t, "last");
  assert.equal(await hasSettled(t.client.closed), false);
  await Promise.all(ends.map((channel) => channel.end()));
  assert.deepEqual(await Promise.all([t.client.closed, t.peer.closed]), [undefined, undefined]);
});

test("past the limit on channels there is a clear error, and a finished one frees its place", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock });
  const channels = range(MAX_CHANNELS).map((n) => t.client.channel(`c${n}`));
  assert.throws(() => t.client.channel("extra"), { name: "BufferFullError", message: /4,096/ });
  const ends = [channels[0], t.peer.channel("c0")];
  await Promise.all(ends.flatMap((channel) => [channel.end(), Array.fromAsync(channel)]));
  await catchUp(t, "");
  t.client.channel("extra").send("fits");
  assert.deepEqual(await take(t.peer.channel("extra"), 1), ["fits"]);
});

test("the memory of all channels together is limited", async () => {
  await using t = await pair();
  const megabyte = new Uint8Array(MiB);
  await goOffline(t);
  for (const n of range(63)) await t.client.channel(`c${n}`).send(megabyte);
  await assert.rejects(t.client.channel("more").send(megabyte), { name: "BufferFullError" });
});

test("any text is a channel's name, and anything else is named in the error", async () => {
  await using t = await pair();
  for (const name of ["__proto__", "é 😀\n", "x".repeat(256)]) {
    t.client.channel(name).send(name);
    assert.deepEqual(await take(t.peer.channel(name), 1), [name]);
  }
  assert.throws(() => t.client.channel(7), /must be a string/);
  assert.throws(() => t.client.channel("x".repeat(257)), /257/);
  assert.throws(() => t.client.channel("a", { overflow: "drop" }), /"drop"/);
});

for (const [what, padding] of [["readings", 10], ["split messages", 100 * KiB]]) {
  test(`drop-oldest keeps the newest ${what} in fixed memory, and counts the rest`, async () => {
    const windowBytes = padding * 10 + 4 * KiB;
    const total = padding > KiB ? 100 : 20_000;
    await using t = await pair({ both: { windowBytes } });
    const sensor = t.client.channel("sensor", { overflow: "drop-oldest" });
    await goOffline(t);
    for (const n of range(total)) {
      await sensor.send([n, new Uint8Array(padding)]);
      assert.ok(t.client.stats.bufferedBytes <= windowBytes + KiB);
    }
    sensor.end();
    t.proxy.restore();
    const far = t.peer.channel("sensor");
    const kept = await Array.fromAsync(far, ([n]) => n);
    assert.ok(sensor.dropped > total / 2 && kept.length > 5);
    assert.deepEqual(kept, range(total).slice(sensor.dropped));
    assert.deepEqual([far.dropped, far.receivedCount], [sensor.dropped, kept.length]);
  });
}

test("drop-oldest accounts for every message through cuts and a slow reader", async () => {
  await using t = await pair({
    both: { windowBytes: 8 * KiB },
    proxy: { cutAfterBytes: [2000, 20_000] },
  });
  const sensor = t.client.channel("sensor", { overflow: "drop-oldest" });
  const far = t.peer.channel("sensor");
  const reading = (async () => {
    for await (const [n] of far) assert.equal(n, far.dropped + far.receivedCount - 1);
  })();
  while (t.proxy.cuts < 10) {
    for (const _ of range(500)) sensor.send([sensor.sentCount, "a reading of some length"]);
    await sleep(1);
  }
  await Promise.all([sensor.end(), reading]);
  assert.ok(far.dropped > 0);
  assert.deepEqual([far.dropped, far.dropped + far.receivedCount], [
    sensor.dropped,
    sensor.sentCount,
  ]);
});

test("a lost session hands back what drop-oldest kept, and not what it dropped", async () => {
  await using t = await pair({ both: { windowBytes: 4 * KiB } });
  const sensor = t.client.channel("sensor", { overflow: "drop-oldest" });
  await goOffline(t);
  for (const n of range(5000)) sensor.send(n);
  t.client.abort();
  assert.deepEqual(await handedBack(await t.client.closed), range(5000).slice(sensor.dropped));
});

test("a reader hears of a loss that comes within a split message that follows a drop", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock, both: { windowBytes: 64 * KiB, resumeTimeoutMs: 300 } });
  const sensor = t.client.channel("sensor", { overflow: "drop-oldest" });
  await goOffline(t);
  for (const _ of range(3)) sensor.send(new Uint8Array(200 * KiB));
  assert.equal(sensor.dropped, 2);
  t.proxy.cutAfterBytes = 100 * KiB;
  t.proxy.restore();
  await t.proxy.until(() => t.proxy.links === 1);
  t.proxy.refuse();
  await t.peer.closed;
  assert.ok(t.proxy.bytes >= 100 * KiB);
  const reading = take(t.peer.channel("sensor"), 1);
  assert.equal(await hasSettled(reading), true);
  await assert.rejects(reading, { reason: "expired" });
});

test("a channel can turn to drop-oldest while it has messages queued", async () => {
  await using t = await pair({ both: { windowBytes: 8 * KiB } });
  await goOffline(t);
  const reading = (n) => [n, new Uint8Array(KiB)];
  for (const n of range(5)) await t.client.channel("c").send(reading(n));
  const channel = t.client.channel("c", { overflow: "drop-oldest" });
  for (const n of [5, 6, 7]) await channel.send(reading(n));
  channel.end();
  t.proxy.restore();
  const arrived = await Array.fromAsync(t.peer.channel("c"), ([n]) => n);
  assert.ok(channel.dropped > 0 && channel.dropped < 5);
  assert.deepEqual(arrived, range(8).slice(channel.dropped));
});

test("a message over the peer's limit ends nothing once drop-oldest has dropped it", async () => {
  await using t = await stage({ maxMessageBytes: KiB });
  const { promise, resolve: letDial } = Promise.withResolvers();
  const credentials = () => promise;
  const { client } = await t.join({ startOffline: true, windowBytes: 16 * KiB, credentials });
  const channel = client.channel("latest", { overflow: "drop-oldest" });
  await channel.send(new Uint8Array(8 * KiB));
  for (const _ of range(100)) await channel.send(new Uint8Array(512));
  letDial();
  await reaches(client, "connected");
  const [first] = await take(t.accepted.get(client.id).channel("latest"), 1);
  assert.equal(first.length, 512);
});

test("a loop ends when its signal aborts, and leaves every message to the next", async () => {
  await using t = await pair();
  for (const stream of [(session) => session, (session) => session.channel("named")]) {
    const [from, to] = [stream(t.client), stream(t.peer)];
    const [waiting, busy] = [new AbortController(), new AbortController()];
    const nothing = Array.fromAsync(to.messages({ signal: waiting.signal }));
    waiting.abort();
    for (const number of range(4)) from.send(number);
    from.end();
    const read = await nothing;
    for await (const number of to.messages({ signal: busy.signal })) {
      if (read.push(number) === 2) busy.abort();
    }
    assert.deepEqual([read, await Array.fromAsync(to.messages())], [[0, 1], [2, 3]]);
  }
  assert.throws(() => t.peer.messages({ signal: new AbortController() }), /an AbortSignal/);
});
