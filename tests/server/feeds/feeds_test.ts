import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { EncodeError, FeedError, RemoteError, serve, SessionClosedError } from "../../../mod.ts";
import { TimeSlice } from "../../../endpoint/calls/time_slice.ts";
import { hasSettled } from "../../support/barriers.ts";
import { clusterTest, sharedTest, STORED, storesTest } from "../../support/cluster.ts";
import { aborted, KiB, MiB, range, rejection, take, test, until } from "../../support/pair.ts";
import { site } from "../../support/site.ts";
import { libraryOn, SteadyClock } from "../../support/steady_clock.ts";

const appendAll = (feed, values) => Promise.all(values.map((value) => feed.append(value)));
const valuesOf = async (items) => (await Array.fromAsync(items)).map(({ value }) => value);
const codeOf = async (promise) => (await rejection(promise)).code;

storesTest(
  "a reader goes from the past into the present, and ends with the feed",
  async ({ start }) => {
    const feed = (await start()).feed("f");
    const early = Array.fromAsync(feed.read());
    const cursors = await appendAll(feed, range(3_000));
    const late = Array.fromAsync(feed.read());
    for (const value of range(20)) cursors.push(await feed.append(3_000 + value));
    await feed.end();
    const expected = cursors.map((cursor, value) => ({ cursor, value }));
    assert.deepEqual([await early, await late], [expected, expected]);
    assert.deepEqual(await valuesOf(feed.read({ after: cursors[3_017] })), [3_018, 3_019]);
    assert.deepEqual(await valuesOf(feed.read({ after: cursors.at(-1) })), []);
    assert.deepEqual(await valuesOf(feed.read({ last: 1, after: null })), [3_019]);
    assert.equal(await codeOf(feed.append("more")), "feed-ended");
  },
);

storesTest("each reader gets a value of its own, as it was when appended", async ({ start }) => {
  const feed = (await start()).feed("f");
  const readers = [feed.read(), feed.read()];
  const steps = readers.map((reader) => reader.next());
  const value = { bytes: new Uint8Array([1, 2]), at: new Date(5), none: undefined };
  const appended = feed.append(value);
  value.bytes.fill(9);
  await appended;
  const [first, second] = (await Promise.all(steps)).map((step) => step.value.value);
  first.bytes.fill(7);
  assert.deepEqual(second, { bytes: new Uint8Array([1, 2]), at: new Date(5), none: undefined });
  await Promise.all(readers.map((reader) => reader.return()));
});

storesTest("what is gone is a gap, and never silence", async ({ start }) => {
  const server = await start();
  const feed = server.feed("f", { maxMessages: 3 });
  const cursors = await appendAll(feed, range(6));
  const firstOf = (options) => take(feed.read(options), 1);
  assert.equal(await codeOf(firstOf()), "feed-gap");
  assert.equal(await codeOf(firstOf({ after: cursors[1] })), "feed-gap");
  assert.equal((await firstOf({ after: cursors[2] }))[0].value, 3);
  assert.equal((await firstOf({ last: Infinity }))[0].value, 3);

  const waiting = feed.read({ last: 1 });
  await waiting.next();
  const cut = codeOf(waiting.next());
  await feed.delete();
  assert.equal(await cut, "feed-gap");
  assert.equal(await codeOf(feed.append("back")), "feed-ended");
  await appendAll(server.feed("f"), range(9));
  assert.equal(await codeOf(firstOf({ after: cursors[4] })), "feed-gap");
});

storesTest(
  "a feed expires under its signal, and a reader that has it all waits on",
  async ({ start }) => {
    const feed = (await start()).feed("f", { ttlMs: 1_000 });
    const after = await feed.append(1);
    const items = take(feed.read(), 2);
    await aborted(feed.signal);
    assert.deepEqual(await feed.inspect(), { state: "missing", cursor: null, lastAppendAt: null });
    await feed.append(2);
    assert.deepEqual((await items).map(({ value }) => value), [1, 2]);
    assert.equal(await codeOf(valuesOf(feed.read({ after }))), "feed-gap");
  },
);

storesTest("of two writers after one cursor, one wins", async ({ start }) => {
  const server = await start();
  const race = (after) =>
    Promise.allSettled(["a", "b"].map((value) => server.feed("f").append(value, { after })));
  const [won, lost] = await race(null);
  assert.equal(lost.reason.code, "feed-conflict");
  assert.deepEqual((await race(won.value)).map(({ status }) => status), ["fulfilled", "rejected"]);
  await server.feed("f").end();
  assert.deepEqual(await valuesOf(server.feed("f").read()), ["a", "a"]);
});

