import assert from "node:assert/strict";
import { valkeyStore } from "../../store/valkey.ts";
import { hasSettled, heartbeats } from "../support/barriers.ts";
import { clusterTest, sharedTest } from "../support/cluster.ts";
import { ANY_PORT, handedBack, range, reaches, sleep, take, until } from "../support/pair.ts";
import { program } from "../support/programs.ts";
import { startProxy } from "../support/proxy.ts";
import { sendAll, site } from "../support/site.ts";
import { SteadyClock } from "../support/steady_clock.ts";

async function echoOnce(session) {
  for await (const message of session) {
    if (session.sentCount < session.receivedCount) await session.send(message);
  }
  await session.close();
}

sharedTest("a session moves to the server where its client resumes", async ({ at, start }) => {
  const first = await start();
  const client = await at.connect();
  const old = await first.next();
  await old.send("from the first");
  await client.send("unread");
  await client.flush();
  const second = await start();
  assert.equal(second.sessions.size, 0);
  at.proxy.cut();
  const peer = await second.next();
  assert.deepEqual([peer.id, await take(peer, 1)], [client.id, ["unread"]]);
  await assert.rejects(old.send("too late"), { reason: "suspended" });
  await peer.send("from the second");
  assert.deepEqual(await take(client, 2), ["from the first", "from the second"]);
  assert.deepEqual([first.sessions.size, at.errors], [0, []]);
});

sharedTest("a rolling deploy loses and repeats nothing", async ({ at, start }) => {
  let server = await start({ onSession: echoOnce });
  const client = await at.connect();
  const replies = Array.fromAsync(client);
  for (let sent = 0; sent < 500; sent += 100) {
    const next = await start({ onSession: echoOnce });
    await sendAll(client, range(100).map((number) => sent + number));
    await until(() => client.receivedCount > sent);
    await server.shutdown();
    server = next;
  }
  await client.end();
  assert.deepEqual([await replies, await client.closed, at.errors], [range(500), undefined, []]);
});

clusterTest(
  "while Valkey is down nothing is acknowledged, and then all goes on",
  async ({ valkey }) => {
    using clock = new SteadyClock();
    await using toValkey = startProxy(valkey.url);
    await using at = site(clock);
    const server = await at.serve({ store: await valkeyStore(toValkey.url) });
    const client = await at.connect();
    const peer = await server.next();
    await server.group("room").add(peer);
    await valkey.stop();
    await client.send("up");
    const waiting = [client.flush(), peer.send("down"), server.group("room").send("all")];
    // The store tries a second time only when it has seen the first try fail.
    const { accepted } = toValkey;
    await toValkey.until(() => toValkey.accepted >= accepted + 2);
    await heartbeats({ proxy: at.proxy, clock }, 2);
    assert.equal(await hasSettled(Promise.race(waiting)), false);
    await valkey.start();
    assert.deepEqual([await take(peer, 1), await take(client, 2)], [["up"], ["down", "all"]]);
    await Promise.all(waiting);
  },
);

clusterTest(
  "when Valkey loses a session's data, both sides hear of it",
  async ({ at, valkey, start }) => {
    const server = await start({ onSession: echoOnce });
    const client = await at.connect();
    const peer = await server.next();
    await client.send("kept");
    await take(client, 1);
    await valkey.wipe();
    await client.send("lost");
    const loss = await client.closed;
    assert.match(loss.reason, /aborted|unknown-session/);
    assert.equal((await Array.fromAsync(loss.unacknowledged)).at(-1).value, "lost");
    assert.match((await peer.closed).message, /the store failed/);
    assert.ok(at.errors.length > 0);
    const fresh = await at.connect();
    await fresh.send("new");
    assert.deepEqual(await take(fresh, 1), ["new"]);
  },
);

sharedTest(
  "a member that keeps moving gets each broadcast of each server once",
  async ({ at, start }) => {
    const servers = [await start(), await start()];
    const client = await at.connect();
    await servers[1].group("room").add(await servers[1].next());
    const got = [[], []];
    let moving = true;
    const sending = Promise.all(servers.map(async (server, from) => {
      let sent = 0;
      while (moving) assert.equal(await server.group("room").send([from, sent++]), 1);
      await server.group("room").send([from, "end"]);
      return [...range(sent), "end"];
    }));
    const reading = (async () => {
      for await (const [from, number] of client) {
        got[from].push(number);
        if (got.every((numbers) => numbers.at(-1) === "end")) break;
      }
    })();
    for (const move of range(10)) {
      at.route(servers[move % 2].url);
      at.proxy.cut();
      await servers[move % 2].next();
      await reaches(client, "connected");
      const before = client.receivedCount;
      await until(() => client.receivedCount > before + 10);
    }
    moving = false;
    await reading;
    assert.deepEqual([got, at.errors], [await sending, []]);
  },
);

