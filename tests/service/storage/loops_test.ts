/** Several loops and handlers on one stored session, some of which throw. */
import assert from "node:assert/strict";
import { MAX_REDIAL_MS, MIN_DOUBT_MS } from "../../../limits.ts";
import { roundTrip } from "../../support/barriers.ts";
import { goOffline, range, rejection, test, until } from "../../support/pair.ts";
import { sendAll, site } from "../../support/site.ts";
import { endOfTurn, SteadyClock } from "../../support/steady_clock.ts";

test("a job that throws in one of two loops is retried", async () => {
  await using at = site();
  const done = new Set();
  let tries = 0;
  async function work(session) {
    for await (const job of session) {
      await endOfTurn();
      if (job === 3 && ++tries === 1) throw new Error("job 3 failed");
      done.add(job);
    }
  }
  const onSession = (session) => Promise.all([work(session), work(session)]);
  await at.serve({ store: at.store("server"), onSession });
  await sendAll(await at.connect(), range(10));
  await until(() => done.size === 10);
  assert.deepEqual([tries, at.errors.map(({ message }) => message)], [2, ["job 3 failed"]]);
});

const WORKERS = {
  "its worker started before the other": { staggerMs: 30 },
  "its worker takes a while to throw it on": { cleanUpMs: 3 * MIN_DOUBT_MS },
  "it fails many times during an unrelated call": { failures: 9, inCall: true },
};

for (const [how, { staggerMs, cleanUpMs, failures = 1, inCall }] of Object.entries(WORKERS)) {
  test(`a job is retried though ${how}`, async () => {
    using clock = new SteadyClock();
    await using at = site(clock);
    const queued = Promise.withResolvers();
    let tries = 0;
    async function work(session, delayMs) {
      await queued.promise;
      if (delayMs) await clock.sleep(delayMs);
      try {
        for await (const job of session) {
          await clock.sleep(job === 0 ? 100 : 1);
          if (job === 0 && ++tries <= failures) throw new Error("job 0 failed");
        }
      } catch (error) {
        if (cleanUpMs) await clock.sleep(cleanUpMs);
        throw error;
      }
    }
    const onSession = (session) => Promise.all([work(session), work(session, staggerMs)]);
    const options = { heartbeatMs: Infinity };
    const methods = { never: () => new Promise(() => {}) };
    await at.serve({ ...options, store: at.store("server"), onSession, methods });
    const client = await at.connect(options);
    if (inCall) client.call("never").catch(() => {});
    await sendAll(client, range(6));
    await client.flush();
    queued.resolve();
    await until(() => (clock.advance(10), tries > failures));
  });
}

test("a message that a dropped iterator took does not come again after a suspend", async () => {
  await using at = site();
  const read = [];
  async function onSession(session) {
    read.push((await session[Symbol.asyncIterator]().next()).value);
    for await (const message of session) read.push(message);
  }
  const server = await at.serve({ store: at.store("server"), onSession });
  const client = await at.connect();
  await sendAll(client, range(3));
  await until(() => read.length === 3);
  await server.shutdown();
  await at.serve({ store: at.store("server"), onSession });
  await client.send(3);
  await until(() => read.includes(3));
  assert.deepEqual(read, range(4));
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
  const collectedLater = client.call("collect");
  await client.channel("upload").send(2);
  await client.channel("upload").end();
  assert.deepEqual([...await collected, ...await collectedLater], [1, 2]);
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
