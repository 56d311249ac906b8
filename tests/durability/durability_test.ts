import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { inspectStore } from "../../store/sqlite.ts";
import { readRecords } from "../../store/sqlite/file.ts";
import { catchUp, hasSettled } from "../support/barriers.ts";
import {
  echo,
  handedBack,
  KiB,
  MiB,
  pattern,
  range,
  reaches,
  rejection,
  take,
  test,
  until,
} from "../support/pair.ts";
import { program } from "../support/programs.ts";
import { sendAll, site } from "../support/site.ts";
import { endOfTurn, SteadyClock } from "../support/steady_clock.ts";

async function unplug(at, session) {
  at.proxy.refuse();
  at.proxy.cut();
  await reaches(session, "reconnecting");
}

for (const stored of [["client"], ["server"], ["client", "server"]]) {
  test(`with a store on the ${stored.join(" and ")}, restarts and cuts lose nothing`, async () => {
    await using at = site();
    const storeOf = (side) => stored.includes(side) ? at.store(side) : undefined;
    const got = { client: [], server: [] };
    const run = (side, session) =>
      Promise.all([
        (async () => {
          while (session.sentCount < 1200) await session.send([session.sentCount, pattern(300)]);
          await session.end();
        })(),
        (async () => {
          for await (const [number] of session) {
            assert.equal(session.receivedCount, number + 1);
            if (number >= got[side].length) got[side].push(number);
          }
        })(),
      ]).catch((error) => assert.equal(error.reason, "suspended", error));
    const startServer = () =>
      at.serve({
        store: storeOf("server"),
        windowBytes: 16 * KiB,
        onSession: (s) => run("server", s),
      });
    const startClient = () => at.connect({ store: storeOf("client"), windowBytes: 16 * KiB });
    let server = await startServer();
    let client = await startClient();
    const { id } = client;
    const runs = [run("client", client)];
    for (let round = 1; round <= 5; round++) {
      await until(() => got.server.length + got.client.length >= round * 300);
      at.proxy.cut();
      if (stored.includes("server")) {
        await server.shutdown();
        server = await startServer();
      }
      if (stored.includes("client")) {
        await client.suspend();
        const { reason, unacknowledged } = await client.closed;
        assert.deepEqual([reason, unacknowledged.length], ["suspended", 0]);
        client = await startClient();
        runs.push(run("client", client));
      }
    }
    await Promise.all(runs);
    assert.deepEqual([client.id, await client.closed, at.errors], [id, undefined, []]);
    assert.deepEqual(got, { client: range(1200), server: range(1200) });
  });
}

test("a finished session leaves the stores, and the next one's counts carry on", async () => {
  await using at = site();
  await at.serve({ store: at.store("server"), onSession: echo });
  const ids = new Set();
  for (const before of [0, 2, 4]) {
    const client = await at.connect({ store: at.store("client") });
    assert.deepEqual([client.sentCount, client.receivedCount], [before, before]);
    ids.add(client.id);
    await sendAll(client, ["a", "b"]);
    await client.end();
    assert.deepEqual(await Array.fromAsync(client), ["a", "b"]);
    await client.close();
  }
  assert.equal(ids.size, 3);
  assert.deepEqual([...readRecords(at.file("client")).keys()], ["client/default"]);
  await until(() => readRecords(at.file("server")).size === 0);
});

test("each name in a store is a session of its own, with one user at a time", async () => {
  await using at = site();
  const open = (name) => at.connect({ store: at.store("client"), name, startOffline: true });
  const [a, b] = [await open("a"), await open("a/b")];
  await a.send(1);
  await assert.rejects(open("a"), /"a" is in use/);
  await a[Symbol.asyncDispose]();
  const again = await open("a");
  assert.deepEqual([again.id, again.sentCount, b.sentCount], [a.id, 1, 0]);
});

