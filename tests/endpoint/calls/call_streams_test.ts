import assert from "node:assert/strict";
import { RemoteError } from "../../../mod.ts";
import { EventEmitter, on } from "node:events";
import { catchUp, hasSettled } from "../../support/barriers.ts";
import { aborted, KiB, pair, range, rejection, take, test, until } from "../../support/pair.ts";
import { SteadyClock } from "../../support/steady_clock.ts";

const methods = {
  async *count(total) {
    yield* range(total);
  },
  collect: (items) => Array.fromAsync(items),
  first: async (items) => (await take(items, 1))[0],
  async *double(items) {
    for await (const item of items) yield 2 * item;
  },
};

/** An endless source that records how far it got, and whether its `finally` ran. */
function endless(item = "item") {
  const source = {
    made: 0,
    stopped: false,
    async *items(_, context) {
      source.context = context;
      try {
        for (;; source.made++) yield item;
      } finally {
        source.stopped = true;
      }
    },
  };
  return source;
}

for (const caller of ["client", "peer"]) {
  test(`the ${caller}'s streams of each shape go on where they stopped at a cut`, async () => {
    await using t = await pair({
      both: { methods, windowBytes: KiB },
      proxy: { cutAfterBytes: [2000, 3000] },
    });
    for (const total of [0, 1, 500]) {
      const results = await Promise.all([
        Array.fromAsync(t[caller].stream("count", total)),
        t[caller].call("collect", methods.count(total)),
        Array.fromAsync(t[caller].stream("double", methods.count(total)), (n) => n / 2),
      ]);
      assert.deepEqual(results, [range(total), range(total), range(total)]);
    }
    assert.ok(t.proxy.cuts >= 5);
    await t[caller].close();
  });
}

test("a two-way stream answers each item before the next is sent", async () => {
  await using t = await pair({ server: { methods } });
  const { readable, writable } = new TransformStream();
  const writer = writable.getWriter();
  const answers = [];
  writer.write(1);
  for await (const n of t.client.stream("double", readable)) {
    if (answers.push(n) < 3) writer.write(n);
    else writer.close();
  }
  assert.deepEqual(answers, [2, 4, 8]);
});

test("a stream that is not read holds back its source, and no other call", async () => {
  const [down, up] = [endless(new Uint8Array(KiB)), endless(new Uint8Array(KiB))];
  const ignore = (_, { signal }) => aborted(signal);
  using clock = new SteadyClock();
  await using t = await pair({
    clock,
    server: { methods: { ...methods, down: down.items, ignore }, windowBytes: 64 * KiB },
  });
  await t.client.stream("down").next();
  const ignored = t.client.call("ignore", up.items());
  await until(() => down.made > 10 && up.made > 10);
  await catchUp(t);
  assert.equal(await hasSettled(ignored), false);
  assert.deepEqual(await t.client.call("collect", methods.count(2)), [0, 1]);
  for (const { made } of [down, up]) assert.ok(made < 70, `${made} items`);
});

const CANCELS = {
  break: (client) => take(client.stream("items"), 3),
  "a timeout": (client) =>
    assert.rejects(Array.fromAsync(client.stream("items", 0, { timeoutMs: 50 })), {
      name: "TimeoutError",
    }),
  async "a signal"(client) {
    const controller = new AbortController();
    const items = client.stream("items", 0, { signal: controller.signal });
    await items.next();
    controller.abort();
    await assert.rejects(items.next(), { name: "AbortError" });
  },
  async "a lost session"(client) {
    const items = client.stream("items");
    await items.next();
    client.abort();
    await assert.rejects(Array.fromAsync(items), { name: "CallLostError", outcome: "unknown" });
  },
};
for (const [how, cancel] of Object.entries(CANCELS)) {
  test(`${how} reaches a streaming method's signal and its finally`, async () => {
    using clock = new SteadyClock();
    const source = endless();
    await using t = await pair({
      clock,
      server: { methods: { items: source.items }, windowBytes: KiB },
    });
    await cancel(t.client);
    await until(() => source.stopped);
    assert.ok(source.context.signal.aborted);
    await t.client.close();
  });
}

