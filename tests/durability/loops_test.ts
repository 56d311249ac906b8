/** The loops and handlers of one stored session, some of which throw. */
import assert from "node:assert/strict";
import { MAX_REDIAL_MS } from "../../limits.ts";
import { roundTrip } from "../support/barriers.ts";
import { STORED, storesTest } from "../support/cluster.ts";
import { goOffline, range, rejection, take, test, until } from "../support/pair.ts";
import { sendAll, site } from "../support/site.ts";
import { endOfTurn, SteadyClock } from "../support/steady_clock.ts";

const SECOND_LOOP = { name: "TypeError", message: /has a loop already.*use batches/ };

storesTest("a stored channel has one loop at a time", async ({ at, start }) => {
  const server = await start();
  await sendAll(await at.connect(), range(6));
  const session = await server.next();
  const stop = new AbortController();
  const [first, early] = [session.messages({ signal: stop.signal }), session.batches()];
  assert.equal((await first.next()).value, 0);
  assert.throws(() => session[Symbol.asyncIterator](), SECOND_LOOP);
  await assert.rejects(early.next(), SECOND_LOOP);
  await early.return();
  assert.equal((await first.next()).value, 1);
  stop.abort();
  assert.deepEqual([...await take(session, 2), ...await take(session, 2)], [2, 3, 4, 5]);
}, STORED);

test("with no store, a channel's loops share its messages", async () => {
  await using at = site();
  const server = await at.serve();
  const client = await at.connect();
  const session = await server.next();
  const taken = Promise.all([take(session, 1), take(session, 1)]);
  await sendAll(client, range(2));
  assert.deepEqual(await taken, [[0], [1]]);
});

test("a message is unfinished for as long as its loop takes to throw", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const seen = [];
  async function onSession(session) {
    try {
      for await (const job of session) if (seen.push(job) === 1) throw new Error("once");
    } catch (error) {
      await clock.sleep(600_000);
      throw error;
    }
  }
  const options = { heartbeatMs: Infinity };
  await at.serve({ ...options, store: at.store("server"), onSession });
  await sendAll(await at.connect(options), range(2));
  await until(() => (clock.advance(10_000), seen.length === 3));
  assert.deepEqual(seen, [0, 0, 1]);
});

test("a throw in onSession leaves a method's loop on another channel running", async () => {
  await using at = site();
  let runs = 0;
  async function onSession(session) {
    for await (const _ of session) if (++runs === 1) throw new Error("once");
  }
  const collect = (_, { session }) =>
    endOfTurn().then(() => Array.fromAsync(session.channel("upload")));
  await at.serve({ store: at.store("server"), onSession, methods: { collect } });
  const client = await at.connect();
  const collected = client.call("collect");
  await client.channel("upload").send(1);
  await client.channel("upload").flush();
  await client.send("poison");
  await until(() => runs === 2);
  await client.channel("upload").send(2);
  await client.channel("upload").end();
  assert.deepEqual(await collected, [1, 2]);
});

test("a handler that keeps throwing backs off, though it reads a second channel first", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  let runs = 0;
  async function onSession(session) {
    runs++;
    for await (const _ of session.channel("settings")) break;
    for await (const _ of session) throw new Error("poison");
  }
  await at.serve({ store: at.store("server"), onSession });
  const client = await at.connect();
  await Promise.all([sendAll(client.channel("settings"), range(1000)), client.send("poison")]);
  await until(() => runs >= 2);
  await clock.pass(MAX_REDIAL_MS);
  assert.ok(runs < 20, `it ran ${runs} times`);
});

for (const restarts of [false, true]) {
  const when = restarts ? "after a restart" : "when the link is back";
  test(`a stored client's call that timed out before it left does not run ${when}`, async () => {
    await using at = site();
    const ran = [];
    const server = await at.serve({ methods: { note: (input) => ran.push(input) } });
    let client = await at.connect({ store: at.store("client") });
    const peer = await server.next();
    const controller = new AbortController();
    // The request is in the store, and the link is gone before the commit lets it leave.
    const call = rejection(client.call("note", "late", { signal: controller.signal }));
    const offline = goOffline({ proxy: at.proxy, client });
    controller.abort(new DOMException("too late", "TimeoutError"));
    await Promise.all([offline, call]);
    if (restarts) await client.suspend();
    at.proxy.restore();
    if (restarts) client = await at.connect({ store: at.store("client") });
    await client.call("note", "next");
    await roundTrip({ client, peer });
    assert.deepEqual(ran, ["next"]);
  });
}