test("a killed client's offline spool was on disk, not in memory, and arrives whole", async () => {
  await using at = site();
  await using spooler = program("tests/fixtures/spooling_client.ts", [
    at.proxy.url,
    at.file("client"),
  ], {
    env: { DENO_V8_FLAGS: "--expose-gc", NODE_OPTIONS: "--expose-gc" },
  });
  const [, held] = await spooler.sees(/holding (\d+) bytes/);
  assert.ok(held < 48 * MiB, `${held} bytes`);
  await spooler.kill("SIGKILL");
  const server = await at.serve();
  (await at.connect({ store: at.store("client") })).end();
  let count = 0;
  for await (const chunk of await server.next()) {
    assert.ok(Buffer.alloc(256 * KiB, count++).equals(chunk));
  }
  assert.equal(count, 512);
});

test("an offline sender waits at maxSpoolBytes, and goes on when the server appears", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const limits = { windowBytes: 64 * KiB, maxSpoolBytes: MiB };
  const client = await at.connect({ store: at.store("client"), startOffline: true, ...limits });
  const sending = (async () => {
    while (client.sentCount < 200) await client.send(pattern(16 * KiB));
    await client.end();
  })();
  await until(() => client.sentCount >= 60);
  // With no link, only commits move the sender on, and each takes a turn or a short timer.
  await clock.pass(200);
  assert.equal(await hasSettled(sending), false);
  assert.ok(client.sentCount <= 65, `${client.sentCount} accepted`);
  const server = await at.serve();
  assert.equal((await Array.fromAsync(await server.next())).length, 200);
  await sending;
});

test("a stalled reader with a store slows its sender instead of filling the disk", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const server = await at.serve({ store: at.store("server"), windowBytes: 64 * KiB });
  const client = await at.connect({ store: at.store("client"), windowBytes: 64 * KiB });
  const sending = (async () => {
    while (client.sentCount < 100) await client.send(pattern(16 * KiB));
    await client.end();
  })();
  await until(() => client.sentCount >= 4);
  const peer = await server.next();
  await catchUp({ client, peer, clock });
  assert.equal(await hasSettled(sending), false);
  assert.ok(client.sentCount <= 10, `${client.sentCount} accepted`);
  assert.equal((await Array.fromAsync(peer)).length, 100);
  await sending;
});

test("a client's session that expires while it is down goes to onLost until discarded", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  await at.serve({ resumeTimeoutMs: 150 });
  let losses;
  const start = () => {
    losses = [];
    return at.connect({ store: at.store("client"), onLost: (error) => losses.push(error) });
  };
  const first = await start();
  await unplug(at, first);
  await first.send("a");
  await first.channel("side").send(pattern(300 * KiB));
  await first.suspend();
  await clock.pass(200);
  at.proxy.restore();
  for (const discard of [false, true]) {
    const client = await start();
    assert.notEqual(client.id, first.id);
    assert.deepEqual([client.sentCount, losses.map(({ reason }) => reason)], [1, ["expired"]]);
    assert.deepEqual(await Array.fromAsync(losses[0].unacknowledged), [
      { channel: "", value: "a" },
      { channel: "side", value: pattern(300 * KiB) },
    ]);
    if (discard) await losses[0].discard();
    await client.suspend();
  }
  await start();
  assert.deepEqual([losses, at.errors], [[], []]);
});

test("a server's session that expires while it is down goes to onLost until discarded", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const losses = [];
  const start = () =>
    at.serve({
      store: at.store("server"),
      resumeTimeoutMs: 150,
      onLost: (error, session) => losses.push({ error, id: session.id }),
    });
  let server = await start();
  const client = await at.connect();
  await sendAll(await server.next(), ["a", "b"]);
  await server.shutdown();
  await clock.pass(200);
  for (const round of [0, 1]) {
    server = await start();
    await until(() => losses.length > round);
    const { error, id } = losses[round];
    assert.deepEqual([id, error.reason, server.sessions.size], [client.id, "expired", 0]);
    assert.deepEqual(await handedBack(error), ["a", "b"]);
    if (round === 1) await error.discard();
    await server.shutdown();
  }
  await (await start()).shutdown();
  assert.deepEqual([losses.length, readRecords(at.file("server")).size, at.errors], [2, 0, []]);
});

