import assert from "node:assert/strict";
import { valkeyStore } from "../store/valkey.ts";
import { isPending, range, reaches, take, test, until } from "./support/pair.ts";
import { sendAll, site } from "./support/site.ts";
import { startValkey, valkeyMissing } from "./support/valkey.ts";

/** Runs `body` with a way to start servers that share one Valkey. */
function clusterTest(name, body) {
  if (valkeyMissing) return Deno.test.ignore(name, () => {});
  test(name, async () => {
    await using valkey = await startValkey();
    await using at = site();
    const start = async (options) => at.serve({ store: await valkeyStore(valkey.url), ...options });
    await body({ at, valkey, start });
  });
}

async function echoOnce(session) {
  for await (const message of session) {
    if (session.sentCount < session.receivedCount) await session.send(message);
  }
  await session.close();
}

clusterTest("a session moves to the server where its client resumes", async ({ at, start }) => {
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

clusterTest("a rolling deploy loses and repeats nothing", async ({ at, start }) => {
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
  async ({ at, valkey, start }) => {
    const server = await start();
    const client = await at.connect();
    const peer = await server.next();
    await server.group("room").add(peer);
    await valkey.stop();
    await client.send("up");
    const waiting = [client.flush(), peer.send("down"), server.group("room").send("all")];
    assert.ok(await isPending(Promise.race(waiting)));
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

clusterTest(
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
