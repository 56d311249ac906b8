/**
 * A program that fills a server in one way after another, and prints for each what the ledger or the
 * limit says and what the heap or the file really takes.
 */
import { statSync } from "node:fs";
import { liveBytes as allBytes } from "../../bench/roles/live_bytes.ts";
import { Slab } from "../../codec/slab.ts";
import { POOL_BYTES, SLAB_BYTES } from "../../limits.ts";
import { IDLE_SESSION_BYTES } from "../../server_limits.ts";
import { connect, serve } from "../../mod.ts";
import { Ledger } from "../../server/limits/ledger.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { ANY_PORT, KiB, MiB, range, reaches, until } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { tempFolder } from "../support/runtime.ts";

const QUIET = { onLost() {}, onError() {} };
const ONCE = { once: true };
const never = (signal) => new Promise((resolve) => signal.onabort = resolve);
const bytes = (size) => new Uint8Array(size);

/** The process keeps scratch space up to a limit, which belongs to no one load. */
function liveBytes() {
  SLAB_BYTES.forEach((size, at) => {
    const slabs = range(Math.ceil(POOL_BYTES[at] / size)).map(() => Slab.take(size));
    for (const slab of slabs) slab.release();
  });
  return allBytes();
}

let ledger;
const ended = new Map();
const { admit, addEnded } = Ledger.prototype;
Ledger.prototype.admit = function (user) {
  return admit.call(ledger = this, user);
};
Ledger.prototype.addEnded = function (host, holding) {
  ended.set(host.storage, holding.size);
  addEnded.call(this, host, holding);
};
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** The clients go without a word once `load` has run for each, so all that is left is the server's. */
async function sessions(count, options, load, counted = () => ledger.bytes) {
  const peers = new Map();
  const server = await serve(ANY_PORT, {
    ...QUIET,
    ...options,
    onSession: (session) => (peers.set(session.id, session), options.onSession?.(session)),
  });
  const before = await liveBytes();
  await (async () => {
    await using proxy = startProxy(server.url);
    const clients = [];
    let left = count;
    await Promise.all(
      range(Math.min(count, 16)).map(async () => {
        while (left-- > 0) {
          const client = await connect(proxy.url, QUIET);
          clients.push(client);
          await load(client, peers.get(client.id));
        }
      }),
    );
    proxy.refuse();
    proxy.cut();
    for (const client of clients) {
      if (client.state === "connected") await reaches(client, "reconnecting");
      client.abort();
    }
  })();
  const result = [await liveBytes() - before, counted()];
  await server.shutdown({ timeoutMs: 0 });
  ended.clear();
  peers.clear();
  ledger = undefined;
  return result;
}

const unread = (count, size) => async (client, peer) => {
  client.sendAll(range(count).map(() => bytes(size)));
  await until(() => peer.stats.bufferedBytes >= count * size);
};

const undelivered = (count, size) => (_, peer) => {
  for (const _ of range(count)) peer.send(bytes(size));
};

const inputs = (count, input) => async (client, peer) => {
  for (const _ of range(count)) client.call("hold", input).catch(() => {});
  await until(() =>
    peer.inspect().calls.filter(({ state }) => state === "running").length === count
  );
};
const HOLD = { methods: { hold: async (input, { signal }) => [await never(signal), input] } };

/** Results that come once the link has gone. */
async function results(count, calls, size) {
  const later = (_, { session }) =>
    new Promise((resolve) =>
      session.addEventListener("statechange", () => resolve(bytes(size)), ONCE)
    );
  const methods = { hold: (input, context) => input ? later(input, context) : Promise.resolve(0) };
  return await sessions(count, { methods }, async (client, peer) => {
    await client.call("hold");
    await inputs(calls, true)(client, peer);
  });
}

/** Sessions that have closed while their handlers have the first message. */
async function closed(count, messages, size, measure) {
  using folder = tempFolder();
  const path = `${folder.path}/server.db`;
  const store = sqliteStore(path, { survivePowerLoss: false });
  const onSession = async (session) => {
    await session.closed;
    for await (const _ of session) await gate;
  };
  let open;
  const gate = new Promise((resolve) => open = resolve);
  let stored;
  const inMemory = await sessions(count, { store, onSession }, async (client) => {
    await client.sendAll(range(messages).map(() => bytes(size)));
    await client.close();
  }, () => {
    stored = sum([...ended.keys()].map(({ leftover }) => leftover.bytes));
    return sum([...ended.values()]);
  });
  open();
  return measure === "file" ? [statSync(path).size, stored] : inMemory;
}

