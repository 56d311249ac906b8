/** What the Valkey store keeps when a primary or a replica goes. */
import assert from "node:assert/strict";
import { serve } from "../../mod.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { hasSettled } from "../support/barriers.ts";
import { until } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { claim, open, setRecord } from "../support/store_conformance.ts";
import { slowLine, startValkey } from "../support/valkey.ts";
import {
  DOWN_AFTER_MS,
  eventually,
  QUICK_SYNC,
  ValkeySentinels,
} from "../support/valkey_shards.ts";
import { keysOn, KINDS, storeOn, test, text, userOf } from "./shards.ts";

for (const [kind, Shards] of Object.entries(KINDS)) {
  test(`${kind}: a failover keeps every commit, unless replicas is 0`, async () => {
    await using shards = await Shards.start();
    const [[primary, key]] = await keysOn(shards);
    await using careful = await userOf(shards, { replicas: 1, prefix: "careful:" });
    await using usual = await userOf(shards, { prefix: "usual:" });
    await using hasty = await userOf(shards, { replicas: 0, prefix: "hasty:" });
    const outages = [];
    careful.onOutage = (cause) => outages.push(cause?.message);
    const [kept, lost] = [await claim(careful, key), await claim(hasty, key)];
    await lost.commit(setRecord("1"));
    const keptByDefault = await claim(usual, key);
    await kept.commit(setRecord("1"));

    const replica = await shards.replicaOf(primary);
    const mend = await shards.cutReplica(primary);
    await lost.commit(setRecord("2"));
    const committed = kept.commit(setRecord("2"));
    const committedByDefault = keptByDefault.commit(setRecord("2"));
    const read = careful.peek(key, "state");
    await until(() => outages.length > 0);
    assert.match(outages[0], /has 0 replicas that keep up, and the option replicas is 1/);
    for (const answer of [committed, committedByDefault, read]) {
      assert.equal(await hasSettled(answer), false);
    }

    await primary.stop();
    await mend();
    await eventually(async () => await replica.info("role") === "master");
    assert.equal((await lost.ended).reason, "data-lost");
    // The new primary has no replica yet, which holds up only a store that demands one.
    await committedByDefault;
    assert.equal(text(await usual.peek(key, "state")), "2");
    assert.equal(await hasSettled(committed), false);
    await primary.start();
    await committed;
    assert.equal(text(await read), "2");
    await until(() => outages.length > 1 && outages.at(-1) === undefined);
    assert.equal(outages.length, 2, "it was said to be back while it had no replica");
  });

  test(`${kind}: commits outwait a failover when a replica drops out, and then go on`, async () => {
    await using shards = await Shards.start();
    const [[primary, key]] = await keysOn(shards);
    const events = [];
    await using server = await serve([], {
      store: await storeOn(shards),
      onEvent: (event) => events.push(event),
    });
    await (await shards.replicaOf(primary)).stop();
    const startedAt = performance.now();
    await server.feed(key).append(1);
    assert.ok(performance.now() - startedAt > DOWN_AFTER_MS);
    await until(() => events.at(-1)?.type === "store-back");
    assert.deepEqual(events.map(({ type }) => type), ["store-gone", "replica-lost", "store-back"]);
    assert.match(events[1].cause, /has 0 replicas that keep up, and it had 1; it is still the/);
  });
}

test("sentinel: commits do not go on without a replica while most Sentinels are silent", async () => {
  await using shards = await ValkeySentinels.start();
  await using user = await userOf(shards);
  const owner = await claim(user, "k");
  const [primary] = await shards.primaries();
  const dials = async () =>
    Number(await primary.info("cmdstat_script.load").then((text) => /\d+/.exec(text)));
  const before = await dials();
  const cutOff = [await shards.replicaOf(primary), ...shards.sentinels.slice(1)];
  await Promise.all(cutOff.map((node) => node.stop()));
  const committed = owner.commit(setRecord("1"));
  // It dials again when a failover has had its time, and it cannot be sure of the primary.
  await eventually(async () => await dials() > before);
  assert.equal(await hasSettled(committed), false);
  await cutOff[0].start();
  await cutOff[0].command("REPLICAOF", "127.0.0.1", `${primary.port}`);
  await committed;
});

test("behind a plain URL, commits wait for a replica that joins, and follow its promotion", async () => {
  await using primary = await startValkey(QUICK_SYNC);
  await using replica = await startValkey();
  await using proxy = startProxy(`tcp://127.0.0.1:${primary.port}`);
  await using user = await open(await valkeyStore(proxy.url.replace("tcp:", "valkey:")));
  const owner = await claim(user, "k");
  await primary.command("CONFIG", "RESETSTAT");
  await replica.command("REPLICAOF", "127.0.0.1", `${primary.port}`);
  await eventually(() => owner.commit(setRecord("1")).then(() => primary.info("cmdstat_wait")));
  const outage = new Promise((resolve) => user.onOutage = resolve);
  await replica.command("REPLICAOF", "NO", "ONE");
  const committed = owner.commit(setRecord("2"));
  await outage;
  assert.equal(await hasSettled(committed), false);
  proxy.retarget(`tcp://127.0.0.1:${replica.port}`);
  await primary.stop();
  await committed;
  assert.equal(text(await user.peek("k", "state")), "2");
});

test("sentinel: a server that starts while a replica is missing waits as the others do", async () => {
  await using shards = await ValkeySentinels.start();
  await using early = await userOf(shards);
  const owner = await claim(early, "k");
  await owner.commit(setRecord("1"));
  await (await shards.replicaOf((await shards.primaries())[0])).stop();
  const startedAt = performance.now();
  await using late = await userOf(shards);
  await (await claim(late, "other")).commit(setRecord("1"));
  assert.ok(performance.now() - startedAt > DOWN_AFTER_MS);
});

test("a replica that is over a second behind slows commits, and is not given up", async () => {
  await using primary = await startValkey(QUICK_SYNC);
  await using replica = await startValkey();
  await using line = slowLine(primary, 1e7);
  await using user = await open(await valkeyStore(primary.url));
  const owners = [await claim(user, "a"), await claim(user, "b")];
  await primary.command("CONFIG", "RESETSTAT");
  await replica.command("REPLICAOF", "127.0.0.1", new URL(line.url).port);
  const commit = (owner) => owner.commit(setRecord("1"));
  await eventually(() => commit(owners[0]).then(() => primary.info("cmdstat_wait")));
  const lost = [];
  user.onReplicaLost = (cause) => lost.push(cause);
  line.delayMs = () => 550;
  await Promise.all(owners.map((owner) => commit(owner).then(() => commit(owner))));
  assert.deepEqual(lost, []);
});

test("a primary that is not set up safely after a reconnect is reported, once", async () => {
  await using primary = await startValkey();
  const errors = [];
  await using server = await serve([], {
    store: await valkeyStore(primary.url),
    onError: (error) => errors.push(error.message),
  });
  await primary.command("ACL", "SETUSER", "default", "-info");
  for (const number of [1, 2]) {
    await primary.command("CLIENT", "KILL", "TYPE", "normal");
    await server.feed("f").append(number);
  }
  assert.equal(errors.length, 1);
  assert.match(errors[0], /can lose acknowledged messages: the user lacks rights.*\+info/);
  await primary.command("ACL", "SETUSER", "default", "+info");
});
