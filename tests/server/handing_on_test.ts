/** What a server has acknowledged is handled by some server, or someone is told. */
import assert from "node:assert/strict";
import { serve } from "../../mod.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { BY_NAME, clientsTest, clusterTest, recording, STORED } from "../support/cluster.ts";
import { range, take, test, until } from "../support/pair.ts";
import { SteadyClock } from "../support/steady_clock.ts";
import { site } from "../support/site.ts";

clientsTest(
  "a call during a drain waits for the next server, and costs no broadcast",
  async (given) => {
    const finished = Promise.withResolvers(), started = Promise.withResolvers();
    const methodsOf = (name) => ({
      who: () => name,
      slow: () => (started.resolve(), finished.promise),
    });
    const old = await given.start({ methods: methodsOf("old") });
    await using client = given.open();
    const session = await old.next();
    await old.group("all").add(session);
    const [heard, slow] = [take(client.messages(), 90), client.call("slow")];
    await started.promise;
    const stopped = old.shutdown();
    const who = client.call("who");
    await client.send("barrier");
    await take(session, 1);
    for (const number of range(45)) await old.group("all").send(number);
    finished.resolve();
    await Promise.all([slow, stopped]);
    const next = await given.start({ methods: methodsOf("next") });
    for (const number of range(45)) await next.group("all").send(45 + number);
    assert.deepEqual([await who, await heard, (await next.next()).id], [
      "next",
      range(90),
      session.id,
    ]);
  },
  STORED,
);

const BYSTANDERS = { "only publishes": {}, "has only methods": { methods: { ping() {} } } };

for (const [what, options] of Object.entries(BYSTANDERS)) {
  clusterTest(
    `a server that ${what} takes no session that has messages`,
    async ({ at, valkey }) => {
      const store = await valkeyStore(valkey.url, { leaseMs: 200 });
      const first = await at.serve({ ...BY_NAME, store });
      for (const number of range(8)) {
        const client = await at.connect({ credentials: number === 0 ? "ada" : undefined });
        await client.send(number);
        await client.flush();
      }
      at.proxy.refuse();
      await first.shutdown();
      await using worker = await serve([], { ...options, store, userOf: BY_NAME.userOf });
      assert.equal(await worker.user("ada").abort(), 1);
      assert.equal(worker.sessions.size, 0);
      const got = [];
      await using _ = await serve([], { store, handshakeTimeoutMs: 1, onSession: recording(got) });
      await until(() => got.length === 8);
    },
  );
}

clusterTest(
  "a worker leaves overdue letters to a server that has a handler",
  async ({ valkey }) => {
    const store = await valkeyStore(valkey.url, { leaseMs: 200 });
    const errors = [], undelivered = [];
    await using worker = await serve([], { store, onError: (error) => errors.push(error) });
    await worker.user("ada").send(1, { ttlMs: 1 });
    const idle = worker.feed("timer").read({ idleTimeoutMs: 100 }).next();
    await assert.rejects(idle, { code: "feed-idle" });
    await using _ = await serve([], {
      store,
      onUndelivered: ({ value }) => undelivered.push(value),
    });
    await until(() => undelivered.length + errors.length > 0);
    assert.deepEqual([undelivered, errors], [[1], []]);
  },
);

for (const takesMs of [200, 60_000]) {
  test(`with no store, a shutdown hands over every letter to a handler of ${takesMs} ms`, async () => {
    using clock = new SteadyClock();
    await using at = site(clock);
    let started = 0, finished = 0, isOver = false;
    const onUndelivered = () => (started++, clock.sleep(takesMs).then(() => finished++));
    const server = await at.serve({ onUndelivered });
    await Promise.all(range(20_000).map((number) => server.user(`${number % 100}`).send(number)));
    server.shutdown().then(() => isOver = true);
    await until(() => (clock.advance(100), isOver));
    assert.equal(started, 20_000);
    if (takesMs === 200) assert.deepEqual([finished, at.errors], [20_000, []]);
    else assert.match(`${at.errors}`, /before onUndelivered had finished with 20,000 letters/);
    clock.advance(takesMs);
  });
}