/** Adds to mailboxes or feeds until they refuse. */
async function logs(kind, names, size, isStored) {
  using folder = tempFolder();
  const path = `${folder.path}/server.db`;
  const store = isStored ? sqliteStore(path, { survivePowerLoss: false }) : undefined;
  const limit = (size > KiB ? 32 : 4) * MiB;
  const server = await serve([], { store, maxBufferedBytes: 4 * limit, onUndelivered() {} });
  const before = await liveBytes();
  const add = (at) =>
    kind === "mail"
      ? server.user(`user ${at % names}`).send(bytes(size))
      : server.feed(`feed ${at % names}`).append(bytes(size));
  const step = size > KiB ? 1 : 500;
  for (let at = 0, outcomes = []; !outcomes.some(({ reason }) => reason); at += step) {
    outcomes = await Promise.allSettled(range(step).map((index) => add(at + index)));
  }
  const heap = await liveBytes() - before;
  await server.shutdown();
  return [isStored ? statSync(path).size : heap, limit];
}

/** A client's backlog, against the window and the pages that it may keep in memory. */
async function spool(channels, count, size) {
  using folder = tempFolder();
  const store = sqliteStore(`${folder.path}/client.db`, { survivePowerLoss: false });
  await using proxy = startProxy(ANY_PORT);
  proxy.refuse();
  const before = await liveBytes();
  await using client = await connect(proxy.url, { store, startOffline: true });
  const messages = range(count).map(() => bytes(size));
  for (const name of range(channels)) await client.channel(`${name}`).sendAll(messages);
  messages.length = 0;
  return [await liveBytes() - before, 4 * MiB + channels * 8 * KiB];
}

const LOADS = {
  "idle sessions": () => sessions(500, {}, () => {}, () => 500 * IDLE_SESSION_BYTES),
  "unread, tiny": () => sessions(10, {}, unread(100_000, 16)),
  "unread, large": () => sessions(4, {}, unread(1, 10 * MiB)),
  "undelivered, tiny": () => sessions(10, {}, undelivered(100_000, 16)),
  "undelivered, large": () => sessions(4, {}, undelivered(2, 5 * MiB)),
  "channels": () =>
    sessions(4, {}, async (client, peer) => {
      for (const name of range(2000)) client.channel(`${name}`).send(0);
      await until(() => peer.stats.bufferedBytes > 2000 * 256);
    }),
  "inputs, tiny": () => sessions(4, HOLD, inputs(1000, 0)),
  "inputs, many empty objects": () => sessions(4, HOLD, inputs(1, range(1e5).map(() => ({})))),
  "inputs, many byte strings": () => sessions(4, HOLD, inputs(1, range(1e5).map(() => bytes(0)))),
  "inputs, many maps": () => sessions(4, HOLD, inputs(1, range(3e4).map(() => new Map()))),
  "inputs, many keys": () =>
    sessions(4, HOLD, inputs(1, Object.fromEntries(range(5e4).map((key) => [`k${key}`, 0.5])))),
  "inputs, large": () => sessions(4, HOLD, inputs(1, bytes(10 * MiB))),
  "results, small": () => results(4, 1000, 8 * KiB),
  "results, large": () => results(2, 4, 8 * MiB),
  "ended, tiny": () => closed(300, 1, 1),
  "ended, many messages": () => closed(20, 20_000, 16),
  "ended, large": () => closed(4, 1, 10 * MiB),
  "ended in the file, tiny": () => closed(300, 1, 1, "file"),
  "ended in the file, large": () => closed(4, 1, 10 * MiB, "file"),
  "mail, tiny": () => logs("mail", 1, 1),
  "mail, one tiny letter each": () => logs("mail", Infinity, 1),
  "mail, large": () => logs("mail", 10, MiB),
  "mail in the file, one tiny letter each": () => logs("mail", Infinity, 1, true),
  "mail in the file, large": () => logs("mail", 10, MiB, true),
  "feeds, tiny": () => logs("feeds", 1, 16),
  "feeds, one tiny message each": () => logs("feeds", Infinity, 1),
  "feeds, large": () => logs("feeds", 10, MiB),
  "spool, tiny": () => spool(100, 5000, 100),
  "spool, large": () => spool(20, 2, 2 * MiB),
};

// Nor does compiled code.
await closed(20, 10, 60 * KiB);
for (const [name, load] of Object.entries(LOADS)) {
  console.log(JSON.stringify([name, ...await load()]));
}
