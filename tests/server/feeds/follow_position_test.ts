/** A follow skips nothing, and ends only for a reason. */
import assert from "node:assert/strict";
import { FOLLOW_LINGER_MS, MAX_CALLS } from "../../../limits.ts";
import { RemoteError } from "../../../mod.ts";
import { clientsTest, STORED, storesTest } from "../../support/cluster.ts";
import {
  aborted,
  goOffline,
  range,
  reaches,
  rejection,
  take,
  test,
  until,
} from "../../support/pair.ts";
import { site } from "../../support/site.ts";
import { SteadyClock } from "../../support/steady_clock.ts";

const valuesOf = async (items) => (await items).map(({ value }) => value);
const feedOf = ({ session }) => session.server.feed("f");
const READERS = {
  "returns the reader": (_, context) => feedOf(context).read({ after: context.after, last: 50 }),
  async *"wraps the reader"(_, context) {
    yield* feedOf(context).read({ after: context.after, signal: context.signal, last: 50 });
  },
  "has filled the calls lane"(_, context) {
    // More than a window.
    for (const _ of range(9)) context.session.call("none", new Uint8Array(500_000)).catch(() => {});
    return feedOf(context).read({ after: context.after, last: 50 });
  },
};

/** Resolves once the server's reader has looked at the feed, and the client has heard of that. */
async function settled(server, client) {
  await client.call("ping");
  await server.feed("f").read({ idleTimeoutMs: 20, last: 1 }).next().catch(() => {});
  await client.call("ping");
}

for (const [how, read] of Object.entries(READERS)) {
  const methods = { read, ping() {} };

  clientsTest(
    `a follower of an empty feed misses nothing when its method ${how}`,
    async (given) => {
      const old = await given.start({ methods });
      await using client = given.open();
      const items = take(client.follow("read"), 120);
      await settled(old, client);
      given.at.proxy.refuse();
      await old.shutdown({ timeoutMs: 0 });
      const next = await given.start({ methods, isHidden: true });
      await Promise.all(range(120).map((number) => next.feed("f").append(number)));
      given.at.route(next.url);
      assert.deepEqual(await valuesOf(items), range(120));
    },
  );
}

storesTest(
  "a follower that has read everything outlasts its feed, and a restart",
  async (given) => {
    const methods = { read: READERS["returns the reader"], ping() {} };
    const old = await given.start({ methods });
    const feed = old.feed("f", { ttlMs: 500 });
    await feed.append(1);
    const client = await given.at.connect();
    const items = take(client.follow("read"), 2);
    await aborted(feed.signal);
    await settled(old, client);
    await old.shutdown();
    await (await given.start({ methods })).feed("f").append(2);
    assert.deepEqual(await valuesOf(items), [1, 2]);
  },
  STORED,
);

clientsTest("a follow is made again after a fault, and not after an answer", async (given) => {
  const afters = [];
  async function* rows(_, { after }) {
    if (afters.push(after) === 1) yield { cursor: "a", value: 1 };
    if (afters.length < 3) throw new Error("the database is away");
    yield { cursor: "b", value: 2 };
    throw new RemoteError("no more", "done");
  }
  await given.start({ methods: { rows }, onCallError() {} });
  await using client = given.open();
  const values = [];
  const error = await rejection(
    Array.fromAsync(client.follow("rows"), ({ value }) => values.push(value)),
  );
  assert.deepEqual([values, afters, error.code], [[1, 2], [undefined, "a", "a"], "done"]);
});

test("a follow that keeps failing backs off, and its signal ends the wait", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  let runs = 0;
  await at.serve({ methods: { rows: () => assert.fail(`${runs++}`) }, onCallError() {} });
  const stop = new AbortController();
  const failed = rejection(
    take((await at.connect()).follow("rows", 0, { signal: stop.signal }), 1),
  );
  await until(() => runs > 0);
  await clock.pass(5_000);
  assert.ok(runs > 1 && runs < 10, `it ran ${runs} times`);
  stop.abort();
  assert.equal((await failed).name, "AbortError");
});

storesTest(
  "follows have a limit of their own, and take no place from calls",
  async ({ at, start }) => {
    const server = await start({
      methods: { read: READERS["returns the reader"], ping: () => "pong" },
    });
    await server.feed("f").append(0);
    const client = await at.connect();
    const follows = range(MAX_CALLS).map(() => client.follow("read"));
    await Promise.all(follows.map((follow) => follow.next()));
    await assert.rejects(client.follow("read").next(), {
      name: "BufferFullError",
      message: /1,024 follows/,
    });
    assert.equal(new Set(await Promise.all(range(2_000).map(() => client.call("ping")))).size, 1);
    await follows.pop().return();
    assert.deepEqual(await valuesOf(take(client.follow("read"), 1)), [0]);
  },
);

for (const store of [undefined, "server"]) {
  test(`a followed method stops while its caller is away, ${store ? "with a" : "with no"} store`, async () => {
    using clock = new SteadyClock();
    await using at = site(clock);
    const afters = [];
    let running = 0;
    async function* rows(_, { after, signal }) {
      running++;
      yield { cursor: `${afters.push(after)}`, value: afters.length };
      await aborted(signal);
      running--;
    }
    const server = await at.serve({ store: store && at.store(store), methods: { rows } });
    const client = await at.connect();
    const follow = client.follow("rows");
    await follow.next();
    const second = follow.next();
    await goOffline({ proxy: at.proxy, client });
    await reaches(await server.next(), "reconnecting");
    await clock.pass(FOLLOW_LINGER_MS - 1_000);
    assert.equal(running, 1);
    await until(() => (clock.advance(100), running === 0));
    at.proxy.restore();
    client.reconnect();
    assert.deepEqual([(await second).value.value, afters, at.errors], [2, [undefined, "1"], []]);
  });
}
