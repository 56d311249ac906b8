import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { BROADCAST_STALL_MS, MAX_GROUP_LOG_BYTES } from "../../server_limits.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { hasSettled } from "../support/barriers.ts";
import { makeCertificates } from "../support/certificates.ts";
import { startProxy } from "../support/proxy.ts";
import {
  bytes,
  change,
  claim,
  entry,
  open,
  setRecord,
  storeConformance,
} from "../support/store_conformance.ts";
import { freePort, startValkey, valkeyMissing } from "../support/valkey.ts";

const leaseMs = 600;
/** With these, a restart goes back to the last SAVE. */
const FORGETFUL = ["--appendonly", "no"];
const connect = async (url) => open(await valkeyStore(url, { leaseMs }));
const proxyTo = (valkey, options) => startProxy(`tcp://127.0.0.1:${valkey.port}`, options);
const through = (proxy) => connect(proxy.url.replace("tcp:", "valkey:"));
const broadcast = (text, except = []) => ({ channel: "c\n", except, bytes: bytes(text) });
const texts = (entries) => entries.map((entry) => new TextDecoder().decode(entry.bytes ?? entry));

function test(behaviour, body, args = []) {
  Deno.test(`valkey: ${behaviour}`, { ignore: valkeyMissing }, async () => {
    await using valkey = await startValkey(args);
    await using user = await connect(valkey.url);
    await body(valkey, user);
  });
}

storeConformance("valkey", async () => {
  const valkey = await startValkey();
  const store = await valkeyStore(valkey.url);
  return { store, [Symbol.asyncDispose]: () => valkey[Symbol.asyncDispose]() };
}, valkeyMissing);

test("errors name the cause and never the password", async (valkey) => {
  await valkey.command("ACL", "SETUSER", "app", "on", ">p@ss", "~*", "&*", "+@all");
  await valkeyStore(`redis://app:p%40ss@127.0.0.1:${valkey.port}/2`);
  for (
    const [url, cause] of [
      [`valkey://app:secret@127.0.0.1:${valkey.port}`, /WRONGPASS/],
      [`valkey://:secret@127.0.0.1:${freePort()}`, /127\.0\.0\.1:\d+: .*ECONNREFUSED/],
      ["valkey://:secret/@127.0.0.1", /looks like valkey:/],
      ["valkey://127.0.0.1?password=secret", /looks like valkey:/],
      ["valkey://:secret@127.0.0.1:99999", /looks like valkey:/],
      ["valkey://app:12/secret@127.0.0.1", /database number/],
      ["valkey://:secret%@127.0.0.1", /write % as %25/],
    ]
  ) {
    await assert.rejects(valkeyStore(url), (error) => {
      assert.match(error.message, cause);
      return !inspect(error).includes("secret");
    });
  }
  await valkey.command("HSET", "new:store", "format", "2");
  await assert.rejects(valkeyStore(valkey.url, { prefix: "new:" }), /version 2.*upgrade Holdfast/);
});

test("TLS works with a trusted certificate only", async (valkey) => {
  const { ca, cert, key } = await makeCertificates();
  const { dir } = await valkey.command("CONFIG", "GET", "dir");
  writeFileSync(`${dir}/tls.pem`, `${cert}\n${key}\n`);
  const port = freePort();
  await using _secure = await startValkey([
    ...["--tls-port", `${port}`, "--tls-auth-clients", "no"],
    ...["--tls-cert-file", `${dir}/tls.pem`, "--tls-key-file", `${dir}/tls.pem`],
  ]);
  await valkeyStore(`valkeys://127.0.0.1:${port}`, { tls: { caCerts: [ca] } });
  await assert.rejects(valkeyStore(`rediss://127.0.0.1:${port}`), /certificate/i);
  const saved = (pem) => `\uFEFF${pem}\n`.replaceAll("\n", "\r\n");
  const trust = (pem) => valkeyStore(`valkeys://127.0.0.1:${port}`, { tls: { caCerts: [pem] } });
  await trust(saved(ca));
  await trust(saved((await makeCertificates()).ca) + saved(ca));
  await assert.rejects(trust("ca.pem"), /must hold PEM text/);
});

