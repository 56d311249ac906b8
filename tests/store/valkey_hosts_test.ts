/** The Valkey store as hosts leave it: demoted, full, emptied, or strict about scripts. */
import assert from "node:assert/strict";
import { valkeyStore } from "../../store/valkey.ts";
import { hasSettled } from "../support/barriers.ts";
import { BY_NAME, clusterTest as test } from "../support/cluster.ts";
import { KiB, MiB, range, take, until } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { bytes, open } from "../support/store_conformance.ts";
import { startValkey } from "../support/valkey.ts";
import { watchScripts } from "../support/valkey_monitor.ts";

const ROOMY = { maxBytes: Infinity, maxTotalBytes: Infinity };
const NO_STEPS = { expired: [], cursors: [], left: [], acknowledged: [] };

test("a plain URL that leads to an empty replica is waited out", async ({ at, valkey }) => {
  await using old = await startValkey();
  await old.command("REPLICAOF", "127.0.0.1", "1");
  await using address = startProxy(`tcp://127.0.0.1:${valkey.port}`);
  const store = await valkeyStore(address.url.replace("tcp", "valkey"));
  const first = await at.serve({ store });
  const client = await at.connect();
  const events = [];
  const second = await at.serve({
    store,
    isHidden: true,
    onEvent: ({ type }) => events.push(type),
  });
  at.proxy.refuse();
  await first.shutdown();
  address.retarget(`tcp://127.0.0.1:${old.port}`);
  address.cut();
  await until(() => events.includes("store-gone"));
  const { accepted } = at.proxy;
  at.route(second.url);
  await until(() => at.proxy.accepted > accepted);
  const seen = address.accepted;
  await until(() => address.accepted > seen + 4);
  address.retarget(`tcp://127.0.0.1:${valkey.port}`);
  await client.send("still here");
  assert.deepEqual(await take(await second.next(), 1), ["still here"]);
  assert.deepEqual(at.errors, []);
});

test("a primary that is demoted under an open connection answers nothing", async ({ valkey }) => {
  await using user = await open(await valkeyStore(valkey.url));
  const outages = [];
  user.onOutage = (cause) => outages.push(cause);
  await valkey.command("REPLICAOF", "127.0.0.1", "1");
  const reads = [
    user.peek("k", "state"),
    user.groups.publish("g", { channel: "", except: [], bytes: bytes("x") }),
    user.feeds.read("f", "first", 1),
    user.mailboxes.read("u", "m", 0, 1),
  ];
  await until(() => outages.length > 0);
  assert.equal(await hasSettled(Promise.any(reads)), false);
  await valkey.command("REPLICAOF", "NO", "ONE");
  await Promise.all(reads);
});

test("a user with no password is still that user", async ({ valkey }) => {
  await valkey.command("ACL", "SETUSER", "app", "on", "nopass", "~*", "&*", "+@all");
  await valkey.command("ACL", "SETUSER", "locked", "on", ">secret", "~*", "&*", "+@all");
  await using _ = await open(await valkeyStore(valkey.url.replace("//", "//app@")));
  assert.match(String(await valkey.command("CLIENT", "LIST")), /user=app/);
  await assert.rejects(valkeyStore(valkey.url.replace("//", "//locked@")), /WRONGPASS/);
});

test("outside a cluster too, scripts declare every key", async ({ at, valkey, start }) => {
  const stop = await watchScripts(valkey);
  const [a, b] = [await start(BY_NAME), await start(BY_NAME)];
  const client = await at.connect({ credentials: "ada", onLost() {} });
  await b.group("g").add(await b.next());
  await a.group("g").send(1);
  await a.user("ada").send(2);
  await a.feed("f").append(3);
  at.route(a.url);
  at.proxy.cut();
  await a.next();
  await take(client, 2);
  await b.shutdown();
  await a.user("ada").abort();
  const { touched, undeclared } = await stop();
  assert.deepEqual(undeclared, []);
  assert.ok(touched > 200);
});

