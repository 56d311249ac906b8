import assert from "node:assert/strict";
import * as holdfast from "../../mod.ts";
import { hasSettled, heartbeats, roundTrip } from "../support/barriers.ts";
import {
  ANY_PORT,
  goOffline,
  handedBack,
  KiB,
  MiB,
  pair,
  pattern,
  range,
  rejection,
  stage,
  take,
  test,
  until,
} from "../support/pair.ts";
import { SteadyClock } from "../support/steady_clock.ts";

const { connect, serve } = holdfast;

test("every error extends HoldfastError and sets its name", () => {
  const names =
    "SessionLost SessionClosed MessageTooLarge Encode BufferFull Connect Refused Remote CallLost";
  for (const name of names.split(" ").map((name) => `${name}Error`)) {
    const error = new holdfast[name]("", "", []);
    assert.ok(error instanceof holdfast.HoldfastError);
    assert.equal(error.name, name);
  }
});

test("a bad option or URL is named in the error", async () => {
  const bad = {
    heartbeatMs: 0,
    windowBytes: "4",
    resumeTimeoutMs: NaN,
    maxMessageBytes: -1,
    closeTimeoutMs: -1,
    beforeSend: 1,
    middleware: {},
  };
  for (const open of [connect, serve]) {
    for (const [name, value] of Object.entries(bad)) {
      await assert.rejects(open(ANY_PORT, { [name]: value }), new RegExp(name));
    }
    await assert.rejects(open("smtp://127.0.0.1:0"), /smtp/);
  }
});

test("ConnectError names each address and its cause", async () => {
  await using a = await stage();
  await using b = await stage();
  a.proxy.refuse();
  b.proxy.refuse();
  const error = await rejection(connect([a.proxy.url, b.proxy.url]));
  assert.equal(error.name, "ConnectError");
  for (const { proxy } of [a, b]) assert.ok(error.message.includes(proxy.url), error.message);
  assert.match(error.message, /refused/i);
});

test("a client tries its URLs in turn, and resumes over another", async () => {
  await using t = await stage();
  await using server = await serve([ANY_PORT, ANY_PORT], { onSession: (s) => s.send("hello") });
  assert.equal(new Set([server.url, ...server.urls]).size, 2);
  t.proxy.retarget(server.urls[0]);
  await using client = await connect([t.proxy.url, server.urls[1]]);
  await take(client, 1);
  await goOffline({ proxy: t.proxy, client });
  client.send("by the other way");
  assert.deepEqual(await take([...server.sessions][0], 1), ["by the other way"]);
});

test("with startOffline, what is sent waits for the first link with no timeout", async () => {
  using clock = new SteadyClock();
  const onSession = (session) => session.readable.pipeTo(session.writable);
  await using t = await stage({ onSession }, {}, clock);
  t.proxy.refuse();
  let dials = 0;
  const credentials = () => ++dials;
  const { client } = await t.join({ startOffline: true, resumeTimeoutMs: 1, credentials });
  await client.send("early");
  await until(() => dials > 1 || client.state !== "connecting");
  await clock.pass(100);
  assert.equal(await hasSettled(client.closed), false);
  assert.equal(client.state, "connecting");
  t.proxy.restore();
  assert.deepEqual(await take(client, 1), ["early"]);
});

for (const [small, large] of [["client", "server"], ["server", "client"]]) {
  test(`the ${small}'s smaller resumeTimeoutMs expires both sides`, async () => {
    using clock = new SteadyClock();
    await using t = await pair({
      clock,
      [small]: { resumeTimeoutMs: 30 },
      [large]: { resumeTimeoutMs: Infinity },
    });
    t.client.send("unread");
    await goOffline(t);
    const losses = await Promise.all([t.client.closed, t.peer.closed]);
    assert.deepEqual(losses.map((loss) => loss.reason), ["expired", "expired"]);
    assert.deepEqual(await handedBack(losses[0]), ["unread"]);
  });

  test(`a message over the ${small}'s maxMessageBytes rejects that send alone`, async () => {
    await using t = await pair({ [small]: { maxMessageBytes: 1000 } });
    for (const [from, to] of [[t.client, t.peer], [t.peer, t.client]]) {
      const error = { name: "MessageTooLargeError", message: /1,001 bytes.*1,000/ };
      await assert.rejects(from.send(pattern(998)), error);
      await assert.rejects(from.send(Promise.resolve()), { name: "EncodeError" });
      from.send(pattern(997));
      assert.deepEqual(await take(to, 1), [pattern(997)]);
      assert.equal(from.sentCount, 1);
    }
  });

  test(`a message larger than the ${small}'s window goes alone`, async () => {
    await using t = await pair({ [small]: { windowBytes: KiB } });
    const values = [1, pattern(200 * KiB), 2, { text: "x".repeat(100 * KiB) }, 3];
    for (const value of values) t.client.send(value);
    assert.deepEqual(await take(t.peer, 5), values);
  });

  test(`the ${small}'s short heartbeat keeps an idle link up`, async () => {
    using clock = new SteadyClock();
    await using t = await pair({ clock, [small]: { heartbeatMs: 40 } });
    await heartbeats(t, 6, { heartbeatMs: 40, answeredBy: [large] });
    await roundTrip(t);
    assert.equal(t.proxy.accepted, 1);
  });
}

test("a message accepted offline that turns out too large ends the session as refused", async () => {
  await using t = await pair({ server: { maxMessageBytes: 100 }, client: { startOffline: true } });
  await t.client.send(pattern(200));
  const loss = await t.client.closed;
  assert.equal(loss.reason, "refused");
  assert.deepEqual(await handedBack(loss), [pattern(200)]);
});

test("close aborts after closeTimeoutMs without progress, but waits for a slow reader", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock, client: { closeTimeoutMs: 200 } });
  for (const n of range(7)) t.client.send(n);
  const closing = rejection(t.client.close());
  for (const _ of range(6)) await Promise.all([take(t.peer, 1), clock.sleep(50)]);
  const loss = await closing;
  assert.equal(loss.reason, "aborted");
  assert.deepEqual(await handedBack(loss), [6]);
});

test("un-awaited sends pile up to 64 MiB, and then give BufferFullError", async () => {
  await using t = await pair();
  const megabyte = new Uint8Array(MiB);
  for (const _ of range(63)) t.client.send(megabyte);
  await assert.rejects(t.client.send(megabyte), { name: "BufferFullError" });
  assert.equal(t.client.sentCount, 63);
  assert.equal((await take(t.peer, 63)).length, 63);
});

for (const side of ["client", "server"]) {
  test(`the ${side}'s signal aborts the session on both sides`, async () => {
    const controller = new AbortController();
    await using t = await pair({ [side]: { signal: controller.signal } });
    controller.abort();
    for (const session of [t.client, t.peer]) {
      assert.equal((await session.closed).reason, "aborted");
    }
  });
}

test("a signal stops a connect that is waiting for an answer", async () => {
  await using t = await stage();
  t.proxy.silence({ newLinks: true });
  const controller = new AbortController();
  const connecting = rejection(t.join({ signal: controller.signal }));
  await t.proxy.until(() => t.proxy.accepted === 1);
  controller.abort(new Error("changed my mind"));
  assert.equal(await connecting, controller.signal.reason);
  await assert.rejects(serve(ANY_PORT, { signal: controller.signal }), /changed my mind/);
});