test("cancelling ends a source that is waiting for its next item, in either direction", async () => {
  const emitter = new EventEmitter();
  const events = () => {
    const iterator = on(emitter, "event");
    emitter.emit("event", "only");
    return iterator;
  };
  await using t = await pair({ server: { methods: { ...methods, events } } });
  assert.deepEqual(await take(t.client.stream("events"), 1), [["only"]]);
  await until(() => emitter.listenerCount("event") === 0);
  assert.deepEqual(await t.client.call("first", events()), ["only"]);
  await until(() => emitter.listenerCount("event") === 0);
  await t.peer.close();
});

test("cancelling reaches a ReadableStream that has nothing more to give", async () => {
  const { promise: cancelled, resolve: cancel } = Promise.withResolvers();
  const feed = () => new ReadableStream({ start: (controller) => controller.enqueue(1), cancel });
  await using t = await pair({ server: { methods: { feed } } });
  await take(t.client.stream("feed"), 1);
  await Promise.all([cancelled, t.peer.close()]);
});

test("a call that did not start leaves its input to be used again", async () => {
  await using t = await pair({ server: { methods } });
  const input = methods.count(2);
  t.client.abort();
  await assert.rejects(t.client.call("collect", input), { outcome: "not-started" });
  assert.deepEqual(await (await t.join()).client.call("collect", input), [0, 1]);
});

test("a method that returns early, or never starts, stops its caller's source", async () => {
  await using t = await pair({ server: { methods } });
  const source = endless();
  assert.equal(await t.client.call("first", source.items()), "item");
  await until(() => source.stopped);
  let cancelled = false;
  const unread = new ReadableStream({ cancel: () => cancelled = true });
  await assert.rejects(t.client.call("missing", unread), { name: "RemoteError" });
  await until(() => cancelled);
  await t.client.close();
});

test("a stream that fails gives its items first, and then the RemoteError", async () => {
  const failing = {
    async *throws() {
      yield* [1, 2];
      throw new RemoteError("dry", "EDRY");
    },
    async *unsendable() {
      yield* [1, 2, Symbol()];
    },
  };
  await using t = await pair({ server: { methods: failing } });
  for (
    const [name, error] of [["throws", { code: "EDRY" }], ["unsendable", {
      code: "bad-result",
      message: /symbol/,
    }]]
  ) {
    const items = [];
    const reading = Array.fromAsync(t.client.stream(name), (item) => items.push(item));
    await assert.rejects(reading, { name: "RemoteError", ...error });
    assert.deepEqual(items, [1, 2]);
  }
});

test("an input that fails rejects the call, and does not look finished to the method", async () => {
  const seen = Promise.withResolvers();
  const collect = (items) =>
    Array.fromAsync(items).then(() => seen.resolve("finished"), seen.reject);
  await using t = await pair({ server: { methods: { collect } } });
  const boom = new Error("boom");
  const input = async function* () {
    yield 1;
    throw boom;
  };
  const [mine] = await Promise.all([
    rejection(t.client.call("collect", input())),
    rejection(seen.promise),
  ]);
  assert.equal(mine, boom);
});

test("finished and cancelled streams free their places and their bytes", async () => {
  await using t = await pair({ server: { methods, windowBytes: 1 } });
  // More than a session may have open at once.
  await Promise.all(
    range(100).map(async () => {
      for (const n of range(42)) {
        await take(t.client.stream("double", methods.count(n % 2 ? 9 : 1)), 2);
      }
    }),
  );
  await until(() => t.client.stats.bufferedBytes + t.peer.stats.bufferedBytes === 0);
  assert.equal(t.client.state, "connected");
});
