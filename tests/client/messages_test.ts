/** Messages on a client that outlives its sessions. */
import assert from "node:assert/strict";
import { createClient, RefusedError } from "../../mod.ts";
import { KiB, range, reaches, rejection, take, test, until } from "../support/pair.ts";
import { site } from "../support/site.ts";

/** A site whose servers keep all that they read in `got`, as `"channel:value"` on a named one. */
function recordingSite() {
  const t = site();
  const got = [];
  const read = async (stream, prefix) => {
    for await (const value of stream) got.push(prefix ? `${prefix}:${value}` : value);
  };
  return Object.assign(t, {
    got,
    record: (options) =>
      t.serve({
        onSession: (session) =>
          Promise.allSettled([read(session), read(session.channel("side"), "side")]),
        onLost() {},
        ...options,
      }),
    async goOffline(client) {
      t.proxy.refuse();
      t.proxy.cut();
      await reaches(client, "reconnecting");
    },
  });
}

for (const stored of [false, true]) {
  const check = (name, body) =>
    test(`${name} (${stored ? "on SQLite" : "in memory"})`, async () => {
      await using t = recordingSite();
      const open = (options) =>
        createClient(t.proxy.url, {
          store: stored ? t.store("client") : undefined,
          onError: (error) => t.errors.push(error),
          ...options,
        });
      await body(t, open);
      assert.deepEqual(t.errors, []);
    });

  check("what a lost session handed back goes first on the next, hooked once", async (t, open) => {
    await t.record();
    const losses = [];
    await using client = open({
      beforeSend: (value) => `${value}!`,
      onLost: ({ reason, unacknowledged }) => losses.push([reason, unacknowledged.length]),
      onSession: () => client.stats.reconnects > 0 && client.send("c"),
    });
    await client.send("first");
    await client.flush();
    await t.goOffline(client);
    await Promise.all([client.send("a"), client.send("x", { channel: "side" }), client.send("b")]);
    const flushed = client.flush();
    await t.record();
    await flushed;
    await client.flush();
    assert.deepEqual(t.got.filter((value) => value !== "side:x!"), ["first!", "a!", "b!", "c!"]);
    assert.equal(t.got.length, 5);
    assert.deepEqual(losses, [["unknown-session", 0]]);
  });

  check("a sender that waits for room keeps its order through many losses", async (t, open) => {
    const seen = [];
    await t.serve({
      windowBytes: 4 * KiB,
      async onSession(session) {
        for await (const { n } of session) {
          if (seen.push(n) % 150 === 0) return n % 2 ? session.abort() : session.close();
        }
      },
    });
    await using client = open({ windowBytes: 4 * KiB, maxSpoolBytes: 0, heartbeatMs: 1000 });
    for (const n of range(600)) await client.send({ n, padding: "x".repeat(100) });
    await client.flush();
    assert.deepEqual(seen, range(600));
  });

  check("messages and calls carry on through a shutdown that declines a call", async (t, open) => {
    const [started, proceed] = [Promise.withResolvers(), Promise.withResolvers()];
    const methods = { slow: () => (started.resolve(), proceed.promise), quick: () => "moved" };
    const old = await t.record({ methods });
    await using client = open();
    await client.send(0);
    const slow = client.call("slow");
    await started.promise;
    const shutdown = old.shutdown();
    await t.record({ methods });
    const quick = client.call("quick");
    const sends = [client.send(1)];
    await until(() => t.got.length === 2);
    client.addEventListener("statechange", () => {
      if (client.state !== "closed") sends.push(client.send(sends.length + 1));
    });
    proceed.resolve("done");
    assert.deepEqual(await Promise.all([slow, quick]), ["done", "moved"]);
    await shutdown;
    await client.flush();
    assert.deepEqual(t.got, range(sends.length + 1));
  });

  check(
    "one loop reads a channel of each session, until its signal or a close",
    async (t, open) => {
      let sessions = 0;
      await t.serve({
        async onSession(session) {
          const news = session.channel("news");
          await Promise.all([news.send(`${++sessions}a`), news.send(`${sessions}b`)]);
          await news.flush();
          if (sessions < 3) session.abort();
        },
      });
      const client = open();
      const all = await take(client.messages({ channel: "news" }), 6);
      assert.deepEqual(all, ["1a", "1b", "2a", "2b", "3a", "3b"]);
      const controller = new AbortController();
      const stopped = Array.fromAsync(client.messages({ signal: controller.signal }));
      controller.abort();
      const left = client.messages();
      const waiting = left.next();
      await left.return();
      assert.deepEqual([await stopped, (await waiting).done], [[], true]);
      const last = Array.fromAsync(client.messages());
      await client.close();
      assert.deepEqual(await last, []);
    },
  );

  check("after a refusal nothing is sent again, and onLost gets it", async (t, open) => {
    let isBanned = false;
    await t.record({ authenticate: () => isBanned ? Promise.reject(new RefusedError("no")) : 1 });
    const lost = Promise.withResolvers();
    await using client = open({
      async onLost(error) {
        const messages = await Array.fromAsync(error.unacknowledged);
        await error.discard();
        lost.resolve(messages);
      },
    });
    const loop = rejection(client.messages().next());
    await reaches(client, "connected");
    await t.goOffline(client);
    await client.send("secret");
    isBanned = true;
    t.proxy.restore();
    assert.deepEqual(await lost.promise, [{ channel: "", value: "secret" }]);
    assert.equal((await loop).reason, "refused");
    assert.equal(client.state, "closed");
    await assert.rejects(client.flush(), { reason: "refused" });
    isBanned = false;
    await client.send("again");
    await client.flush();
    assert.deepEqual(t.got, ["again"]);
  });

  check("state and stats span its sessions", async (t, open) => {
    await t.record();
    const client = open();
    const states = [client.state];
    client.addEventListener("statechange", () => states.push(client.state));
    await client.send("a");
    await client.flush();
    await t.goOffline(client);
    await t.record();
    await reaches(client, "connected");
    await client.send("b");
    await client.close();
    assert.deepEqual(states, ["connecting", "connected", "reconnecting", "connected", "closed"]);
    const { reconnects, sentMessages, bufferedBytes } = client.stats;
    assert.deepEqual([reconnects, sentMessages, bufferedBytes], [1, 2, 0]);
    await assert.rejects(client.send("c"), { name: "SessionClosedError" });
  });

  check("a close at once still delivers a message and runs a call", async (t, open) => {
    await t.record({ methods: { one: () => 1 } });
    const { send, call, close } = open();
    const [, answer] = await Promise.all([send("last words"), call("one"), close()]);
    assert.deepEqual([t.got, answer], [["last words"], 1]);
  });

  check("a close with no server hands the messages back", async (t, open) => {
    t.proxy.refuse();
    const client = open();
    await client.send("a");
    const error = await rejection(client.close());
    assert.deepEqual(await Array.fromAsync(error.unacknowledged), [{ channel: "", value: "a" }]);
    assert.deepEqual(t.errors.splice(0), [error]);
  });

  check("its signal ends its loops and its sends", async (t, open) => {
    await t.record();
    const controller = new AbortController();
    await using client = open({ signal: controller.signal });
    const loop = rejection(client.messages().next());
    await reaches(client, "connected");
    controller.abort(new Error("enough"));
    assert.match((await loop).message, /enough/);
    await assert.rejects(client.send("a"), /enough/);
    assert.equal(client.state, "closed");
  });

  check("a bad value or channel fails only its own send", async (t, open) => {
    await t.record();
    await using client = open({ maxMessageBytes: 100 });
    for (const _whileOpeningAndAfter of range(2)) {
      await Promise.all([
        assert.rejects(client.send(() => {}), { name: "EncodeError" }),
        assert.rejects(client.send("x".repeat(200)), { name: "MessageTooLargeError" }),
        assert.rejects(client.send(1, "side"), /send takes an object of options/),
        assert.rejects(client.send(1, { channel: 5 }), /name must be a string/),
        client.send("good"),
      ]);
    }
    await client.flush();
    assert.deepEqual(t.got, ["good", "good"]);
  });

  check("a send from onLost goes behind the resend, and a close delivers both", async (t, open) => {
    const peers = [];
    await t.serve({ onSession: (session) => void peers.push(session), onLost() {} });
    const closed = Promise.withResolvers();
    const client = open({
      onLost: () => closed.resolve(Promise.all([client.send("b"), client.close()])),
    });
    await client.send("a");
    await until(() => peers.length === 1);
    await peers[0].send("never read");
    await t.record();
    peers[0].abort();
    await closed.promise;
    assert.deepEqual(t.got, ["a", "b"]);
  });

  check("a throw in its own afterReceive is reported, and the loop goes on", async (t, open) => {
    await t.serve({ onSession: (session) => session.sendAll([1, 2]), onRejected() {} });
    await using client = open({ afterReceive: (n) => n === 1 ? assert.fail("unreadable") : n });
    assert.deepEqual(await take(client.messages(), 1), [2]);
    assert.equal(t.errors.splice(0)[0].cause.message, "unreadable");
  });
}

test("a client that sends only through its sessions resends nothing", async () => {
  await using t = recordingSite();
  await t.record();
  const sessions = [];
  const lost = Promise.withResolvers();
  await using client = createClient(t.proxy.url, {
    onSession: (session) => sessions.push(session),
    onLost: (error) => lost.resolve(error.unacknowledged.length),
  });
  await reaches(client, "connected");
  await t.goOffline(client);
  await sessions[0].send("a");
  await t.record();
  assert.equal(await lost.promise, 1);
  await until(() => sessions.length === 2);
  await sessions[1].send("b");
  await sessions[1].flush();
  assert.deepEqual(t.got, ["b"]);
  await assert.rejects(client.suspend(), /has no store/);
});