test("a stored client whose server forgot it gets its messages back and a new session", async () => {
  await using at = site();
  await at.serve();
  const first = await at.connect({ store: at.store("client") });
  await first.send("a");
  await first.suspend();
  await at.serve();
  const losses = [];
  const second = await at.connect({ store: at.store("client"), onLost: (e) => losses.push(e) });
  assert.notEqual(second.id, first.id);
  assert.deepEqual(losses.map(({ reason }) => reason), ["unknown-session"]);
  assert.deepEqual([second.state, await handedBack(losses[0])], ["connected", ["a"]]);
});

test("a throwing onSession runs again from the message that it had not finished", async () => {
  await using at = site();
  const seen = [];
  await at.serve({
    store: at.store("server"),
    async onSession(session) {
      for await (const message of session) {
        seen.push(message + session.receivedCount);
        if (message === "b" && at.errors.length < 2) throw new Error("the database is down");
      }
      await session.close();
    },
  });
  const client = await at.connect();
  await sendAll(client, ["a", "b", "c"]);
  await client.end();
  assert.equal(await client.closed, undefined);
  assert.deepEqual(seen, ["a1", "b2", "b2", "b2", "c3"]);
  assert.deepEqual(at.errors.map(({ message }) => message), Array(2).fill("the database is down"));
});

for (const ending of ["close", "abort"]) {
  test(`acknowledged messages are offered after the client's ${ending} and a restart`, async () => {
    await using at = site();
    const first = await at.serve({ store: at.store("server") });
    const client = await at.connect();
    await sendAll(client, ["a", "b"]);
    await client.flush();
    await client[ending]();
    await (await first.next()).closed;
    await first.shutdown();
    const second = await at.serve({ store: at.store("server") });
    const got = [];
    let end = "close";
    try {
      for await (const message of await second.next()) got.push(message);
    } catch (error) {
      end = error.reason === "aborted" ? "abort" : error;
    }
    assert.deepEqual([got, end], [["a", "b"], ending]);
    await until(() => readRecords(at.file("server")).size === 0);
  });
}

test("a client is offered what it had stored and not read when its session ended", async () => {
  await using at = site();
  const server = await at.serve();
  const first = await at.connect({ store: at.store("client") });
  const peer = await server.next();
  await sendAll(peer, ["a", "b"]);
  await peer.close();
  await first.suspend();
  const second = await at.connect({ store: at.store("client") });
  assert.deepEqual(await Array.fromAsync(second), ["a", "b"]);
});

test("channels keep their messages, counts and ends through restarts of both sides", async () => {
  await using at = site();
  let server = await at.serve({ store: at.store("server") });
  let client = await at.connect({ store: at.store("client") });
  await sendAll(client.channel("ended"), [1, 2]);
  await client.channel("ended").end();
  await client.channel("open").send("before");
  await server.shutdown();
  await client.channel("open").send(pattern(MiB));
  await client.suspend();
  server = await at.serve({ store: at.store("server") });
  client = await at.connect({ store: at.store("client") });
  assert.equal(client.channel("open").sentCount, 2);
  await client.channel("open").send("after");
  const peer = await server.next();
  assert.deepEqual(await Array.fromAsync(peer.channel("ended")), [1, 2]);
  assert.deepEqual(await take(peer.channel("open"), 3), ["before", pattern(MiB), "after"]);
});

