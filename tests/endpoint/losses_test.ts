/** How the application comes to hear of a loss. */
import assert from "node:assert/strict";
import { createClient } from "../../mod.ts";
import { inspectStore } from "../../store/sqlite.ts";
import { hasSettled, heartbeats } from "../support/barriers.ts";
import {
  echo,
  handedBack,
  KiB,
  pair,
  range,
  reaches,
  rejection,
  stage,
  take,
  test,
  until,
} from "../support/pair.ts";
import { site } from "../support/site.ts";
import { SteadyClock } from "../support/steady_clock.ts";

const SMALL_WINDOW = { both: { windowBytes: KiB } };
const leave = (session) => session[Symbol.asyncDispose]();

/** What rejects with the loss, if it is begun before the end or after it. */
const WAYS = [
  ["a send that waits for room", "before", (session) => session.send(new Uint8Array(KiB))],
  ["a send", "after", (session) => session.send("late")],
  ["a flush", "before", (session) => session.flush()],
  ["a close", "before", (session) => session.close()],
];

for (const [way, when, begin] of WAYS) {
  const lose = async (t) => {
    t.client.send("undelivered");
    const early = when === "before" && begin(t.client);
    t.peer.abort();
    await reaches(t.client, "closed");
    return { promise: early || begin(t.client) };
  };

  for (const isAwaited of [false, true]) {
    test(`a loss is reported once, with ${way} ${when} it that is ${isAwaited ? "" : "not "}awaited`, async () => {
      await using t = await pair(SMALL_WINDOW);
      const { promise } = await lose(t);
      if (isAwaited) await assert.rejects(promise, { name: "SessionLostError" });
      await leave(t.client);
      assert.deepEqual(t.errors, [await t.client.closed]);
      assert.equal((await handedBack(t.errors[0]))[0], "undelivered");
    });
  }
}

test("await using throws a loss that comes during its close", async () => {
  await using t = await pair();
  t.client.send("undelivered");
  const leaving = rejection(leave(t.client));
  t.peer.abort();
  assert.deepEqual(await handedBack(await leaving), ["undelivered"]);
});

test("a client reports the messages of a send that nobody awaits", async () => {
  await using t = await stage({ windowBytes: KiB });
  const errors = [];
  let sent = false;
  await using _client = createClient(t.proxy.url, {
    onError: (error) => errors.push(error),
    onSession: (session) => void (sent ||= session.send(new Uint8Array(KiB))),
  });
  await until(() => sent);
  for (const peer of t.server.sessions) peer.abort();
  await until(() => errors.length > 0);
  assert.equal(errors[0].unacknowledged.length, 1);
});

/** The peer closes, and cannot finish until the client has read its last message. */
async function flushToClosingPeer({ client, peer }) {
  client.send("first");
  peer.send("bye");
  peer.close();
  return await rejection(client.flush());
}

test("await using does not throw again what a flush to a closing peer handed back", async () => {
  await using t = await pair();
  assert.deepEqual(await handedBack(await flushToClosingPeer(t)), ["first"]);
  await leave(t.client);
});

test("what is sent after that flush is in the loss that is reported", async () => {
  await using t = await pair();
  await flushToClosingPeer(t);
  t.client.send("second");
  await leave(t.client);
  const loss = await t.client.closed;
  assert.ok(t.errors.includes(loss));
  assert.deepEqual(await handedBack(loss), ["first", "second"]);
});

test("a closing peer still slows a sender that does not read", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock, ...SMALL_WINDOW });
  await flushToClosingPeer(t);
  const sending = (async () => {
    for (const _ of range(1000)) await t.client.send(new Uint8Array(100));
  })();
  await heartbeats(t, 2);
  assert.equal(await hasSettled(sending), false);
  assert.ok(t.client.stats.bufferedBytes < 4 * KiB, `${t.client.stats.bufferedBytes} bytes`);
});

test("a reader that answers each message twice gets through a closing peer's last ones", async () => {
  await using t = await pair({ both: { windowBytes: 4 * KiB } });
  for (const number of range(50)) t.peer.send(number);
  const closing = t.peer.close();
  for await (const _ of t.client) {
    for (const _ of range(2)) await t.client.send(new Uint8Array(KiB)).catch(() => {});
  }
  await closing;
  assert.equal(t.client.receivedCount, 50);
});

const ECHOES = {
  loop: echo,
  "buffered pipe": (session) =>
    session.readable.pipeThrough(
      new TransformStream({}, { highWaterMark: 4 }, { highWaterMark: 4 }),
    )
      .pipeTo(session.writable).catch(() => {}),
};

for (const [kind, onSession] of Object.entries(ECHOES)) {
  for (const size of [KiB, 64 * KiB]) {
    test(`a close overtakes ${size}-byte messages, and an echo ${kind} takes them all`, async () => {
      const both = { windowBytes: 64 * KiB, closeTimeoutMs: Infinity };
      await using t = await pair({ both, server: { onSession } });
      for (const _ of range(300)) t.client.send(new Uint8Array(size));
      await until(() => t.peer.sentCount * size >= both.windowBytes / 2);
      await t.client.close();
      assert.equal(t.peer.receivedCount, 300);
    });
  }
}

test("a method is refused a discard that would wait for its own end", async () => {
  await using at = site();
  const started = Promise.withResolvers();
  async function job(_, { session }) {
    session.send("unread");
    const flushed = rejection(session.flush());
    started.resolve();
    return (await rejection((await flushed).discard())).message;
  }
  await at.serve({ store: at.store("server"), methods: { job }, onLost() {} });
  const client = await at.connect();
  const result = client.call("job");
  await started.promise;
  await client.close();
  assert.match(await result, /cannot discard/);
});

for (const sendsMore of [false, true]) {
  const outcome = sendsMore ? "is refused if more was sent" : "takes effect";
  test(`discarding a stored loss while the peer is still closing ${outcome}`, async () => {
    await using at = site();
    const server = await at.serve();
    const client = await at.connect({ store: at.store("client") });
    const peer = await server.next();
    await client.send("stored");
    const early = await flushToClosingPeer({ client, peer });
    if (sendsMore) {
      client.send("unlisted");
      await assert.rejects(early.discard(), /cannot discard/);
    } else await early.discard();
    assert.deepEqual(await take(client, 1), ["bye"]);
    assert.equal(inspectStore(at.file("client"))[0]?.unacknowledged ?? 0, sendsMore ? 3 : 0);
  });
}
