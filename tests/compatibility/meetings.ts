/** What a client and a server of different releases do together. It uses only what both have. */
import assert from "node:assert/strict";
import { RemoteError } from "../../mod.ts";
import { aborted, handedBack, KiB, pattern, range, rejection, take } from "../support/pair.ts";
import { assertSame, VALUES } from "./conversations.ts";

const bothWays = ({ client, peer }, run) => Promise.all([run(client, peer), run(peer, client)]);
const rows = (count) => range(count).map((n) => ({ n, padding: pattern(KiB) }));

async function deliver(from, to, values) {
  async function sendAll() {
    for (const value of values) await from.send(value);
    await from.end();
  }
  assertSame((await Promise.all([Array.fromAsync(to), sendAll()]))[0], values);
}

const methods = {
  add: ([a, b], { metadata }) => a + b + metadata.bonus,
  fail() {
    throw new RemoteError("out of stock", "E_STOCK");
  },
  async *echo(items) {
    yield* items;
  },
  async wait(_, { session, signal }) {
    await session.send("waiting");
    await aborted(signal);
    await session.send("cancelled");
  },
};

export const MEETINGS = {
  // More than a link may carry with no receipt, and more than a window.
  "messages and channels through cut links": {
    options: { windowBytes: 512 * KiB },
    cutAfterBytes: [600 * KiB, 900 * KiB],
    async run(t) {
      await bothWays(t, (from, to) =>
        Promise.all([
          deliver(from, to, [...VALUES, pattern(700 * KiB), ...range(1000)]),
          deliver(from.channel("blü"), to.channel("blü"), rows(300)),
        ]));
      assert.deepEqual([await t.client.closed, await t.peer.closed], [undefined, undefined]);
      assert.ok(t.proxy.cuts >= 2, `${t.proxy.cuts} cuts`);
    },
  },

  "a drop-oldest channel": {
    options: { windowBytes: 4 * KiB },
    run: (t) =>
      bothWays(t, async (from, to) => {
        const channel = from.channel("readings", { overflow: "drop-oldest" });
        for (const row of rows(50)) channel.send(row);
        const [got] = await Promise.all([Array.fromAsync(to.channel("readings")), channel.end()]);
        assert.ok(got.length < 50, "nothing was dropped");
        assert.deepEqual(got.at(-1), rows(50).at(-1));
      }),
  },

  "calls and streams through cut links": {
    options: { methods },
    cutAfterBytes: [100 * KiB, 200 * KiB],
    async run(t) {
      await bothWays(t, async (caller) => {
        const echoed = Array.fromAsync(caller.stream("echo", ReadableStream.from(rows(100))));
        assert.equal(await caller.call("add", [1, 2], { metadata: { bonus: 10 } }), 13);
        await assert.rejects(caller.call("fail"), { message: "out of stock", code: "E_STOCK" });
        await assert.rejects(caller.call("missing"), { code: "unknown-method" });
        const stop = new AbortController();
        const waiting = rejection(caller.call("wait", null, { signal: stop.signal }));
        assert.deepEqual(await take(caller, 1), ["waiting"]);
        stop.abort("enough");
        assert.deepEqual([await waiting, await take(caller, 1)], ["enough", ["cancelled"]]);
        assertSame(await echoed, rows(100));
      });
      assert.ok(t.proxy.cuts >= 2, `${t.proxy.cuts} cuts`);
    },
  },

  "a group through a cut": {
    async run({ client, peer, server, proxy, join }) {
      const [other, room] = [await join(), server.group("room")];
      await Promise.all([room.add(peer), room.add(other.peer)]);
      await room.send("before");
      proxy.cut();
      await room.send("not for the first", { except: peer });
      await room.send("news", { channel: "news" });
      await room.send("after");
      assert.deepEqual(await take(client, 2), ["before", "after"]);
      assert.deepEqual(await take(other.client, 3), ["before", "not for the first", "after"]);
      assert.deepEqual(await take(client.channel("news"), 1), ["news"]);
    },
  },

  "either side closes": {
    async run(t) {
      const other = await t.join();
      for (const [closer, hearer] of [[t.client, t.peer], [other.peer, other.client]]) {
        await Promise.all([hearer.send("read"), hearer.send("never read")]);
        assert.deepEqual(await take(closer, 1), ["read"]);
        await closer.send("goodbye");
        assert.deepEqual((await Promise.all([Array.fromAsync(hearer), closer.close()]))[0], [
          "goodbye",
        ]);
        const error = await hearer.closed;
        assert.deepEqual([error.reason, await handedBack(error)], ["closed-by-peer", [
          "never read",
        ]]);
      }
    },
  },

  "either side aborts": {
    async run(t) {
      const other = await t.join();
      for (const [aborter, hearer] of [[t.client, t.peer], [other.peer, other.client]]) {
        await Promise.all([hearer.send("read"), hearer.send("never read")]);
        assert.deepEqual(await take(aborter, 1), ["read"]);
        aborter.abort("out of paper");
        const error = await hearer.closed;
        assert.deepEqual([error.reason, await handedBack(error)], ["aborted", ["never read"]]);
        assert.match(error.message, /out of paper/);
      }
    },
  },
};
