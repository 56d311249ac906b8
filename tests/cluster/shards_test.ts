/** The Valkey store on a cluster, and behind Sentinels. */
import assert from "node:assert/strict";
import { inspect } from "node:util";
import { serve } from "../../mod.ts";
import { inspectValkeyStore, valkeyStore } from "../../store/valkey.ts";
import { parseAddress } from "../../store/valkey/address.ts";
import { layoutOf } from "../../store/valkey/layouts.ts";
import { partitionOf, partitionPrefixes, SLOTS } from "../../store/valkey/partitions.ts";
import { hasSettled } from "../support/barriers.ts";
import { logConformance } from "../support/log_conformance.ts";
import { range, take, until } from "../support/pair.ts";
import { site } from "../support/site.ts";
import { bytes, claim, entry, setRecord, storeConformance } from "../support/store_conformance.ts";
import { freePort, startValkey, Valkey } from "../support/valkey.ts";
import { watchScripts } from "../support/valkey_monitor.ts";
import { eventually, ValkeyCluster, ValkeySentinels } from "../support/valkey_shards.ts";
import { keysOn, KINDS, storeOn, test, text, userOf } from "./shards.ts";

/** Runs both suites on servers that they share, each case under a prefix of its own. */
async function conform(shards) {
  const cases = [];
  const define = (name, _, body) => cases.push([name, body]);
  let prefixes = 0;
  const newStore = () => storeOn(shards, { replicas: 1, prefix: `${prefixes++}:` });
  storeConformance(
    "store",
    async () => ({ store: await newStore(), [Symbol.dispose]() {} }),
    false,
    define,
  );
  logConformance(
    "logs",
    async () => {
      const store = await newStore();
      const [a, b] = [await store.open(), await store.open()];
      return { a, b, [Symbol.asyncDispose]: () => Promise.all([a.close(), b.close()]) };
    },
    false,
    define,
  );
  assert.ok(cases.length > 15);
  for (const [name, body] of cases) {
    await body().catch((cause) => assert.fail(`${name}: ${inspect(cause)}`));
  }
}

for (const [kind, Shards] of Object.entries(KINDS)) {
  test(`${kind}: the conformance suites pass`, async () => {
    await using shards = await Shards.start();
    await conform(shards);
  });
}

test("cluster: scripts touch only the keys that they declare, and tags have their slots", async () => {
  await using shards = await ValkeyCluster.start();
  const [first] = shards.nodes;
  const slots = [];
  for (const prefix of partitionPrefixes("p:")) {
    slots.push(await first.command("CLUSTER", "KEYSLOT", prefix));
  }
  assert.deepEqual(slots, SLOTS);
  assert.deepEqual(["", "a", "session/é"].map(partitionOf), [26, 6, 25]);

  const monitors = await Promise.all((await shards.primaries()).map(watchScripts));
  await conform(shards);
  {
    await using at = site();
    const start = async () =>
      at.serve({
        store: await storeOn(shards, { prefix: "0:" }),
        onLost() {},
        userOf: () => "ada",
      });
    const [a, b] = [await start(), await start()];
    const client = await at.connect();
    await b.group("g").add(await b.next());
    await a.group("g").send(1);
    await take(client, 1);
    await b.shutdown({ timeoutMs: 0 });
    assert.equal(await a.user("ada").abort(), 1);
  }
  const found = await Promise.all(monitors.map((stop) => stop()));
  assert.deepEqual(found.flatMap(({ undeclared }) => undeclared), []);
  assert.ok(found.reduce((sum, { touched }) => sum + touched, 0) > 10_000);
});

test("cluster: a partition waits while its slot is half moved, and the others go on", async () => {
  await using shards = await ValkeyCluster.start();
  await using user = await userOf(shards, { replicas: 1 });
  const [[from, key], [to, otherKey]] = await keysOn(shards);
  const [owner, other] = [await claim(user, key), await claim(user, otherKey)];
  await owner.commit({ ...setRecord("1"), append: [entry(0, bytes("a"))] });
  const outages = [];
  user.onOutage = (cause) => outages.push(cause?.message);
  let woken = 0;
  user.feeds.watch(key, () => woken++);

  const slot = `${SLOTS[partitionOf(key)]}`;
  const [source, target] = await Promise.all(
    [from, to].map((node) => node.command("CLUSTER", "MYID")),
  );
  await to.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source);
  await from.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target);
  const committed = owner.commit({ ...setRecord("2"), append: [entry(1, bytes("b"))] });
  for (const name of await from.command("CLUSTER", "GETKEYSINSLOT", slot, "1000")) {
    await from.command("MIGRATE", "127.0.0.1", `${to.port}`, name, "0", "5000");
    await other.commit(setRecord(name));
    assert.equal(await hasSettled(committed), false);
  }
  await until(() => outages.length > 0);
  assert.match(outages[0], /refused: (TRYAGAIN|ASK)/);
  await other.release();
  assert.deepEqual((await Array.fromAsync(user.unownedPages(""))).flat(), [otherKey]);
  assert.deepEqual((await user.mailboxes.takeOverdue(0)).letters, []);
  for (const node of [to, from]) await node.command("CLUSTER", "SETSLOT", slot, "NODE", target);
  await committed;
  assert.deepEqual((await owner.read("out", 0, 99)).map(text), ["a", "b"]);
  await until(() => woken > 0 && outages.at(-1) === undefined);
});

