/** The Valkey store on a cluster, behind Sentinels, and with replicas. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { connect as dial } from "node:net";
import { inspect } from "node:util";
import { serve } from "../../mod.ts";
import { inspectValkeyStore, valkeyStore } from "../../store/valkey.ts";
import { parseAddress } from "../../store/valkey/address.ts";
import { layoutOf } from "../../store/valkey/layouts.ts";
import { partitionOf, partitionPrefixes, SLOTS } from "../../store/valkey/partitions.ts";
import { hasSettled } from "../support/barriers.ts";
import { logConformance } from "../support/log_conformance.ts";
import { range, take, test as timed, until } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { site } from "../support/site.ts";
import {
  bytes,
  claim,
  entry,
  open,
  setRecord,
  storeConformance,
} from "../support/store_conformance.ts";
import { freePort, startValkey, Valkey, valkeyMissing } from "../support/valkey.ts";
import {
  DOWN_AFTER_MS,
  eventually,
  QUICK_SYNC,
  ValkeyCluster,
  ValkeySentinels,
} from "../support/valkey_shards.ts";

const KINDS = { cluster: ValkeyCluster, sentinel: ValkeySentinels };
const test = (name, body) =>
  valkeyMissing ? Deno.test.ignore(name, () => {}) : timed(name, body, 300_000);
const storeOn = ({ urls, options }, more) => valkeyStore(urls, { ...options, ...more });
const userOf = async (shards, more) => open(await storeOn(shards, more));
const text = (record) => new TextDecoder().decode(record);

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

/** A key of each primary's. */
async function keysOn(shards) {
  const primaries = await shards.primaries();
  if (!shards.options.cluster) return [[primaries[0], "k"]];
  const has = (node, key) =>
    node.command("EXISTS", partitionPrefixes("")[partitionOf(key)]).then(() => true, () => false);
  return await Promise.all(primaries.map(async (node) => {
    for (let at = 0;; at++) if (await has(node, `k${at}`)) return [node, `k${at}`];
  }));
}

for (const [kind, Shards] of Object.entries(KINDS)) {
  test(`${kind}: the conformance suites pass`, async () => {
    await using shards = await Shards.start();
    await conform(shards);
  });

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

test("cluster: scripts touch only the keys that they declare, and tags have their slots", async () => {
  await using shards = await ValkeyCluster.start();
  const [first] = shards.nodes;
  const slots = [];
  for (const prefix of partitionPrefixes("p:")) {
    slots.push(await first.command("CLUSTER", "KEYSLOT", prefix));
  }
  assert.deepEqual(slots, SLOTS);
  assert.deepEqual(["", "a", "session/é"].map(partitionOf), [26, 6, 25]);

  const monitors = await Promise.all((await shards.primaries()).map(async ({ port }) => {
    const monitor = { socket: dial(port, "127.0.0.1").setEncoding("latin1"), text: "" };
    monitor.socket.on("data", (chunk) => monitor.text += chunk).write("MONITOR\r\n");
    await once(monitor.socket, "data");
    return monitor;
  }));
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
  await Promise.all(monitors.map(({ socket }) => once(socket.destroy(), "close")));
  let touched = 0;
  for (const { text } of monitors) {
    let declared = [];
    for (const line of text.split("\r\n").slice(0, -1)) {
      const [command, ...words] = Array.from(
        line.matchAll(/"((?:[^"\\]|\\.)*)"/g),
        ([, word]) => word,
      );
      if (command === "EVALSHA") declared = words.slice(2, 2 + Number(words[1]));
      if (!line.includes(" lua] ") || command === "PUBLISH") continue;
      const keys = /EXISTS|UNLINK/.test(command) ? words : words.slice(0, 1);
      assert.deepEqual(keys.filter((key) => !declared.includes(key)), [], line);
      touched += keys.length;
    }
  }
  assert.ok(touched > 10_000);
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
