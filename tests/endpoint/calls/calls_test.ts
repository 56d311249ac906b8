import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { MAX_CALLS } from "../../../limits.ts";
import { connect, RemoteError, serve } from "../../../mod.ts";
import { catchUp, hasSettled, heartbeats, roundTrip } from "../../support/barriers.ts";
import {
  aborted,
  ANY_PORT,
  goOffline,
  KiB,
  MiB,
  pair,
  pattern,
  range,
  rejection,
  take,
  test,
  until,
} from "../../support/pair.ts";
import { SteadyClock } from "../../support/steady_clock.ts";

/** Methods that record their contexts. `hold` runs until it is released or cancelled. */
function recorded() {
  const contexts = [];
  const { promise, resolve: release } = Promise.withResolvers();
  const methods = {
    echo: (input, context) => (contexts.push(context), input),
    hold(_, context) {
      contexts.push(context);
      return Promise.race([promise, aborted(context.signal)]);
    },
  };
  return { contexts, release, methods };
}

for (const [caller, callee] of [["client", "peer"], ["peer", "client"]]) {
  test(`the ${caller} calls a method, which gets its input and context`, async () => {
    const { contexts, methods } = recorded();
    await using t = await pair({ both: { methods } });
    for (const input of [undefined, null, { a: [1n] }, pattern(300 * KiB)]) {
      assert.deepEqual(await t[caller].call("echo", input), input);
    }
    const metadata = { trace: "t", constructor: "just a key" };
    await t[caller].call("echo", 1, { metadata });
    const { session, method, input, signal } = contexts[4];
    assert.equal(session, t[callee]);
    assert.deepEqual([method, input, signal.aborted], ["echo", 1, false]);
    assert.deepEqual([contexts[0].metadata, contexts[4].metadata], [{}, metadata]);
  });

  for (const closer of [caller, callee]) {
    test(`close by the ${closer} lets the ${caller}'s running call finish`, async () => {
      const { contexts, release, methods } = recorded();
      using clock = new SteadyClock();
      await using t = await pair({ clock, both: { methods } });
      const result = t[caller].call("hold");
      await until(() => contexts.length === 1);
      const closing = t[closer].close();
      await heartbeats(t, 2);
      assert.equal(await hasSettled(Promise.race([closing, result])), false);
      release("finished");
      assert.equal(await result, "finished");
      await closing;
      assert.equal(await t[caller].closed, undefined);
      await assert.rejects(t[caller].call("echo"), { name: "SessionClosedError" });
    });
  }
}

test("a method may call its caller back", async () => {
  const down = async (n, { session }) => n === 0 ? 0 : 1 + await session.call("down", n - 1);
  await using t = await pair({ both: { methods: { down } } });
  assert.equal(await t.client.call("down", 10), 10);
});

test("a method that fails in any way gives a RemoteError, and the session goes on", async () => {
  const trap = new Proxy({}, { get: () => assert.fail("trap") });
  const methods = {
    coded: () => Promise.reject(new RemoteError("no funds", 402)),
    throws(input) {
      throw input;
    },
    trapped: () => Promise.reject(trap),
    bare: () => Promise.reject(Object.create(null)),
    long: () => assert.fail("x".repeat(MiB)),
    unsendable: () => new WeakMap(),
    large: () => new Uint8Array(2000),
    async *streams() {},
    fine: () => "fine",
  };
  await using t = await pair({ server: { methods, maxMessageBytes: 1000 } });
  const failure = async (...call) => {
    const error = await rejection(t.client.call(...call));
    assert.equal(error.name, "RemoteError", `${call[0]}: ${error}`);
    return error;
  };
  const coded = await failure("coded");
  assert.deepEqual([coded.message, coded.code], ["no funds", 402]);
  assert.doesNotMatch(coded.stack, /\bcoded\b/);
  for (const name of ["throws", "trapped", "bare", "long"]) {
    assert.equal((await failure(name)).code, "internal");
  }
  for (
    const name of [
      "missing",
      "toString",
      "__proto__",
      "constructor",
      "unsendable",
      "large",
      "streams",
    ]
  ) {
    assert.match((await failure(name)).message, new RegExp(`"${name}"`));
  }
  await assert.rejects(take(t.client.stream("fine"), 1), { name: "RemoteError" });
  await assert.rejects(t.peer.call("fine"), { name: "RemoteError" });
  assert.equal(await t.client.call("fine"), "fine");
});