storesTest(
  "an ending's error comes after the rest, and the first ending stands",
  async ({ start }) => {
    const feed = (await start()).feed("f");
    const before = Date.now();
    const cursor = await feed.append("token");
    await feed.end(new RemoteError("the model failed", "model", { data: [1] }));
    await feed.end();
    const reader = feed.read();
    assert.equal((await reader.next()).value.value, "token");
    const { message, code, data } = await rejection(reader.next());
    assert.deepEqual([message, code, data], ["the model failed", "model", [1]]);
    const { lastAppendAt, ...report } = await feed.inspect();
    assert.deepEqual(report, { state: "ended", cursor });
    assert.ok(lastAppendAt >= before - 1 && lastAppendAt <= Date.now() + 1);
  },
);

storesTest(
  "a signal aborts at an end or a deletion, even before the first message",
  async ({ start }) => {
    const server = await start();
    const [unmade, deleted] = [server.feed("unmade"), server.feed("deleted")];
    await deleted.append(1);
    assert.deepEqual([unmade.signal.aborted, deleted.signal.aborted], [false, false]);
    await server.feed("unmade").end();
    await server.feed("deleted").delete();
    assert.deepEqual([unmade.signal.reason.code, deleted.signal.reason.code], [
      "feed-ended",
      "feed-ended",
    ]);
    assert.equal(await codeOf(unmade.append(1)), "feed-ended");
    assert.equal(await codeOf(deleted.append(1)), "feed-ended");
    const again = server.feed("deleted");
    const { signal } = again;
    await again.append(1);
    await again.inspect();
    assert.equal(signal.aborted, false);
  },
);

sharedTest("servers share feeds, their signals and their conflicts", async ({ start }) => {
  const [a, b] = [(await start()).feed("f"), (await start()).feed("f")];
  const read = valuesOf(b.read());
  const { signal } = a;
  const after = await a.append(1);
  await b.append(2, { after });
  assert.equal(await codeOf(a.append(3, { after })), "feed-conflict");
  await b.end();
  await aborted(signal);
  assert.deepEqual(await read, [1, 2]);
});

clusterTest(
  "readers and writers outlast a restart of Valkey, and hear of lost data",
  async ({ start, valkey }) => {
    const feed = (await start()).feed("f");
    const reader = feed.read();
    await feed.append(1);
    await reader.next();
    await valkey.stop();
    const [appended, step] = [feed.append(2), reader.next()];
    await valkey.start();
    assert.deepEqual((await step).value, { cursor: await appended, value: 2 });
    await valkey.wipe();
    await appendAll(feed, range(5));
    assert.equal(await codeOf(reader.next()), "feed-gap");
  },
);

storesTest("a feed and its options outlive their server", async ({ start }) => {
  const first = await start();
  const cursors = await appendAll(first.feed("f", { maxMessages: 2 }), [1, 2]);
  const unawaited = first.feed("f").append(3);
  const waiting = rejection(first.feed("other").read().next());
  await first.shutdown();
  await unawaited;
  assert.ok(await waiting instanceof SessionClosedError);
  assert.ok(await rejection(first.feed("f").append(4)) instanceof SessionClosedError);
  const feed = (await start()).feed("f");
  await feed.append(4);
  await feed.end();
  assert.deepEqual(await valuesOf(feed.read({ after: cursors[1] })), [3, 4]);
  assert.equal(await codeOf(valuesOf(feed.read({ after: cursors[0] }))), "feed-gap");
}, STORED);

storesTest("names that are alike are different feeds", async ({ start }) => {
  const server = await start();
  const names = ["", "a", "A", "a\0", "a\0b", "a}", "a}:log", "{a}", "a%", "é", "😀".repeat(128)];
  await Promise.all(names.map(async (name) => {
    await server.feed(name).append(name);
    await server.feed(name).end();
  }));
  for (const name of names) assert.deepEqual(await valuesOf(server.feed(name).read()), [name]);
});

test("a reader gives up when the feed is idle, or at its signal", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const feed = (await at.serve()).feed("f");
  await appendAll(feed, [1, 2]);
  const reader = feed.read({ idleTimeoutMs: 10_000 });
  await reader.next();
  // The time that the loop itself takes does not count.
  clock.advance(20_000);
  await reader.next();
  const idle = codeOf(reader.next());
  assert.equal(await hasSettled(idle), false);
  clock.advance(10_000);
  assert.equal(await idle, "feed-idle");

  const controller = new AbortController();
  const stopped = rejection(valuesOf(feed.read({ signal: controller.signal })));
  controller.abort("enough");
  assert.equal(await stopped, "enough");
});