test("a Valkey that demands a certificate is shown tls.cert", async (valkey) => {
  const [own, client] = await Promise.all([makeCertificates(), makeCertificates()]);
  const { dir } = await valkey.command("CONFIG", "GET", "dir");
  writeFileSync(`${dir}/tls.pem`, `${own.cert}\n${own.key}\n`);
  writeFileSync(`${dir}/ca.pem`, client.ca);
  const port = freePort();
  await using _secure = await startValkey([
    ...["--tls-port", `${port}`, "--tls-ca-cert-file", `${dir}/ca.pem`],
    ...["--tls-cert-file", `${dir}/tls.pem`, "--tls-key-file", `${dir}/tls.pem`],
  ]);
  const open = (tls) =>
    valkeyStore(`valkeys://127.0.0.1:${port}`, { tls: { caCerts: [own.ca], ...tls } });
  await open({ cert: client.cert, key: client.key });
  await assert.rejects(open({}), /cannot use the store/);
  await assert.rejects(open({ cert: client.cert }), /tls.key must hold PEM text/);
});

test("a tls option with a plain URL is refused rather than left unencrypted", async (valkey) => {
  await assert.rejects(valkeyStore(valkey.url, { tls: {} }), /needs a valkeys:\/\/ or rediss:/);
});

test("a silent owner's keys are adopted, and it is fenced off", async (valkey, user) => {
  await using proxy = proxyTo(valkey);
  await using silent = await through(proxy);
  const [taken, kept] = [await claim(silent, "taken"), await claim(silent, "kept")];
  await Promise.all([taken.commit(setRecord("x")), kept.commit(setRecord("x"))]);
  proxy.refuse();
  proxy.cut();
  const late = assert.rejects(taken.commit(setRecord("late")), { reason: "taken" });
  while ((await user.unowned("")).length < 2) await sleep(20);
  await (await claim(user, "taken")).erase();
  proxy.restore();
  await late;
  await kept.commit(setRecord("y"));
  await kept.read("out", 0, 1);
  assert.deepEqual(await user.unowned(""), []);
});

test(
  "commits wait through an outage, after which owners get time to renew",
  async (valkey, user) => {
    await using proxy = proxyTo(valkey);
    await using slow = await through(proxy);
    const owner = await claim(slow, "k");
    await owner.commit(setRecord("x"));
    proxy.refuse();
    await valkey.stop();
    const waiting = owner.commit(setRecord("y"));
    // The outage has to outlast the lease, which runs on Valkey's clock.
    await sleep(leaseMs + 100);
    // The store tries a second time only when it has seen the first try fail.
    const { accepted } = proxy;
    proxy.restore();
    await proxy.until(() => proxy.accepted >= accepted + 2 && proxy.links === 0);
    proxy.refuse();
    assert.equal(await hasSettled(waiting), false);
    await valkey.start();
    assert.deepEqual(await user.unowned(""), []);
    proxy.restore();
    await waiting;
    assert.deepEqual(await user.peek("k", "state"), bytes("y"));
  },
);

test("closing does not wait for a Valkey that is paused", async (valkey, user) => {
  const owner = await claim(user, "k");
  valkey.pause();
  await Promise.all([assert.rejects(owner.commit(setRecord("x")), /closed/), user.close()]);
});

test("cut connections repeat and reorder nothing", async (valkey, user) => {
  await using proxy = proxyTo(valkey);
  await using flaky = await through(proxy);
  const owner = await claim(flaky, "k");
  const cursor = await user.groups.join("g", "m");
  const sent = [];
  for (let round = 0; round < 12; round++) {
    const batch = Array.from({ length: 50 }, (_, n) => `${round}.${n}`);
    const append = batch.map((text, n) => entry(sent.length + n, bytes(text)));
    sent.push(...batch);
    const work = batch.map((text) => flaky.groups.publish("g", broadcast(text)));
    work.push(owner.commit(change({ append })));
    // Valkey is held up with the requests in hand, so it runs them and the replies are lost.
    valkey.pause();
    await sleep(round);
    proxy.cut();
    valkey.resume();
    await Promise.all(work);
  }
  assert.deepEqual(texts(await user.groups.read("g", cursor, Infinity)), sent);
  assert.deepEqual(texts(await owner.read("out", 0, Infinity)), sent);
});

test("a rollback ends idle claims, and leaves nothing to resume", async (valkey, user) => {
  const [behind, whole] = [await claim(user, "behind"), await claim(user, "whole")];
  await Promise.all([behind.commit(setRecord("1")), whole.commit(setRecord("1"))]);
  await valkey.command("SAVE");
  await behind.commit(setRecord("2"));
  await valkey.restart();
  assert.equal((await behind.ended).reason, "data-lost");
  assert.equal(await user.peek("behind", "state"), undefined);
  await whole.commit(setRecord("2"));
}, FORGETFUL);