test("a call that cannot be made rejects alone, and its method never runs", async () => {
  const { contexts, methods } = recorded();
  await using t = await pair({ server: { methods, maxMessageBytes: 1000 } });
  await assert.rejects(t.client.call("echo", Promise.resolve()), {
    name: "EncodeError",
    message: /input/,
  });
  await assert.rejects(t.client.call("echo", { a: Symbol() }), /input\.a: it is a symbol/);
  await assert.rejects(t.client.call("echo", pattern(2000)), { name: "MessageTooLargeError" });
  await assert.rejects(t.client.call("echo", 1, { timeoutMs: "soon" }), /timeoutMs is "soon"/);
  await assert.rejects(t.client.call("echo", 1, { metadata: [] }), /metadata/);
  await assert.rejects(t.client.call("echo", 1, { signal: {} }), /signal/);
  await assert.rejects(t.client.call(7), /must be a string/);
  assert.equal(await t.client.call("echo", 2, null), 2);
  assert.equal(contexts.length, 1);
});

test("an input is captured at the call, even if the call has to wait", async () => {
  await using t = await pair({ server: { methods: recorded().methods } });
  await goOffline(t);
  const input = { n: 1 };
  const result = t.client.call("echo", input);
  input.n = 2;
  t.proxy.restore();
  assert.deepEqual(await result, { n: 1 });
});

test("calls run concurrently up to the limit, past which callers wait", async () => {
  const { contexts, release, methods } = recorded();
  using clock = new SteadyClock();
  await using t = await pair({ clock, server: { methods } });
  const results = Promise.all(range(MAX_CALLS + 50).map(() => t.client.call("hold")));
  await until(() => contexts.length >= MAX_CALLS);
  await catchUp(t);
  assert.equal(await hasSettled(results), false);
  assert.equal(contexts.length, MAX_CALLS);
  release();
  assert.equal((await results).length, contexts.length);
});

test("large calls both ways get through a small window", async () => {
  await using t = await pair({ both: { methods: recorded().methods, windowBytes: KiB } });
  const input = pattern(100 * KiB);
  const calls = range(20).map((n) => (n % 2 ? t.client : t.peer).call("echo", input));
  for (const result of await Promise.all(calls)) assert.deepEqual(result, input);
});

test("a method runs once, whether the link drops before, during or after it", async () => {
  const { contexts, release, methods } = recorded();
  await using t = await pair({ server: { methods } });
  await roundTrip(t);
  t.proxy.silence();
  const result = t.client.call("hold");
  const before = () => t.proxy.sees("client", "hold");
  const during = () => roundTrip(t);
  async function after() {
    await roundTrip(t);
    t.proxy.silence();
    release("once");
    await t.proxy.sees("server", "once");
  }
  for (const moment of [before, during, after]) {
    await moment();
    assert.equal(await hasSettled(result), false);
    t.proxy.cut();
    await t.proxy.until(() => t.proxy.links === 1);
    await until(() => contexts.length > 0 && t.client.state === "connected");
  }
  assert.equal(await result, "once");
  assert.deepEqual(contexts.map(({ signal }) => signal.aborted), [false]);
});

test("a signal or a timeout rejects at once, and reaches the method's signal", async () => {
  const { contexts, methods } = recorded();
  await using t = await pair({ server: { methods } });
  await assert.rejects(t.client.call("hold", 0, { timeoutMs: 30 }), { name: "TimeoutError" });
  const controller = new AbortController();
  const result = rejection(t.client.call("hold", 1, { signal: controller.signal }));
  await until(() => contexts.at(-1)?.input === 1);
  await goOffline(t);
  controller.abort(new Error("never mind"));
  assert.equal(await result, controller.signal.reason);
  t.proxy.restore();
  await until(() => contexts.every(({ signal }) => signal.aborted));
  await t.client.close();
});

