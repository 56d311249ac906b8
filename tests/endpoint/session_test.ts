import assert from "node:assert/strict";
import { catchUp, hasSettled } from "../support/barriers.ts";
import {
  echo,
  goOffline,
  handedBack,
  KiB,
  pair,
  range,
  reaches,
  rejection,
  take,
  test,
  until,
} from "../support/pair.ts";
import { endOfTurn, SteadyClock } from "../support/steady_clock.ts";

test("sends are accepted in call order, awaited or not, and counted on both sides", async () => {
  await using t = await pair();
  const values = [undefined, null, 1n, new Date(5), new Map([[1, new Set()]]), Uint8Array.of(1)];
  for (const value of values) t.client.send(value);
  assert.equal(t.client.sentCount, 6);
  assert.deepEqual(await take(t.peer, 6), values);
  assert.deepEqual([t.peer.receivedCount, t.peer.sentCount, t.client.receivedCount], [6, 0, 0]);
});

test("flush waits for the peer's application, not for its socket", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock });
  t.client.send("a");
  t.client.send("b");
  const flushed = t.client.flush();
  await take(t.peer, 1);
  await catchUp(t);
  assert.equal(await hasSettled(flushed), false);
  await take(t.peer, 1);
  await flushed;
  assert.equal(t.client.stats.bufferedBytes, 0);
});

test("break leaves the session open and loses nothing", async () => {
  await using t = await pair();
  for (const n of range(6)) t.client.send(n);
  t.client.end();
  assert.deepEqual(await take(t.peer, 2), [0, 1]);
  assert.deepEqual(await Array.fromAsync(t.peer), [2, 3, 4, 5]);
  assert.equal(t.peer.state, "connected");
});

test("iteration throws when the session is lost, after what had arrived", async () => {
  await using t = await pair();
  t.client.send("arrived");
  await until(() => t.peer.stats.bufferedBytes > 0);
  t.client.abort("enough");
  const loss = await t.peer.closed;
  const messages = t.peer[Symbol.asyncIterator]();
  assert.equal((await messages.next()).value, "arrived");
  assert.equal(await rejection(messages.next()), loss);
  assert.equal(loss.reason, "aborted");
  assert.match(loss.message, /enough/);
});

test("readable never reads ahead, and cancelling it loses nothing", async () => {
  using clock = new SteadyClock();
  await using t = await pair({ clock });
  for (const n of range(3)) t.client.send(n);
  const reader = t.peer.readable.getReader();
  assert.equal((await reader.read()).value, 0);
  const flushed = t.client.flush();
  await catchUp(t);
  assert.equal(await hasSettled(flushed), false);
  assert.equal(t.peer.receivedCount, 1);
  await reader.cancel();
  assert.deepEqual(await take(t.peer, 2), [1, 2]);
});

test("streams pipe through a session, and closing writable is end", async () => {
  await using t = await pair({ server: { onSession: (s) => s.readable.pipeTo(s.writable) } });
  const [echoed] = await Promise.all([
    Array.fromAsync(t.client.readable),
    ReadableStream.from(range(100)).pipeTo(t.client.writable),
  ]);
  assert.deepEqual(echoed, range(100));
  assert.equal(await t.client.closed, undefined);
});

test("a source that fails does not look to the peer like one that finished", async () => {
  await using t = await pair();
  const source = new ReadableStream({ pull: (controller) => controller.error(new Error("disk")) });
  await assert.rejects(source.pipeTo(t.client.writable), /disk/);
  await assert.rejects(Array.fromAsync(t.peer), { reason: "aborted" });
});

test("after end a side goes on receiving, and two ends close the session", async () => {
  await using t = await pair();
  await t.client.end();
  await assert.rejects(t.client.send(1), { name: "SessionClosedError" });
  assert.deepEqual(await Array.fromAsync(t.peer), []);
  t.peer.send("late");
  t.peer.end();
  assert.deepEqual(await Array.fromAsync(t.client), ["late"]);
  assert.deepEqual(await Promise.all([t.client.closed, t.peer.closed]), [undefined, undefined]);
  assert.equal(t.server.sessions.size, 0);
});