test("a wipe or an evicted log is noticed", async (valkey, user) => {
  const [evicted, idle] = [await claim(user, "evicted"), await claim(user, "idle")];
  await evicted.commit(change({ append: [entry(0, bytes("x"))] }));
  await valkey.command("DEL", "holdfast:{k:evicted}:logs");
  await assert.rejects(evicted.commit(setRecord("x")), { reason: "data-lost" });
  await valkey.wipe();
  assert.equal((await idle.ended).reason, "data-lost");
});

test(
  "a full Valkey refuses a commit that only grows, whole, and takes one that frees space",
  async (valkey, user) => {
    const owner = await claim(user, "k");
    const first = entry(0, bytes("x"));
    await owner.commit({ ...setRecord("w"), append: [first] });
    await valkey.command("CONFIG", "SET", "maxmemory", "1");
    const growth = { ...setRecord("x"), append: [entry(1, bytes("x"))] };
    await assert.rejects(owner.commit(growth), /refused: OOM/);
    assert.deepEqual(await user.peek("k", "state"), bytes("w"));
    await owner.commit({ ...setRecord("y"), remove: [{ log: first.log, from: 0, to: 1 }] });
    assert.deepEqual(await owner.read(first.log, 0, 100), []);
  },
);

test("a released key expires after its time", async (valkey, user) => {
  const owner = await claim(user, "k", { keepMs: 5000 });
  await owner.commit({ ...setRecord("x"), append: [entry(0, bytes("x"))] });
  await owner.release();
  for (const part of ["state", "logs"]) {
    const left = await valkey.command("PTTL", `holdfast:{k:k}:${part}`);
    assert.ok(left > 0 && left <= 5000, `${left}`);
  }
});

test(
  "a group keeps what its slowest member needs, and nothing once empty",
  async (valkey, { groups }) => {
    assert.equal(await groups.publish("g", broadcast("unheard")), 0);
    const start = await groups.join("g", "a");
    await groups.join("g", "b");
    assert.equal(await groups.publish("g", broadcast("1", ["b", "b", "stranger"])), 1);
    assert.equal(await groups.publish("g", broadcast("2")), 2);
    assert.deepEqual(await groups.join("g", "a"), start);
    const [{ cursor, ...first }, ...rest] = await groups.read("g", start, 1);
    assert.deepEqual([first, rest], [broadcast("1", ["b", "b", "stranger"]), []]);
    await groups.advance("g", ["a"], cursor);
    assert.deepEqual(texts(await groups.read("g", start, 99)), ["1", "2"]);
    await groups.leave("g", "b");
    assert.deepEqual(await groups.members("g"), ["a"]);
    assert.equal(await groups.read("g", start, 99), "gap");
    assert.deepEqual(texts(await groups.read("g", cursor, 99)), ["2"]);
    await groups.leave("g", "a");
    assert.deepEqual(await valkey.command("KEYS", "*{g:*"), []);
  },
);

test("a member that falls behind the cap finds a gap", async (_, { groups }) => {
  const start = await groups.join("g", "a");
  const large = { ...broadcast(""), bytes: new Uint8Array(MAX_GROUP_LOG_BYTES / 8) };
  for (let n = 0; n < 9; n++) await groups.publish("g", large);
  assert.equal(await groups.read("g", start, 1), "gap");
}, FORGETFUL);

test("a sender waits for a member that another server says is receiving", async (_, { groups }) => {
  const start = await groups.join("g", "a");
  await groups.publish("g", { ...broadcast(""), bytes: new Uint8Array(MAX_GROUP_LOG_BYTES / 16) });
  const [{ cursor }] = await groups.read("g", start, 1);
  const held = groups.publish("g", {
    ...broadcast(""),
    bytes: new Uint8Array(MAX_GROUP_LOG_BYTES / 15),
  });
  for (const end = Date.now() + 2.5 * BROADCAST_STALL_MS; Date.now() < end; await sleep(50)) {
    await groups.keepWaiting("g");
  }
  assert.equal(await hasSettled(held), false);
  await groups.advance("g", ["a"], cursor);
  assert.equal(await held, 1);
}, FORGETFUL);

test("watchers wake after a rollback, and histories do not mix", async (valkey, { groups }) => {
  const start = await groups.join("g", "a");
  let woken = Promise.withResolvers();
  const stop = groups.watch("g", () => woken.resolve());
  await woken.promise;
  await valkey.command("SAVE");
  woken = Promise.withResolvers();
  await Promise.all([groups.publish("g", broadcast("lost")), woken.promise]);
  const [{ cursor }] = await groups.read("g", start, 99);
  woken = Promise.withResolvers();
  await Promise.all([valkey.restart(), woken.promise]);
  await groups.publish("g", broadcast("other"));
  assert.equal(await groups.read("g", cursor, 99), "gap");
  stop();
}, FORGETFUL);