test("a call that is cancelled before it was transmitted never runs", async () => {
  const { contexts, methods } = recorded();
  await using t = await pair({ server: { methods } });
  async function cancelAtOnce(input) {
    const controller = new AbortController();
    const result = t.client.call("echo", input, { signal: controller.signal });
    controller.abort();
    await assert.rejects(result, { name: "AbortError" });
  }
  await assert.rejects(t.client.call("echo", 0, { signal: AbortSignal.abort() }), {
    name: "AbortError",
  });
  await cancelAtOnce("small");
  await cancelAtOnce(pattern(200 * KiB));
  await goOffline(t);
  await cancelAtOnce("offline");
  t.proxy.restore();
  await t.client.call("echo", "wanted");
  assert.deepEqual(contexts.map(({ input }) => input), ["wanted"]);
});

test("when the session is lost, each call says whether it may have run", async () => {
  const { contexts, methods } = recorded();
  await using t = await pair({ server: { methods, resumeTimeoutMs: 50 } });
  const running = rejection(t.client.call("hold"));
  await until(() => contexts.length === 1);
  await goOffline(t);
  const errors = await Promise.all([running, rejection(t.client.call("hold"))]);
  errors.push(await rejection(t.client.call("hold")));
  assert.deepEqual(errors.map(({ name, outcome, cause }) => [name, outcome, cause.reason]), [
    ["CallLostError", "unknown", "expired"],
    ["CallLostError", "not-started", "expired"],
    ["CallLostError", "not-started", "expired"],
  ]);
  await t.peer.closed;
  assert.ok(contexts[0].signal.aborted);
});

test("a server with no onSession takes calls, and says that it takes no messages", async () => {
  await using server = await serve(ANY_PORT, { methods: recorded().methods });
  await using client = await connect(server.url);
  assert.equal(await client.call("echo", 1), 1);
  client.send("anyone there?");
  await assert.rejects(client.flush(), { name: "SessionLostError", message: /onSession/ });
});

test("a result that has to wait for room is still captured when its method returns", async () => {
  const state = { count: 0 };
  const methods = { big: () => new Uint8Array(100 * KiB), bump: () => (state.count++, state) };
  await using t = await pair({ both: { windowBytes: 64 * KiB }, server: { methods } });
  const [, ...results] = await Promise.all(
    ["big", "bump", "bump", "bump"].map((name) => t.client.call(name)),
  );
  assert.deepEqual(results, [{ count: 1 }, { count: 2 }, { count: 3 }]);
});

test("calls that share a signal share one listener on it", async () => {
  await using t = await pair({ server: { methods: recorded().methods } });
  const controller = new AbortController();
  const calls = range(100).map(() => rejection(t.client.call("hold", 0, controller)));
  assert.equal(getEventListeners(controller.signal, "abort").length, 1);
  controller.abort("enough");
  assert.deepEqual(new Set(await Promise.all(calls)), new Set(["enough"]));
  assert.equal(getEventListeners(controller.signal, "abort").length, 0);
});

test("a peer cannot hold a close open with overlapping calls", async () => {
  const { methods, contexts, release } = recorded();
  await using t = await pair({ server: { methods } });
  const running = t.client.call("hold");
  await until(() => contexts.length === 1);
  const closing = t.peer.close();
  await assert.rejects(t.client.call("hold"), { outcome: "not-started" });
  release();
  await Promise.all([running, closing]);
});

test("streams that nobody reads leave room for the channels", async () => {
  let produced = 0;
  async function* endless() {
    for (;; produced++) yield new Uint8Array(MiB);
  }
  await using t = await pair({ server: { methods: { endless } } });
  for (const _ of range(80)) t.client.stream("endless").next().catch(() => {});
  await until(() => t.peer.stats.bufferedBytes > 70 * MiB && produced > 0);
  await t.peer.send("through");
  assert.deepEqual(await take(t.client, 1), ["through"]);
});

test("a stream that is never read is cancelled", async () => {
  const cancelled = [];
  const source = (name) => new ReadableStream({ cancel: () => void cancelled.push(name) });
  await using t = await pair({ server: { methods: { flow: () => source("result") } } });
  await assert.rejects(t.client.call("flow"), { code: "wrong-call-shape" });
  await rejection(t.client.call("flow", source("input"), { signal: AbortSignal.abort() }));
  await until(() => cancelled.length === 2);
});
