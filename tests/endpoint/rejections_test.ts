/** A message that `afterReceive` throws over costs only itself. */
import assert from "node:assert/strict";
import { RejectedError, RemoteError } from "../../mod.ts";
import { inspectStore } from "../../store/sqlite.ts";
import { BY_NAME, clientsTest, recording, STORED, storesTest } from "../support/cluster.ts";
import { goOffline, KiB, pair, pattern, range, take, test, until } from "../support/pair.ts";
import { sendAll, site } from "../support/site.ts";
import { SteadyClock } from "../support/steady_clock.ts";

function afterReceive(value) {
  if (value === "bad") throw new Error("the secret schema says no");
  if (value === "rude") throw new RemoteError("mind your words", "rude", { data: [1] });
  return value;
}

clientsTest("a rejected message goes back, and the rest go on", async ({ at, start, open }) => {
  const got = [], rejected = [];
  await start({ afterReceive, onSession: recording(got), methods: { ping: () => "pong" } });
  await using client = open({ onRejected: (message) => rejected.push(message) });
  await sendAll(client, [0, "bad", 1, "rude", 2]);
  await until(() => rejected.length === 2 && got.length === 3);
  assert.deepEqual([got, await client.call("ping"), client.stats.reconnects], [
    range(3),
    "pong",
    0,
  ]);
  assert.deepEqual(
    rejected.map(({ channel, value, error }) => [channel, value, error.code, error.data]),
    [["", "bad", "internal", undefined], ["", "rude", "rude", [1]]],
  );
  assert.doesNotMatch(rejected[0].error.message, /secret/);
  assert.deepEqual(
    at.errors.map((
      error,
    ) => [error instanceof RejectedError, error.isReturned, error.cause.message]),
    [[true, true, "the secret schema says no"], [true, true, "mind your words"]],
  );
});

storesTest(
  "a bad message among 200 is told to someone, though its sender closes",
  async (given) => {
    const { at, start } = given;
    const got = [], rejected = [];
    await start({ afterReceive, onSession: recording(got) });
    const client = await at.connect({ onRejected: ({ value }) => rejected.push(value) });
    await client.sendAll([...range(100), "bad", ...range(100)]);
    await client.close();
    await until(() => got.length === 200);
    const kept = at.errors.filter(({ isReturned }) => !isReturned).map(({ value }) => value);
    assert.deepEqual([...rejected, ...kept], ["bad"]);
    if (given.kind === "memory") assert.deepEqual(kept, []);
  },
);

storesTest(
  "one whose sender has gone is reported at each start until it is discarded",
  async (given) => {
    const { at, start, kind } = given;
    const first = await start({ afterReceive });
    const client = await at.connect();
    await client.sendAll(["bad", "good"]);
    await client.close();
    assert.deepEqual(await Array.fromAsync(await first.next()), ["good"]);
    await first.shutdown();
    const second = await start({ afterReceive });
    await until(() => at.errors.length === 2);
    assert.deepEqual(
      at.errors.map(({ value, isReturned }) => [value, isReturned]),
      Array(2).fill(["bad", false]),
    );
    await at.errors[1].discard();
    await second.shutdown();
    await (await start({ afterReceive })).shutdown();
    assert.equal(at.errors.length, 2);
    if (kind === "sqlite") assert.deepEqual(inspectStore(at.file("server")), []);
  },
  STORED,
);

for (const returns of [true, false]) {
  const fate = returns ? "reaches its sender after a restart" : "stays here if the session is lost";
  storesTest(`one that is rejected with no link ${fate}`, async ({ at, start }) => {
    const rejected = [];
    const first = await start({ afterReceive });
    const client = await at.connect({ onRejected: ({ value }) => rejected.push(value) });
    await client.sendAll(["bad", "good"]);
    await client.flush();
    await goOffline({ proxy: at.proxy, client });
    await take(await first.next(), 1);
    await first.shutdown();
    const second = await start({ afterReceive, isHidden: !returns });
    const session = await second.next();
    if (!returns) session.abort();
    await until(() => rejected.length + at.errors.length === 2);
    assert.deepEqual(returns ? rejected : [at.errors[1].value], ["bad"]);
  }, STORED);
}

clientsTest(
  "a rejected letter goes to onUndelivered, and a broadcast to onRejected",
  async (given) => {
    const undelivered = [], rejected = [];
    const server = await given.start({
      ...BY_NAME,
      onUndelivered: (letter) => undelivered.push(letter),
      onRejected: ({ value }, { user }) => rejected.push([user, value]),
    });
    for (const value of [1, "bad", 2]) await server.user("ada").send(value);
    await using client = given.open({ credentials: "ada", afterReceive });
    assert.deepEqual(await take(client.messages(), 2), [1, 2]);
    await server.group("all").add(await server.next());
    for (const value of ["rude", 3]) await server.group("all").send(value);
    assert.deepEqual(await take(client.messages(), 1), [3]);
    await until(() => rejected.length > 0 && undelivered.length > 0);
    assert.deepEqual(undelivered, [{ user: "ada", channel: "", value: "bad" }]);
    assert.deepEqual(rejected, [["ada", "rude"]]);
  },
);

test("the largest message comes back whole, as it was before the hook changed it", async () => {
  const rejected = Promise.withResolvers();
  await using t = await pair({
    both: { maxMessageBytes: 100 * KiB },
    client: { onRejected: rejected.resolve },
    server: {
      afterReceive(value) {
        value.pop();
        throw new RemoteError("é".repeat(5_000), "large", { data: pattern(90 * KiB) });
      },
    },
  });
  const value = [pattern(100 * KiB - 6)];
  const reading = Array.fromAsync(t.peer.channel("side"));
  await t.client.channel("side").send(value);
  const { error, ...message } = await rejected.promise;
  assert.deepEqual([message, error.code], [{ channel: "side", value }, "large"]);
  await t.client.close();
  assert.deepEqual(await reading, []);
});

storesTest("a handler that runs again rejects nothing twice", async ({ at, start }) => {
  const batches = [], rejected = [];
  async function onSession(session) {
    for await (const batch of session.batches()) {
      if (batches.push(batch) === 1) throw new Error("once");
    }
  }
  await start({ afterReceive, onSession });
  const client = await at.connect({ onRejected: ({ value }) => rejected.push(value) });
  await client.sendAll([1, "bad", 2]);
  await until(() => batches.length === 3);
  await client.close();
  assert.deepEqual([batches, rejected], [[[1], [1], [2]], ["bad"]]);
}, STORED);

test("a rejected letter comes again after onUndelivered throws", async () => {
  using clock = new SteadyClock();
  await using at = site(clock);
  const values = [];
  const onUndelivered = ({ value }) => assert.ok(values.push(value) > 1);
  const options = { heartbeatMs: Infinity };
  const server = await at.serve({ ...BY_NAME, ...options, onUndelivered });
  for (const value of ["bad", 1]) await server.user("ada").send(value);
  await take(await at.connect({ ...options, credentials: "ada", afterReceive }), 1);
  await until(() => (clock.advance(1_000), values.length === 2));
  assert.deepEqual(values, ["bad", "bad"]);
});
