import assert from "node:assert/strict";
import { BROADCAST_STALL_MS } from "../../../server_limits.ts";
import { postgresStore } from "../../../store/postgres.ts";
import { postgresMissing, startPostgres } from "../../support/postgres.ts";
import { valkeyStore } from "../../../store/valkey.ts";
import {
  handedBack,
  KiB,
  pair,
  pattern,
  range,
  reaches,
  stage,
  take,
  test,
  until,
} from "../../support/pair.ts";
import { sendAll, site } from "../../support/site.ts";
import { libraryOn, SteadyClock } from "../../support/steady_clock.ts";
import { slowLine, startValkey, valkeyMissing } from "../../support/valkey.ts";

for (const kind of ["no store", "SQLite", "Valkey", "Postgres"]) {
  /** Runs `body` with a server and a way to add clients to its group. */
  const groupTest = (name, options, body) => {
    if ({ Valkey: valkeyMissing, Postgres: postgresMissing }[kind]) {
      return Deno.test.ignore(`${kind}: ${name}`, () => {});
    }
    test(`${kind}: ${name}`, async () => {
      await using valkey = kind === "Valkey" ? await startValkey() : undefined;
      await using postgres = kind === "Postgres" ? await startPostgres() : undefined;
      await using at = site();
      const store = kind === "SQLite"
        ? at.store("server")
        : postgres
        ? await postgresStore(postgres.url)
        : valkey && await valkeyStore(valkey.url);
      const start = () => at.serve({ store, ...options });
      const server = await start();
      const group = server.group("room");
      const join = async (url) => {
        const client = await at.connect({}, url);
        const peer = await server.next();
        await group.add(peer);
        return { client, peer };
      };
      await body({ at, server, group, join, start });
      assert.deepEqual(at.errors, []);
    });
  };

  const hooked = [];
  const beforeSend = (value, { session, channel }) => (hooked.push([session, channel]), value);
  groupTest(
    "members get broadcasts in order, hooked once",
    { beforeSend },
    async ({ group, join }) => {
      const members = [await join(), await join(), await join()];
      await group.add(members[0].peer);
      assert.deepEqual((await group.members()).sort(), members.map(({ peer }) => peer.id).sort());
      const values = [...range(200), pattern(300 * KiB), "last"];
      const counts = await Promise.all(values.map((value) => group.send(value)));
      assert.deepEqual(counts, values.map(() => 3));
      for (const { client } of members) assert.deepEqual(await take(client, values.length), values);
      assert.deepEqual(hooked, values.map(() => [undefined, ""]));
    },
  );

  groupTest(
    "except, channel and delete choose who gets what",
    {},
    async ({ server, group, join }) => {
      const [a, b] = [await join(), await join()];
      assert.equal(await group.send("for b", { except: a.peer }), 1);
      assert.equal(await group.send("for nobody", { except: [a.peer.id, b.peer] }), 0);
      assert.equal(await group.send("for nobody", { except: server.sessions }), 0);
      await assert.rejects(group.send("for whom?", { except: [7] }), /except has 7/);
      assert.equal(await group.send("news", { channel: "side" }), 2);
      assert.equal(await server.group("other").send("elsewhere"), 0);
      await group.delete(b.peer);
      assert.equal(await group.send("for a"), 1);
      for (const [{ client, peer }, expected] of [[a, "for a"], [b, "for b"]]) {
        peer.end();
        assert.deepEqual(await Array.fromAsync(client), [expected]);
        assert.deepEqual(await take(client.channel("side"), 1), ["news"]);
      }
    },
  );

  groupTest(
    "a value that cannot be carried fails that broadcast alone",
    {},
    async ({ group, join }) => {
      const { client } = await join();
      await assert.rejects(group.send(Promise.resolve()), { name: "EncodeError" });
      await assert.rejects(group.add(client), TypeError);
      await group.send("next");
      assert.deepEqual(await take(client, 1), ["next"]);
    },
  );

  groupTest(
    "a member that was reconnecting gets what it missed",
    {},
    async ({ at, group, join }) => {
      const { client, peer } = await join();
      at.proxy.refuse();
      at.proxy.cut();
      await reaches(peer, "reconnecting");
      await sendAll(group, range(100));
      at.proxy.restore();
      assert.deepEqual(await take(client, 100), range(100));
    },
  );

  groupTest("a session that ends leaves its groups", {}, async ({ group, join }) => {
    const [closing, aborting, staying] = [await join(), await join(), await join()];
    await closing.client.close();
    aborting.client.abort();
    await Promise.all([closing.peer.closed, aborting.peer.closed]);
    await group.add(closing.peer);
    while ((await group.members()).length > 1) await new Promise(setImmediate);
    assert.deepEqual([await group.members(), await group.send(1)], [[staying.peer.id], 1]);
  });

  const limits = { windowBytes: 64 * KiB, maxBacklogBytes: 512 * KiB };
  groupTest(
    "a stalled member loses its session and holds nobody up",
    limits,
    async ({ at, group, join }) => {
      const [stalled, reading] = [await join(), await join()];
      const read = take(reading.client, 300);
      for (const number of range(300)) await group.send([number, pattern(8 * KiB)]);
      assert.deepEqual((await read).map(([number]) => number), range(300));
      const loss = await stalled.peer.closed;
      assert.match(loss.message, /maxBacklogBytes/);
      const numbers = (await handedBack(loss)).map(([number]) => number);
      assert.ok(numbers.length > 50 && numbers.length < 70, `${numbers.length} handed back`);
      assert.deepEqual(numbers, range(numbers.length));
      assert.equal((await stalled.client.closed).reason, "aborted");
      assert.deepEqual(at.errors.splice(0), [loss]);
    },
  );

  if (kind === "no store") continue;
  groupTest(
    "membership and backlog survive a restart",
    {},
    async ({ server, group, join, start }) => {
      const [member, former] = [await join(), await join()];
      await group.delete(former.peer);
      await group.send("before");
      await server.shutdown();
      const again = (await start()).group("room");
      assert.deepEqual([await again.members(), await again.send("after")], [[member.peer.id], 1]);
      assert.deepEqual(await take(member.client, 2), ["before", "after"]);
    },
  );
}