for (const [closer, other] of [["client", "peer"], ["peer", "client"]]) {
  test(`close by the ${closer} delivers its own messages and hands back exactly the unread`, async () => {
    await using t = await pair();
    for (const n of range(5)) t[other].send(n);
    await take(t[closer], 2);
    t[closer].send("last");
    const closing = t[closer].close();
    await assert.rejects(t[closer].send("late"), { name: "SessionClosedError" });
    assert.deepEqual(await Array.fromAsync(t[other]), ["last"]);
    await closing;
    assert.equal(await t[closer].closed, undefined);
    const loss = await t[other].closed;
    assert.equal(loss.reason, "closed-by-peer");
    assert.deepEqual(await handedBack(loss), [2, 3, 4]);
  });

  test(`abort by the ${closer} ends both sides, and hands back in the order sent`, async () => {
    await using t = await pair();
    const sent = ["", "a", "a", "", "b"].map((channel, value) => ({ channel, value }));
    for (const { channel, value } of sent) t[closer].channel(channel).send(value);
    const cause = new Error("enough");
    t[closer].abort(cause);
    assert.equal(t[closer].state, "closed");
    const loss = await t[closer].closed;
    assert.deepEqual([loss.name, loss.reason, loss.cause], ["SessionLostError", "aborted", cause]);
    assert.deepEqual(await Array.fromAsync(loss.unacknowledged), sent);
    assert.equal((await t[other].closed).reason, "aborted");
  });

  test(`after an orderly close by the ${closer}, a send is a SessionClosedError`, async () => {
    await using t = await pair();
    await Promise.all([t[closer].close(), t[closer].close()]);
    assert.equal(await t[other].closed, undefined);
    await assert.rejects(t[other].send(1), { name: "SessionClosedError" });
    await t[other].close();
  });
}

test("both sides may close at once, and each gets back what the other did not read", async () => {
  await using t = await pair();
  t.client.send("up");
  t.peer.send("down");
  const losses = await Promise.all([rejection(t.client.close()), rejection(t.peer.close())]);
  assert.deepEqual(losses.map((loss) => loss.reason), ["closed-by-peer", "closed-by-peer"]);
  assert.deepEqual(await Promise.all(losses.map(handedBack)), [["up"], ["down"]]);
});

test("a close that starts offline finishes once the link is back", async () => {
  await using t = await pair();
  await goOffline(t);
  t.client.send("last");
  const closing = t.client.close();
  t.proxy.restore();
  assert.deepEqual(await Array.fromAsync(t.peer), ["last"]);
  await closing;
});

test("a lost session rejects waiting and later sends without an unhandled rejection", async () => {
  await using t = await pair({ both: { windowBytes: KiB } });
  const waiting = range(3).map(() => t.client.send(new Uint8Array(KiB)));
  t.peer.abort();
  const loss = await t.client.closed;
  t.client.send("nobody awaits this");
  // A rejection that is still unhandled at the end of its turn fails the test.
  await endOfTurn();
  assert.equal(await rejection(waiting[2]), loss);
  assert.equal(await rejection(t.client.flush()), loss);
  assert.equal(await rejection(t.client.send(1)), loss);
  assert.equal(loss.unacknowledged.length, 3);
});

test("state, statechange and stats follow the link", async () => {
  await using t = await pair({ server: { onSession: echo }, client: { startOffline: true } });
  const states = [t.client.state];
  t.client.addEventListener("statechange", () => states.push(t.client.state));
  await reaches(t.client, "connected");
  await until(() => t.client.stats.roundTripMs > 0);
  t.proxy.silence();
  const swallowed = t.proxy.sees("client", "swallowed");
  await t.client.send("swallowed");
  const flushed = t.client.flush();
  await swallowed;
  assert.equal(await hasSettled(flushed), false);
  assert.ok(t.client.stats.bufferedBytes > 0);
  t.proxy.cut();
  assert.deepEqual(await take(t.client, 1), ["swallowed"]);
  assert.deepEqual([t.client.stats.reconnects, t.client.stats.retransmitted], [1, 1]);
  const [peer] = t.server.sessions;
  assert.deepEqual([peer.id, t.accepted.size], [t.client.id, 1]);
  assert.equal(peer.server, t.server);
  await t.client.close();
  assert.deepEqual(states, ["connecting", "connected", "reconnecting", "connected", "closed"]);
});

test("a throwing onSession aborts that session alone, and goes to onError", async () => {
  const boom = new Error("private detail");
  const onSession = async (session) => {
    for await (const message of session) {
      if (message === null) throw boom;
      await session.send(message);
    }
  };
  await using t = await pair({ server: { onSession } });
  const { client: bystander } = await t.join();
  t.client.send(null);
  const loss = await t.client.closed;
  assert.equal(loss.reason, "aborted");
  assert.doesNotMatch(loss.message, /private/);
  assert.deepEqual(t.errors, [boom]);
  bystander.send("fine");
  assert.deepEqual(await take(bystander, 1), ["fine"]);
});

test("a throwing statechange listener ends its session and not the process", async () => {
  await using t = await pair();
  t.client.addEventListener("statechange", () => assert.fail("boom"), { once: true });
  t.proxy.cut();
  assert.equal((await t.client.closed).reason, "aborted");
  assert.deepEqual(t.errors.map((error) => error.message), ["boom"]);
});
