/**
 * The programs whose traffic is in `fixtures/v1/wire/`. Each side asserts what it must see, both
 * while it is recorded and when its peer is a recording. Changing one invalidates its recording.
 */
import assert from "node:assert/strict";
import { RemoteError } from "../../mod.ts";
import { inspect, isDeepStrictEqual } from "node:util";
import { pattern, range, rejection, take } from "../support/pair.ts";

export const VALUES = [
  ...[null, undefined, true, 0, -1, 1.5, 2 ** 40, NaN, -Infinity, 5n, -(2n ** 70n), "", "naïve 🌊"],
  ...[[1, [2]], { a: { b: null } }, new Date(1_700_000_000_123), new Map([[1, "one"]])],
  ...[new Set(["x"]), Uint8Array.of(1, 2), Int16Array.of(-3), Float64Array.of(0.1)],
];

/** For large values, whose difference `assert.deepEqual` would take minutes to print. */
export function assertSame(actual, expected) {
  assert.ok(isDeepStrictEqual(actual, expected), `got ${inspect(actual, { maxArrayLength: 5 })}`);
}

/** Sends `values`, ends, and resolves to all that the peer sent. */
async function trade(stream, values) {
  for (const value of values) stream.send(value);
  return (await Promise.all([Array.fromAsync(stream), stream.end()]))[0];
}

export async function mirror(stream, values) {
  assertSame(await trade(stream, values), values);
}

/** Both sides do the same, and the session then closes by itself. */
export function both(talk, rest) {
  async function run(session) {
    await talk(session);
    assert.equal(await session.closed, undefined);
  }
  return { client: run, server: run, ...rest };
}

export function resumed(values) {
  return async (session) => {
    await mirror(session, values);
    assert.equal(session.stats.reconnects, 1);
  };
}

/** `cutAt` makes the recorder cut the first link in place of the first such frame. */
export const CONVERSATIONS = {
  open: both((session) => mirror(session, VALUES), {
    clientOptions: { credentials: { token: "sesame" } },
    serverOptions: {
      authenticate: (given) => (assert.deepEqual(given, { token: "sesame" }), true),
    },
  }),

  resume: both(resumed(range(5)), { cutAt: "server END" }),

  split_message: both(resumed(["before", pattern(70_000), "after"]), { cutAt: "client MORE" }),

  channels: both(async (session) => {
    const [red, blue] = [session.channel("red"), session.channel("blü")];
    await Promise.all([mirror(red, ["r1", "r2"]), mirror(blue, ["b1"])]);
    await mirror(session, ["default"]);
  }),

  drop_oldest: both(async (session) => {
    const channel = session.channel("readings", { overflow: "drop-oldest" });
    const readings = range(30).map((n) => ({ n, padding: "x".repeat(400) }));
    const got = await trade(channel, readings);
    assert.ok(got.length > 0 && got.length < readings.length, `got ${got.length}`);
    assert.deepEqual(got, readings.slice(-got.length));
    assert.ok(channel.dropped > readings.length - got.length, `dropped ${channel.dropped}`);
    await mirror(session, []);
  }, { clientOptions: { windowBytes: 2048 }, serverOptions: { windowBytes: 2048 } }),

  calls: {
    clientOptions: { methods: { name: () => "Ada" } },
    serverOptions: {
      methods: {
        add: ([a, b], { metadata }) => a + b + metadata.bonus,
        greet: async (word, { session }) => `${word}, ${await session.call("name")}`,
        fail() {
          throw new RemoteError("out of stock", "E_STOCK");
        },
        async *count(length) {
          yield* range(length);
        },
        sum: async (numbers) => (await Array.fromAsync(numbers)).reduce((a, b) => a + b),
        async wait(_, { session, signal }) {
          await session.send("waiting");
          await new Promise((resolve) => signal.aborted ? resolve() : signal.onabort = resolve);
          await session.send("cancelled");
        },
      },
    },
    async client(session) {
      assert.equal(await session.call("add", [1, 2], { metadata: { bonus: 10 } }), 13);
      assert.equal(await session.call("greet", "Hello"), "Hello, Ada");
      const { name, message, code } = await rejection(session.call("fail"));
      assert.deepEqual([name, message, code], ["RemoteError", "out of stock", "E_STOCK"]);
      assert.deepEqual(await Array.fromAsync(session.stream("count", 4)), range(4));
      assert.equal(await session.call("sum", ReadableStream.from([1, 2, 3])), 6);

      const stop = new AbortController();
      const waiting = rejection(session.call("wait", null, { signal: stop.signal }));
      assert.deepEqual(await take(session, 1), ["waiting"]);
      stop.abort("enough");
      assert.equal(await waiting, "enough");
      assert.deepEqual(await take(session, 1), ["cancelled"]);
      await session.close();
    },
    server: async (session) => assert.equal(await session.closed, undefined),
  },

  client_closes: { client: closeEarly, server: hearOfClose },

  server_closes: { client: hearOfClose, server: closeEarly },

  abort: {
    async client(session) {
      await session.send("last words");
      const { reason, message } = await session.closed;
      assert.equal(reason, "aborted");
      assert.match(message, /out of paper/);
    },
    async server(session) {
      assert.deepEqual(await take(session, 1), ["last words"]);
      session.abort("out of paper");
      assert.equal((await session.closed).reason, "aborted");
    },
  },
};

async function closeEarly(session) {
  assert.deepEqual(await take(session, 1), ["read"]);
  session.send("goodbye");
  await session.close();
}

async function hearOfClose(session) {
  session.send("read");
  session.send("never read");
  assert.deepEqual(await Array.fromAsync(session), ["goodbye"]);
  const { reason, unacknowledged } = await session.closed;
  assert.equal(reason, "closed-by-peer");
  assert.deepEqual(await Array.fromAsync(unacknowledged), [{ channel: "", value: "never read" }]);
}