test("bad names, options, cursors and values each get an error that names the cause", async () => {
  await using server = await serve([], { maxMessageBytes: KiB });
  const feed = server.feed("f");
  assert.throws(() => server.feed(7), /a feed's name must be a string/);
  assert.throws(() => server.feed("x".repeat(257)), /257 characters long; the limit is 256/);
  assert.throws(() => server.feed("f", { maxMessages: 0 }), /maxMessages is 0/);
  assert.throws(() => server.feed("f", { ttlMs: "1" }), /ttlMs is "1"/);
  assert.throws(() => feed.read("a.1"), /read takes an object of options/);
  assert.throws(() => server.listSessions("ada"), /listSessions takes an object of options/);
  await assert.rejects(feed.read({ last: 0 }).next(), /last is 0/);
  await assert.rejects(feed.append(new Uint8Array(KiB - 10)), /maxMessageBytes/);
  await assert.rejects(feed.append(() => {}), EncodeError);
  const nested = (depth) => range(depth).reduce((inner) => [inner], 1);
  await assert.rejects(feed.append(nested(128)), EncodeError);
  await feed.append(nested(127));
  assert.deepEqual((await take(feed.read(), 1))[0].value, nested(127));
  await fc.assert(
    fc.asyncProperty(
      fc.oneof(fc.anything(), fc.stringMatching(/^\w{0,40}\.\d{0,20}$/)),
      async (after) => {
        fc.pre(after !== undefined && after !== null);
        const error = await rejection(feed.read({ after }).next());
        assert.ok(error instanceof FeedError && /bad-cursor|feed-gap/.test(error.code), error);
        assert.match(await codeOf(feed.append(1, { after })), /bad-cursor|feed-conflict/);
      },
    ),
    { seed: 1 },
  );
});

test("feeds in memory have a limit, and a failure that nobody awaits goes to onError", async () => {
  await using at = site();
  const server = await at.serve({ maxBufferedBytes: 4 * MiB });
  const fill = async () => {
    for (let index = 0;; index++) await server.feed(`f${index}`).append(new Uint8Array(64 * KiB));
  };
  assert.match((await rejection(fill())).message, /limit of 1,048,576 bytes/);
  server.feed("unawaited").append(new Uint8Array(64 * KiB));
  await until(() => at.errors.length > 0);
  assert.deepEqual(at.errors.map(({ code }) => code), ["feed-full"]);
  await server.feed("f0").end();
  await server.feed("f1").delete();
  await server.feed("room again").append(new Uint8Array(64 * KiB));
});

test("a server reads each new message once, however many read it", async () => {
  await using at = site();
  const store = at.store("server");
  let messagesRead = 0;
  const open = async () => {
    const opened = await store.open();
    const read = opened.feeds.read.bind(opened.feeds);
    opened.feeds.read = async (...args) => {
      const page = await read(...args);
      messagesRead += page.messages.length;
      return page;
    };
    return opened;
  };
  const feed = (await at.serve({ store: { open } })).feed("f");
  const readers = range(50).map(async (index) => {
    let count = 0;
    // Some lag a little behind the others.
    for await (const _ of feed.read()) if (++count % 50 === index) await new Promise(setImmediate);
    return count;
  });
  await feed.inspect();
  for (const round of range(40)) await appendAll(feed, range(1 + round % 9));
  await feed.end();
  assert.deepEqual(new Set(await Promise.all(readers)), new Set([190]));
  assert.equal(messagesRead, 190);
});

storesTest("a deletion stops a writer that has yet to write", async ({ start }) => {
  const server = await start();
  await server.feed("made").append(1);
  for (const name of ["made", "unmade"]) {
    const writer = server.feed(name);
    const { signal } = writer;
    const read = codeOf(valuesOf(writer.read()));
    await writer.inspect();
    await server.feed(name).delete();
    assert.deepEqual([signal.aborted, await codeOf(writer.append(2)), await read], [
      true,
      "feed-ended",
      "feed-gap",
    ]);
  }
});

test("a reader begins at once, even when the process's streams are resting", async () => {
  using clock = new SteadyClock();
  await using server = await libraryOn(clock).serve([], {});
  const feed = server.feed("f");
  await feed.append(1);
  TimeSlice.of(clock).next();
  const read = codeOf(valuesOf(feed.read({ idleTimeoutMs: 1_000 })));
  await feed.delete();
  assert.equal(await read, "feed-gap");
});

test("deleted feeds do not fill the memory, and signals have a limit", async () => {
  await using server = await serve([], { maxBufferedBytes: MiB });
  for (const index of range(3_000)) {
    await server.feed(`f${index}`).append(1);
    await server.feed(`f${index}`).delete();
  }
  const signals = range(100).map((index) => server.feed(`unmade ${index}`).signal);
  assert.deepEqual([signals[0].aborted, signals[99].reason.code], [false, "feed-full"]);
});

test("an end that fails with nobody awaiting it goes to onError", async () => {
  await using at = site();
  const server = await at.serve();
  await server.shutdown();
  server.feed("f").end();
  server.feed("f").delete();
  await rejection(server.feed("f").end());
  await until(() => at.errors.length >= 2);
  assert.deepEqual(at.errors.map(({ name }) => name), ["SessionClosedError", "SessionClosedError"]);
});

clusterTest("a feed can be ended when Valkey is full", async ({ start, valkey }) => {
  const feed = (await start()).feed("f");
  await feed.append(1);
  await valkey.command("CONFIG", "SET", "maxmemory", "1");
  await assert.rejects(feed.append(2), /OOM/);
  await feed.end(AbortSignal.abort().reason);
  assert.equal(await codeOf(valuesOf(feed.read())), "feed-failed");
});
