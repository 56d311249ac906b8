import assert from "node:assert/strict";
import { connect, serve } from "../../mod.ts";
import { hasSettled, heartbeats } from "../support/barriers.ts";
import { aborted, ANY_PORT, goOffline, handedBack, pair, test, until } from "../support/pair.ts";
import { endOfTurn, SteadyClock } from "../support/steady_clock.ts";
import { dial, lastWords } from "../support/wire.ts";

test("shutdown takes nothing new, and returns as soon as running calls have finished", async () => {
  const held = [];
  const hold = () => new Promise((resolve) => held.push(resolve));
  using clock = new SteadyClock();
  await using t = await pair({ clock, server: { methods: { hold } } });
  const result = t.client.call("hold");
  await until(() => held.length === 1);
  const stopping = t.server.shutdown({ timeoutMs: 60_000 });
  await assert.rejects(t.client.call("hold"), { name: "CallLostError", outcome: "not-started" });
  await assert.rejects(t.join(), { name: "ConnectError", message: /shutting down/ });
  t.proxy.cut();
  await until(() => t.client.stats.reconnects === 1);
  await heartbeats(t, 2);
  assert.equal(await hasSettled(stopping), false);
  held[0]("finished");
  assert.equal(await result, "finished");
  await stopping;
  assert.deepEqual([await t.client.closed, t.server.sessions.size], [undefined, 0]);
  await assert.rejects(connect(t.server.url), { name: "ConnectError" });
});

test("shutdown delivers what was sent, even to a client that has to resume first", async () => {
  await using t = await pair();
  await goOffline(t);
  t.peer.send("goodbye");
  const stopping = t.server.shutdown();
  t.proxy.restore();
  assert.deepEqual(await Array.fromAsync(t.client), ["goodbye"]);
  await stopping;
  assert.equal(await t.peer.closed, undefined);
});

test("shutdown aborts what is left at the deadline", async () => {
  let signal;
  await using t = await pair({
    server: { methods: { hold: (_, context) => aborted(signal = context.signal) } },
  });
  const lost = assert.rejects(t.client.call("hold"), { name: "CallLostError", outcome: "unknown" });
  t.peer.send("unread");
  await until(() => signal);
  await t.server.shutdown({ timeoutMs: 20 });
  assert.ok(signal.aborted);
  assert.match(`${t.errors[0]}`, /20 ms \(timeoutMs\) ran out with calls in progress on 1 of/);
  assert.deepEqual(await handedBack(await t.peer.closed), ["unread"]);
  assert.equal((await t.client.closed).reason, "aborted");
  await lost;
});

test("a method may shut its own server down", async () => {
  const stop = (_, { session }) => (session.server.shutdown(), "stopping");
  await using t = await pair({ server: { methods: { stop } } });
  assert.equal(await t.client.call("stop"), "stopping");
  assert.equal(await t.client.closed, undefined);
});

test("shutdown hangs up on silent links, frees the port, and is safe to call twice", async () => {
  const server = await serve(ANY_PORT, { handshakeTimeoutMs: 60_000 });
  using silent = await dial(server);
  await assert.rejects(serve(server.url), (error) => error.message.includes(server.url));
  await Promise.all([server.shutdown(), server.shutdown(), lastWords(silent)]);
  await using again = await serve(server.url);
  assert.equal(again.url, server.url);
});

test("a send that a shutdown cuts short leaves the close orderly", async () => {
  const stopping = Promise.withResolvers();
  async function onSession(session) {
    await session.send("sent in time");
    await stopping.promise;
    await session.send("too late");
  }
  using clock = new SteadyClock();
  await using t = await pair({ clock, server: { onSession } });
  const shutdown = t.server.shutdown({ timeoutMs: 60_000 });
  await until(() => t.peer.stats.bufferedBytes > 300);
  stopping.resolve();
  await heartbeats(t, 2);
  assert.equal(await hasSettled(t.peer.closed), false);
  assert.deepEqual(await Array.fromAsync(t.client), ["sent in time"]);
  await shutdown;
  assert.deepEqual([await t.peer.closed, t.errors], [undefined, []]);
});

test("sends that nobody awaits cannot crash a process whose session was closed for it", async () => {
  await using t = await pair();
  await t.client.close();
  await t.server.shutdown();
  const late = [t.peer.send("late"), t.server.group("room").send("late")];
  // A rejection that is still unhandled at the end of its turn fails the test.
  await endOfTurn();
  for (const send of late) await assert.rejects(send, { name: "SessionClosedError" });
});