test("a drop-oldest channel keeps its newest readings and its count through restarts", async () => {
  await using at = site();
  let readings;
  for (const last of [2000, 4000, 4000]) {
    await readings?.client.suspend();
    const client = await at.connect({
      store: at.store("client"),
      startOffline: true,
      windowBytes: 64 * KiB,
    });
    const channel = client.channel("readings", { overflow: "drop-oldest" });
    while (channel.sentCount < last) await channel.send([channel.sentCount, pattern(200)]);
    assert.ok(client.stats.bufferedBytes <= 128 * KiB);
    readings = { client, channel };
  }
  readings.channel.end();
  const incoming = (await (await at.serve()).next()).channel("readings");
  const numbers = await Array.fromAsync(incoming, ([number]) => number);
  assert.ok(numbers.length > 50 && numbers.length < 1000, `${numbers.length} arrived`);
  assert.deepEqual(numbers, range(4000).slice(-numbers.length));
  assert.deepEqual(
    [incoming.dropped, readings.channel.dropped],
    Array(2).fill(4000 - numbers.length),
  );
});

test("a call that was running when its server was killed is unknown, and does not run again", async () => {
  await using at = site();
  await using victim = program("tests/fixtures/stored_server.ts", [at.file("server")]);
  at.route(await victim.url());
  const client = await at.connect();
  const hanging = rejection(client.call("hang"));
  await victim.sees(/running/);
  await assert.rejects(at.serve({ store: at.store("server") }), /another process has it open/);
  await victim.kill("SIGKILL");
  await reaches(client, "reconnecting");
  const later = client.call("hang");
  let runs = 0;
  await at.serve({ store: at.store("server"), methods: { hang: () => ++runs } });
  const { name, outcome } = await hanging;
  assert.deepEqual([name, outcome, await later, runs], ["CallLostError", "unknown", 1, 1]);
});

test("a restarted client's old call is cancelled, and its result reaches no new call", async () => {
  await using at = site();
  const started = Promise.withResolvers();
  const finish = Promise.withResolvers();
  await at.serve({
    methods: {
      old: (_, { signal }) => (started.resolve(signal), finish.promise),
      // The old result is ready a turn earlier, so it would be first on the link.
      fresh: () => (finish.resolve("old"), endOfTurn().then(() => "fresh")),
    },
  });
  const first = await at.connect({ store: at.store("client") });
  const lost = rejection(first.call("old"));
  const signal = await started.promise;
  await first.suspend();
  assert.equal((await lost).outcome, "unknown");
  const second = await at.connect({ store: at.store("client") });
  await until(() => signal.aborted);
  assert.equal(await second.call("fresh"), "fresh");
});

test("shutdown lets a running call finish, and its result survives the restart", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const started = Promise.withResolvers();
  const finish = Promise.withResolvers();
  const methods = { slow: () => (started.resolve(), finish.promise) };
  const first = await at.serve({ store: at.store("server"), methods });
  const result = (await at.connect()).call("slow");
  await started.promise;
  const stopping = first.shutdown();
  await clock.pass(30);
  finish.resolve("done");
  await stopping;
  await at.serve({ store: at.store("server"), methods: {} });
  assert.equal(await result, "done");
});

test("a restored session keeps its identity, and refuses a client that now has another", async () => {
  await using at = site();
  const start = () => at.serve({ store: at.store("server"), authenticate: (user) => ({ user }) });
  const open = (credentials) => at.connect({ store: at.store("client"), credentials });
  const first = await start();
  const client = await open("ann");
  await client.suspend();
  await first.shutdown();
  const peer = await (await start()).next();
  assert.deepEqual([peer.id, peer.identity], [client.id, { user: "ann" }]);
  await assert.rejects(open("bo"), { name: "ConnectError", message: /another identity/ });
  assert.equal((await peer.closed).reason, "refused");
});

test("when its peer closes, a stored sender gets back exactly what was not read", async () => {
  await using at = site();
  const server = await at.serve();
  const client = await at.connect({ store: at.store("client") });
  await sendAll(client, range(10));
  const peer = await server.next();
  await take(peer, 4);
  await peer.close();
  const loss = await client.closed;
  assert.deepEqual([loss.reason, await handedBack(loss)], ["closed-by-peer", range(10).slice(4)]);
  assert.equal(inspectStore(at.file("client"))[0].unacknowledged, 6);
  await loss.discard();
  assert.deepEqual(inspectStore(at.file("client")), []);
});