test("a pause of the server's own does not count against a member that is behind", async () => {
  using clock = new SteadyClock();
  await using t = await pair({
    clock,
    server: { windowBytes: 64 * KiB, maxBacklogBytes: 512 * KiB },
  });
  const group = t.server.group("room");
  await group.add(t.peer);
  const sending = (async () => {
    for (const _ of range(200)) await group.send(new Uint8Array(8 * KiB));
  })();
  await until(() => t.client.stats.bufferedBytes > 0);
  await clock.pass(10);
  clock.advance(2 * BROADCAST_STALL_MS);
  await clock.pass(100);
  assert.equal((await take(t.client, 200)).length, 200);
  await sending;
});

test("a member that takes longer than a stall over each broadcast is still waited for", async () => {
  using clock = new SteadyClock();
  await using t = await stage({ maxBacklogBytes: 3000 * KiB }, {}, clock);
  await using line = slowLine({ port: Number(new URL(t.server.url).port) }, 4000 * KiB);
  // By the library's clock, each broadcast spends two stalls on this line.
  line.delayMs = ({ length }) => (clock.advance(2 * BROADCAST_STALL_MS * length / (1000 * KiB)), 0);
  await using client = await libraryOn(clock).connect(line.url.replace("valkey", "tcp"), {});
  const group = t.server.group("g");
  await group.add(t.accepted.get(client.id));
  const reading = take(client, 8);
  for (const _ of range(8)) assert.equal(await group.send(new Uint8Array(1000 * KiB)), 1);
  assert.equal((await reading).length, 8);
});
