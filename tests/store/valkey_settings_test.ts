/** The Valkey store on servers, users and lines that are not the easy case. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import { inspect } from "node:util";
import { valkeyStore } from "../../store/valkey.ts";
import { parseAddress } from "../../store/valkey/address.ts";
import { layoutOf } from "../../store/valkey/layouts.ts";
import { Router } from "../../store/valkey/router.ts";
import { Script } from "../../store/valkey/script.ts";
import { bytes, change, claim, entry, open, setRecord } from "../support/store_conformance.ts";
import { slowLine, startValkey, valkeyMissing } from "../support/valkey.ts";

const SILENCE_MS = 400;
const LENGTH = new Script("return #ARGV[1]");
const FILL = new Script("return string.rep('x', ARGV[1])");
const connect = async (url, options) => open(await valkeyStore(url, options));
const append = (size) => ({ ...setRecord("x"), append: [entry(0, new Uint8Array(size))] });
const broadcast = { channel: "", except: [], bytes: bytes("x") };

function test(behaviour, body) {
  Deno.test(`valkey: ${behaviour}`, { ignore: valkeyMissing }, async () => {
    await using valkey = await startValkey(["--appendonly", "no"]);
    await body(valkey);
  });
}

async function impatient(url, silenceMs = SILENCE_MS) {
  const layout = layoutOf({ addresses: [parseAddress(url)], prefix: "" });
  const router = new Router(layout, { retryMs: 10, silenceMs, replicas: 0 });
  await router.open();
  return Object.assign(router.routes[0], { [Symbol.dispose]: () => router.close() });
}

/** Makes the user that the manual gives, with further `rules`, and returns its URL. */
async function documentedUser(valkey, ...rules) {
  const page = readFileSync(new URL("../../docs/scaling.md", import.meta.url), "utf8");
  await valkey.command(...page.match(/ACL SETUSER[^`]+/)[0].trim().split(/\s+/), ...rules);
  return `valkey://holdfast:PASSWORD@127.0.0.1:${valkey.port}/1`;
}

async function readAllAtOnce(user, count, size) {
  const owners = await Promise.all(Array.from({ length: count }, (_, n) => claim(user, `${n}`)));
  for (const owner of owners) await owner.commit(append(size));
  for (const [page] of await Promise.all(owners.map((owner) => owner.read("out", 0, 1)))) {
    assert.equal(page.length, size);
  }
}

test("a Valkey that evicts is refused, with the setting to change", async (valkey) => {
  await valkey.command("CONFIG", "SET", "maxmemory-policy", "volatile-lru");
  await valkeyStore(valkey.url);
  await valkey.command("CONFIG", "SET", "maxmemory", "100mb");
  await assert.rejects(
    valkeyStore(valkey.url),
    /is volatile-lru.*set maxmemory-policy to noeviction/,
  );
  await valkey.command("CONFIG", "SET", "maxmemory-policy", "noeviction");
  await valkeyStore(valkey.url);
});

test("the rights that replicas need are named at the start", async (valkey) => {
  await assert.rejects(
    valkeyStore(await documentedUser(valkey, "-info", "-wait")),
    /add \+info \+wait /,
  );
  const url = await documentedUser(valkey, "-wait");
  await assert.rejects(valkeyStore(url), /add \+wait /);
  await valkeyStore(url, { replicas: 0 });
});

test("replies do not count against the limit for subscribers", async (valkey) => {
  await valkey.command("CONFIG", "SET", "client-output-buffer-limit", "pubsub 100kb 0 0");
  await using user = await connect(valkey.url);
  await readAllAtOnce(user, 10, 240_000);
});

test("replies that are too much at once are asked for a few at a time", async (valkey) => {
  await valkey.command("CONFIG", "SET", "client-output-buffer-limit", "normal 1mb 0 0");
  await using user = await connect(valkey.url);
  await readAllAtOnce(user, 30, 240_000);
});

test("a request or reply that can never fit fails, and the others go on", async (valkey) => {
  await using user = await connect(valkey.url);
  const [first, second] = [await claim(user, "first"), await claim(user, "second")];
  await first.commit(append(3_000_000));
  await valkey.command("CONFIG", "SET", "client-query-buffer-limit", "1mb");
  await valkey.command("CONFIG", "SET", "client-output-buffer-limit", "normal 1mb 0 0");
  await Promise.all([
    assert.rejects(second.commit(append(3_000_000)), /client-query-buffer-limit/),
    assert.rejects(first.read("out", 0, 1), /client-output-buffer-limit/),
    first.commit(setRecord("y")),
  ]);
});

test("a request and a reply that outlast the watchdog are not cut", async (valkey) => {
  await using line = slowLine(valkey, 1_000_000);
  using connection = await impatient(line.url);
  assert.equal(await connection.run(LENGTH, [], () => [Buffer.alloc(900_000)]), 900_000);
  assert.equal((await connection.run(FILL, [], () => [900_000])).length, 900_000);
  assert.equal(line.accepted, 2);
});

test("a request that shows no progress gets longer each time", async (valkey) => {
  await using line = slowLine(valkey, 10_000_000);
  using connection = await impatient(line.url, 200);
  line.delayMs = (chunk) => Buffer.from(chunk).includes("EVALSHA") ? 500 : 0;
  assert.equal(await connection.run(LENGTH, [], () => ["x"]), 1);
});

for (const [name, dead] of [["requests", 0], ["subscriptions", 1]]) {
  test(`an idle socket for ${name} that has gone silent is replaced`, async (valkey) => {
    await using line = slowLine(valkey, 10_000_000);
    using connection = await impatient(line.url);
    line.swallows = (number) => number === dead;
    await new Promise((resolve) => connection.onReconnect = resolve);
  });
}

test("a large request does not put off noticing that Valkey is gone", async (valkey) => {
  await using line = slowLine(valkey, 10_000_000);
  using connection = await impatient(line.url);
  line.swallows = (number) => number < 2;
  const start = performance.now();
  await connection.run(LENGTH, [], () => [Buffer.alloc(2_000_000)]);
  // The time that it is given while Valkey answers pings.
  assert.ok(performance.now() - start < 30_000);
});

test("a lease is kept through a commit that outlasts it", async (valkey) => {
  await using line = slowLine(valkey, 1_000_000);
  await using slow = await connect(line.url, { leaseMs: 600 });
  await using other = await connect(valkey.url, { leaseMs: 600 });
  const owner = await claim(slow, "k");
  let done = false;
  const committed = owner.commit(append(1_200_000)).finally(() => done = true);
  while (!done) assert.equal(await claim(other, "k"), undefined);
  await committed;
});

test("news of a takeover is not lost when it overtakes the claim's reply", async (valkey) => {
  await using line = slowLine(valkey, 1_000_000);
  await using slow = await connect(line.url);
  await using other = await connect(valkey.url);
  const first = await claim(other, "k");
  await first.commit(change({ records: [["state", new Uint8Array(400_000)]] }));
  const claiming = claim(slow, "k", { takeOver: true });
  await first.ended;
  await claim(other, "k", { takeOver: true });
  assert.equal((await (await claiming).ended).reason, "taken");
});

test("the rights in the manual are enough, and cover every script", async (valkey) => {
  await using user = await connect(await documentedUser(valkey));
  const first = await claim(user, "k", { keepMs: Infinity });
  await first.commit(append(1));
  const second = await claim(user, "k", { takeOver: true });
  await first.ended;
  await second.read("out", 0, 1);
  await second.release();
  assert.deepEqual(await user.unowned(""), ["k"]);
  await (await claim(user, "k")).erase();
  const cursor = await user.groups.join("g", "m");
  const { promise, resolve } = Promise.withResolvers();
  const stop = user.groups.watch("g", resolve);
  await promise;
  stop();
  await user.groups.publish("g", broadcast);
  await user.groups.advance("g", ["m"], (await user.groups.read("g", cursor, 1))[0].cursor);
  await user.groups.leave("g", "m");
  await user.close();
  assert.deepEqual(await valkey.command("ACL", "LOG"), []);

  const page = readFileSync(new URL("../../docs/scaling.md", import.meta.url), "utf8");
  for (const [, name] of Script.all.map(({ source }) => source).join().matchAll(/call\('(\w+)/g)) {
    assert.match(page, new RegExp(`\\+${name}\\s`, "i"));
  }
});

test("a missing right is named", async (valkey) => {
  for (
    const [rule, cause] of [
      ["resetchannels", /refused SUBSCRIBE: NOPERM.*&holdfast:\*/],
      ["-subscribe", /refused SUBSCRIBE: NOPERM/],
      ["-evalsha", /NOPERM.*evalsha/],
    ]
  ) await assert.rejects(valkeyStore(await documentedUser(valkey, rule)), cause);
});

test("a subscription that is refused later stops neither commits nor broadcasts", async (valkey) => {
  await using user = await connect(await documentedUser(valkey));
  const owner = await claim(user, "k");
  await documentedUser(valkey, "-subscribe");
  let woken = Promise.withResolvers();
  user.groups.watch("g", () => woken.resolve());
  await woken.promise;
  woken = Promise.withResolvers();
  await owner.commit(setRecord("x"));
  await woken.promise;
});

test("a store opens on a full server, so that it can be drained", async (valkey) => {
  await valkey.command("CONFIG", "SET", "maxmemory", "1");
  await using user = await connect(valkey.url);
  await (await claim(user, "k")).erase();
});

test("commits wait while the server is a replica", async (valkey) => {
  await using primary = await startValkey();
  await using line = slowLine(valkey, 10_000_000);
  await using user = await connect(line.url);
  const owner = await claim(user, "k");
  // Paused, so that its empty data never replaces the replica's.
  primary.pause();
  await valkey.command("REPLICAOF", "127.0.0.1", `${primary.port}`);
  const { accepted } = line;
  const committed = owner.commit(setRecord("x"));
  while (line.accepted === accepted) await Promise.race([committed, valkey.command("PING")]);
  await valkey.command("REPLICAOF", "NO", "ONE");
  await committed;
});

Deno.test("valkey: a server that quotes the password does not get it into an error", async () => {
  for (
    const [reply, cause] of [
      ["ERR no such password as sesame", /no such password as \*\*\*/],
      ["ERR unknown command `HELLO`, with args beginning with: `AUTH`, `sesame`", /Redis 6\.2/],
    ]
  ) {
    using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
    const opening = valkeyStore(`valkey://:sesame@127.0.0.1:${listener.addr.port}`);
    const refused = assert.rejects(opening, (error) => {
      assert.match(error.message, cause);
      return !inspect(error).includes("sesame");
    });
    using socket = await listener.accept();
    await socket.read(new Uint8Array(1024));
    await socket.write(bytes(`-${reply}\r\n`));
    await refused;
  }
});