clusterTest(
  "a dead server's session is adopted when its lease runs out, and expires loudly",
  async ({ at, valkey, start }) => {
    const args = [ANY_PORT, valkey.url, at.file("log"), "doomed", 2];
    await using doomed = program("tests/fixtures/cluster_server.ts", args, { input: null });
    const client = await at.connect({ resumeTimeoutMs: 500 }, await doomed.url());
    await client.send(1);
    await take(client, 1);
    const lost = Promise.withResolvers();
    const store = await valkeyStore(valkey.url, { leaseMs: 500 });
    const survivor = await start({ store, onLost: lost.resolve });
    await doomed.kill("SIGKILL");
    assert.equal(await survivor.group("all").send("missed"), 1);
    assert.equal((await survivor.next()).id, client.id);
    const loss = await lost.promise;
    assert.deepEqual([loss.reason, (await handedBack(loss)).at(-1)], ["expired", "missed"]);
    await loss.discard();
    assert.deepEqual(await survivor.group("all").members(), []);
  },
);

clusterTest(
  "a member whose group's data is lost does not miss broadcasts in silence",
  async ({ at, valkey, start }) => {
    const server = await start({ store: await valkeyStore(valkey.url, { leaseMs: 500 }) });
    const client = await at.connect();
    await server.group("room").add(await server.next());
    await server.group("room").send("before");
    await take(client, 1);
    await valkey.wipe();
    await server.group("room").send("after");
    assert.match((await client.closed).reason, /aborted|unknown-session/);
  },
);

clusterTest("a client can keep its own session in Valkey", async ({ at, valkey, start }) => {
  const store = await valkeyStore(valkey.url);
  const offline = await at.connect({ store, name: "worker", startOffline: true });
  await sendAll(offline, range(3));
  await offline.suspend();
  await start({ onSession: echoOnce });
  const client = await at.connect({ store, name: "worker" });
  await client.end();
  assert.deepEqual([client.id, await Array.fromAsync(client)], [offline.id, range(3)]);
});

clusterTest(
  "an old owner that aborts its copy leaves the session in its group",
  async ({ at, valkey, start }) => {
    await using line = startProxy(valkey.url);
    const first = await start({ store: await valkeyStore(line.url) });
    const client = await at.connect();
    const stale = await first.next();
    await first.group("room").add(stale);
    const second = await start();
    line.refuse();
    line.cut();
    at.proxy.cut();
    await second.next();
    await reaches(client, "connected");
    stale.abort();
    line.restore();
    await stale.closed;
    // Its requests are answered in order, so any that it made on the way are done.
    for (const _ of range(3)) await first.group("room").members();
    assert.deepEqual(await second.group("room").members(), [client.id]);
    await second.group("room").send("still in");
    assert.deepEqual(await take(client, 1), ["still in"]);
  },
);

sharedTest("a sender keeps to the pace of a member on another server", async ({ at, start }) => {
  const sender = await start();
  const owner = await start();
  const client = await at.connect();
  await owner.group("room").add(await owner.next());
  // Half as much again as the log can hold.
  const [count, size] = [96, 1024 * 1024];
  const sending = (async () => {
    for (const n of range(count)) await sender.group("room").send([n, new Uint8Array(size)]);
  })();
  let next = 0;
  for await (const [n] of client) {
    assert.equal(n, next++);
    if (next === count) break;
    await sleep(25);
  }
  await sending;
});

sharedTest(
  "changes of membership take effect in the order of the calls",
  async ({ at, start }) => {
    const server = await start();
    await at.connect();
    const [group, peer] = [server.group("room"), await server.next()];
    await Promise.all([group.add(peer), group.delete(peer), group.add(peer)]);
    assert.deepEqual(await group.members(), [peer.id]);
  },
);

clusterTest("a client can leave while its store is down", async ({ at, valkey }) => {
  await at.serve();
  const client = await at.connect({ store: await valkeyStore(valkey.url), closeTimeoutMs: 1 });
  await valkey.stop();
  client.abort();
  assert.equal((await client.closed).reason, "aborted");
});