test("a channel that onSession had not finished is offered again after a throw", async () => {
  await using at = site();
  const seen = [];
  await at.serve({
    store: at.store("server"),
    async onSession(session) {
      for await (const bytes of session.channel("files")) {
        seen.push(bytes.length);
        if (at.errors.length === 0) throw new Error("try again");
      }
      await session.close();
    },
  });
  const client = await at.connect();
  await sendAll(client.channel("files"), [pattern(MiB), pattern(1)]);
  await client.channel("files").end();
  await client.closed;
  assert.deepEqual(seen, [MiB, MiB, 1]);
});

test("the files stay small while far more than their size passes through", async () => {
  await using at = site();
  const windowBytes = 256 * KiB;
  const server = await at.serve({ store: at.store("server"), windowBytes, onSession: echo });
  const client = await at.connect({ store: at.store("client"), windowBytes });
  const replies = Array.fromAsync(client, (bytes) => bytes.length);
  const chunk = pattern(32 * KiB);
  while (client.sentCount < 1000) await client.send(chunk);
  const sizes = ["client", "server"].map((side) => statSync(at.file(side)).size);
  await client.end();
  assert.deepEqual(await replies, Array(1000).fill(32 * KiB));
  assert.ok(Math.max(...sizes) < 3 * MiB, `${sizes}`);
  await server.shutdown();
});

test("abort drops what an ended session has unread, so that its name gets a new one", async () => {
  await using at = site();
  const server = await at.serve();
  const open = () => at.connect({ store: at.store("client") });
  const first = await open();
  const peer = await server.next();
  await peer.channel("news").send("never read");
  await peer.close();
  await first.close();
  const again = await open();
  await assert.rejects(again.send(1), /channel "news" is read, or abort/);
  again.abort();
  assert.match(at.errors.pop().message, /abort dropped the unread messages/);
  await again.close();
  assert.notEqual((await open()).id, first.id);
});

test("the message that a handler left its loop on is finished once the handler returns", async () => {
  await using at = site();
  await at.serve({ store: at.store("server"), onSession: (session) => take(session, 1) });
  const client = await at.connect();
  await client.send("only");
  await client.close();
  await until(() => inspectStore(at.file("server")).length === 0);
});

test("when onSession runs again, the loops of the run that threw take no more", async () => {
  await using at = site();
  const seen = [];
  let runs = 0;
  async function onSession(session) {
    const run = ++runs;
    const loop = (async () => {
      for await (const message of session.channel("a")) seen.push([run, message]);
    })();
    await Promise.all([loop, run === 1 && Promise.reject(new Error("first run"))]);
  }
  await at.serve({ store: at.store("server"), onSession });
  await sendAll((await at.connect()).channel("a"), range(3));
  await until(() => seen.length === 3);
  assert.deepEqual(seen, range(3).map((n) => [2, n]));
});

test("a loss that onLost is still handling is not offered again by the next connect", async () => {
  await using at = site();
  const server = await at.serve();
  const [offers, reconnected] = [[], Promise.withResolvers()];
  const onLost = (error) =>
    offers[offers.push(reconnected.promise.then(() => handedBack(error))) - 1];
  const first = await at.connect({ store: at.store("client"), onLost });
  await first.send("unread");
  (await server.next()).abort();
  await first.closed;
  await at.connect({ store: at.store("client"), onLost });
  reconnected.resolve();
  assert.deepEqual(await Promise.all(offers), [["unread"]]);
});

test("a pipe whose source fails does not cost a stored session", async () => {
  await using at = site();
  const server = await at.serve();
  const client = await at.connect({ store: at.store("client") });
  const broken = new ReadableStream({ pull: () => Promise.reject(new Error("source")) });
  await assert.rejects(broken.pipeTo(client.writable), /source/);
  await ReadableStream.from(["again"]).pipeTo(client.writable, { preventClose: true });
  assert.deepEqual(await take(await server.next(), 1), ["again"]);
});