test("no script's work grows with the size of a log", async ({ valkey }) => {
  const COUNT = 12_000;
  await using user = await open(await valkeyStore(valkey.url));
  const { feeds, groups, mailboxes } = user;
  const thousands = async (step) => {
    for (const _ of range(COUNT / 1000)) await step(range(1000).map(() => bytes("x")));
  };
  const rule = { maxMessages: Infinity, maxBytes: COUNT, ttlMs: 60_000 };
  await thousands((messages) => feeds.write("f", { messages, rule }));
  const cursor = await groups.join("g", "slow");
  await thousands((messages) =>
    Promise.all(messages.map((bytes) => groups.publish("g", { channel: "", except: [], bytes })))
  );
  await groups.join("g", "late");
  for (const member of ["fast", "slow"]) await mailboxes.join("u", member);
  await thousands((all) => mailboxes.post("u", all.map((bytes) => ({ bytes, ttlMs: 1e6 })), ROOMY));
  const { letters, through } = await mailboxes.read("u", "fast", 0, Infinity);

  const stop = await watchScripts(valkey);
  await feeds.write("f", { messages: [new Uint8Array(COUNT)], rule });
  assert.equal((await feeds.read("f", Infinity, Infinity)).messages.length, 1);
  assert.ok((await groups.read("g", cursor, Infinity)).length > 0);
  await groups.leave("g", "slow");
  assert.ok(await valkey.command("HLEN", "holdfast:{g:g}:log") < 10);
  const acknowledged = letters.map(({ number }) => number);
  await mailboxes.update("u", { ...NO_STEPS, acknowledged, cursors: [["fast", through]] }, ROOMY);
  await valkey.command("DEL", "holdfast:{m:u}:acknowledged");
  await mailboxes.update("u", { ...NO_STEPS, left: ["slow"] }, ROOMY);
  assert.equal(await valkey.command("EXISTS", "holdfast:{m:u}:letters", "holdfast:mail:due"), 0);
  const { longest } = await stop();
  assert.ok(longest < 16_000, `one script ran ${longest} commands`);
});

test("mail leaves Valkey room, and is delivered even when that is full", async (given) => {
  const { at, valkey, start } = given;
  await valkey.command("CONFIG", "SET", "maxmemory", `${16 * MiB}`);
  const server = await start(BY_NAME);
  let accepted = 0;
  await assert.rejects(async () => {
    for (;; accepted++) await server.user("ada").send([accepted, new Uint8Array(20 * KiB)]);
  }, /half of Valkey's memory \(maxmemory\)/);
  await valkey.command("CONFIG", "SET", "maxmemory", `${4 * MiB}`);
  const client = await at.connect({ credentials: "ada" });
  assert.deepEqual((await take(client, accepted)).map(([number]) => number), range(accepted));
  assert.deepEqual(at.errors, []);
});

test("tiny letters to many users leave it room too", async ({ valkey, start }) => {
  await valkey.command("CONFIG", "SET", "maxmemory", `${8 * MiB}`);
  const server = await start(BY_NAME);
  await assert.rejects(async () => {
    while (true) await Promise.all(range(200).map(() => server.user(crypto.randomUUID()).send(1)));
  }, { name: "BufferFullError" });
  assert.ok(await valkey.info("used_memory") < 7 * MiB);
});

test("a Valkey that comes back empty is reported, and one that does not is not", async (given) => {
  const { at, valkey } = given;
  const server = await at.serve({ store: await valkeyStore(valkey.url, { leaseMs: 200 }) });
  await server.user("ada").send("letter");
  await valkey.restart();
  await server.user("ada").send("letter");
  assert.deepEqual(at.errors, []);
  await valkey.wipe();
  await until(() => at.errors.length > 0);
  assert.match(at.errors[0].message, /has lost its data: .* letters/);
});