test("cluster: 1,000 sessions spread over the primaries, and a dead server's over the others", async () => {
  await using shards = await ValkeyCluster.start();
  await using at = site();
  const start = async (more) => at.serve({ store: await storeOn(shards, more) });
  const first = await start();
  const clients = [];
  for (const _ of range(20)) {
    clients.push(...await Promise.all(range(50).map(() => at.connect({}, first.url))));
  }
  await Promise.all(clients.map((client) => client.send("x").then(() => client.flush())));
  const commits = await shards.commits();
  const shares = commits.map((count) => count / commits.reduce((a, b) => a + b));
  console.log({ shares });
  assert.ok(shares.length === 3 && shares.every((share) => share > 0.25 && share < 0.5));
  assert.equal((await inspectValkeyStore(shards.urls, shards.options)).length, 1_000);

  const heirs = [await start(), await start(), await start()];
  await first.shutdown();
  await until(() => heirs.reduce((sum, { sessions }) => sum + sessions.size, 0) === 1_000);
  const adopted = heirs.map(({ sessions }) => sessions.size);
  console.log({ adopted });
  assert.ok(adopted.every((count) => count > 100));
  assert.deepEqual(at.errors, []);
});

test("the wrong kind of URL or option gets an error that names the right one", async () => {
  await using cluster = await ValkeyCluster.start();
  await using sentinels = await ValkeySentinels.start();
  const [node, sentinel, plain] = [cluster.urls[0], sentinels.urls[0], sentinels.nodes[0].url];
  const dead = `valkey://:secret@127.0.0.1:${freePort()}`;
  for (
    const [urls, options, cause] of [
      [node, {}, /one node of a cluster \(set the option cluster\)/],
      [sentinel, {}, /a Sentinel \(give the primary's name as the option sentinel\)/],
      [plain, { cluster: true }, /cluster support disabled/],
      [sentinel, { sentinel: "other" }, /where "other" is.*No such master/],
      [dead, { cluster: true }, /ECONNREFUSED/],
      [[plain, plain], {}, /several Valkey URLs need the option cluster or sentinel/],
      [[sentinel, `${sentinel}/2`], { sentinel: "main" }, /differ in their database/],
      [[], { cluster: true }, /is empty/],
      [node, { cluster: true, sentinel: "main" }, /not both/],
      [node, { cluster: "yes" }, /cluster must be true or false, not 'yes'/],
    ]
  ) {
    for (const use of [valkeyStore, inspectValkeyStore]) {
      await assert.rejects(
        use(urls, options),
        (error) => cause.test(error.message) && !inspect(error).includes("secret"),
      );
    }
  }
  await assert.rejects(valkeyStore(plain, { replicas: 0.5 }), /replicas must be a whole number/);
  await assert.rejects(valkeyStore(plain, { replicas: 2 }), /has 1 replicas that keep up/);
  await valkeyStore([dead, node], { cluster: true });
  // The Sentinels do not know the primary's user.
  await sentinels.nodes[0].command("ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all");
  await valkeyStore(
    [`${dead}/2`, `${sentinel.replace("//", "//app:secret@")}/2`],
    sentinels.options,
  );
});

test("a Sentinel that is behind is not believed when the others fall silent", async () => {
  await using stack = new AsyncDisposableStack();
  const [old, current] = [stack.use(await startValkey()), stack.use(await startValkey())];
  const sentinels = [old, current].map(({ port }, epoch) =>
    stack.use(
      new Valkey(
        [],
        `sentinel monitor main 127.0.0.1 ${port} 2\nsentinel config-epoch main ${epoch}\n`,
      ),
    )
  );
  await Promise.all(sentinels.map((sentinel) => sentinel.start()));
  const addresses = sentinels.map(({ url }) => parseAddress(url));
  const layout = layoutOf({ addresses, prefix: "", sentinel: "main" });
  stack.defer(() => layout.close());
  assert.equal((await layout.locate())[0].port, current.port);
  await sentinels[1].stop();
  assert.equal((await layout.locate())[0].port, current.port);
});

test("a plain URL still works on a cluster of one node", async () => {
  await using valkey = await startValkey([
    "--cluster-enabled",
    "yes",
    "--cluster-port",
    `${freePort()}`,
  ]);
  await valkey.command("CLUSTER", "ADDSLOTS", ...range(16_384).map(String));
  await eventually(async () =>
    String(await valkey.command("CLUSTER", "INFO")).includes("state:ok")
  );
  await using server = await serve([], {
    store: await valkeyStore(valkey.url),
    onError: assert.ifError,
  });
  await server.user("ada").send(1);
  await server.feed("f").append(1);
  assert.deepEqual(await Array.fromAsync(server.listSessions()), []);
});
