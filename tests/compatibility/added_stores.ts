/**
 * What the SQLite and Valkey stores in `fixtures/v1_additions/` hold: how it got there, and how it
 * must come out. They have the records that version 1 has gained since `fixtures/v1`.
 */
import assert from "node:assert/strict";
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { RemoteError } from "../../mod.ts";
import { realRuntime } from "../../endpoint/runtime.ts";
import { hasSettled } from "../support/barriers.ts";
import { BY_NAME } from "../support/cluster.ts";
import { captureConsole } from "../support/console.ts";
import { goOffline, range, reaches, take, until } from "../support/pair.ts";
import { beforeCommits, sendAll, site } from "../support/site.ts";
import { libraryOn } from "../support/steady_clock.ts";

const YEAR_MS = 365 * 24 * 3_600_000;
/** What must last is good for a century, and what must be overdue was so decades before it was recorded. */
const LONG_AGO_MS = 30 * YEAR_MS;
const PAST = { ...realRuntime.clock, date: () => Date.now() - LONG_AGO_MS };
const FOR_EVER = { ttlMs: Infinity };
const OPTIONS = { resumeTimeoutMs: Infinity };
const PADDING = "x".repeat(300);

const named = (store, name, user = name) => ({ ...OPTIONS, store, name, credentials: user });
const valuesOf = (items) => items.map(({ value }) => value);

export async function fillAddedStores(serverStore, clientStore) {
  using _ = captureConsole();
  await using at = site(PAST);
  const slow = Promise.withResolvers();
  const options = { ...OPTIONS, ...BY_NAME, maxChannels: 2, onLost: (error) => error.discard() };

  const earlier = await at.serve({ ...options, store: serverStore });
  await appendChain(earlier.feed("open", FOR_EVER), range(10));
  await earlier.shutdown();

  const opened = await serverStore.open();
  const isShared = opened.groups !== undefined;
  const store = asIfInterrupted(serverStore, isShared);
  const methods = { slow: () => (slow.hasStarted = true, slow.promise) };
  const server = await at.serve({ ...options, store, methods });
  const join = async (...args) => {
    const client = await at.connect(named(clientStore, ...args));
    return { client, peer: await server.next() };
  };

  await fillFeeds(server);
  await fillResender(at, server, clientStore);
  await fillEnded(join);

  const stale = await join("stale");
  await stale.peer.send("too old");
  await stale.peer.close();
  await stale.client.suspend();

  await fillMailboxes(at, server, join);

  // A shutdown on a shared store leaves the calls that came during it to the next owner.
  const caller = await join("caller");
  caller.client.call("slow").catch(() => {});
  await until(() => slow.hasStarted);
  const stopped = server.shutdown();
  if (isShared) {
    caller.client.call("note", "handed over", { metadata: { trace: 1 } }).catch(() => {});
    caller.client.follow("note", "followed", { after: "row-7" }).next().catch(() => {});
    await until(() => caller.peer.inspect().calls.length === 3);
  }
  at.proxy.refuse();
  slow.resolve();
  await stopped;
  await caller.client.suspend();

  const overdue = { bytes: encode(["mail", encode("overdue")]), ttlMs: -LONG_AGO_MS };
  await opened.mailboxes.post("eve", [overdue], { maxBytes: Infinity, maxTotalBytes: Infinity });
  await opened.close();
  assert.deepEqual(at.errors, []);
}

/** Each message holds the cursor of the one before, as an application would have saved it. */
async function appendChain(feed, numbers) {
  let { cursor: previous } = await feed.inspect();
  for (const n of numbers) previous = await feed.append({ n, previous, padding: PADDING });
}

async function fillFeeds(server) {
  await appendChain(server.feed("open"), range(20).slice(10));
  await appendChain(server.feed("trimmed", { ...FOR_EVER, maxMessages: 3 }), range(5));
  const [ended, failed, deleted] = ["ended", "failed", "deleted"]
    .map((name) => server.feed(name, FOR_EVER));
  for (const feed of [ended, failed, deleted]) await feed.append(new Date(0));
  await ended.end();
  await failed.end(new RemoteError("cut short", "E_CUT", { data: [1] }));
  await deleted.delete();
}

/** Ada's laptop is owed two letters. Her phone has had one, and the other was on its way. */
async function fillMailboxes({ proxy }, server, join) {
  const [phone, laptop] = [await join("phone", "ada"), await join("laptop", "ada")];
  await server.group("left").add(phone.peer);
  await server.group("left").delete(phone.peer);
  await laptop.client.suspend();
  await reaches(laptop.peer, "reconnecting");
  await server.user("ada").send("acknowledged", FOR_EVER);
  assert.deepEqual(await take(phone.client, 1), ["acknowledged"]);
  await phone.peer.flush();

  proxy.silence();
  const onItsWay = proxy.sees("server", "waiting");
  await server.user("ada").send({ waiting: 1n }, { ...FOR_EVER, channel: "mail" });
  await onItsWay;
  await goOffline({ proxy, client: phone.client });
  await phone.client.suspend();
  proxy.restore();
  await server.user("bob").send("for a first session", FOR_EVER);
}

/** A `createClient` that died after it had copied a lost session's messages, with both in its store. */
async function fillResender(at, server, clientStore) {
  const store = beforeCommits(clientStore, (_, change) => {
    change.records = change.records.filter(([name, bytes]) =>
      name !== "session" || !decode(bytes).discarded
    );
  });
  const client = libraryOn(PAST).createClient(at.proxy.url, named(store, "resender"));
  const lost = await server.next();
  await lost.send("unread");
  await lost.flush();
  await goOffline({ proxy: at.proxy, client });
  await sendAll(client, ["resent 1", "resent 2"]);
  await client.send("resent 3", { channel: "named" });
  lost.abort("lost on purpose");
  await lost.closed;
  // The next link brings the news, and there is none after it.
  const told = at.proxy.sees("server", "lost on purpose").then(() => at.proxy.refuse());
  at.proxy.restore();
  await told;
  await at.proxy.until(() => at.proxy.links === 0);
  await client.send("unsent");
  await client.suspend();
  at.proxy.restore();
}

async function fillEnded(join) {
  const { client } = await join("parked");
  await client.send("unread when parked");
  await client.close();
}

/** Leaves what only a crash would: a member half-way out of a group, and keys that are parked. */
function asIfInterrupted(store, isShared) {
  if (!isShared) return store;
  const edited = beforeCommits(store, (_, change) => {
    change.records = change.records.filter(([name, bytes]) => name !== "group:left" || bytes);
  });
  return { open: async () => Object.assign(await edited.open(), { unpark: undefined }) };
}

export async function checkAddedStores(serverStore, clientStore, { isShared, keepLostMs }) {
  await using at = site();
  const [got, undelivered, notes] = [{}, [], []];
  const server = await at.serve({
    ...OPTIONS,
    ...BY_NAME,
    store: serverStore,
    keepLostMs,
    methods: {
      note: (input, { metadata, after }) => void notes.push({ input, metadata, after }),
      read: (name, { session, after }) => session.server.feed(name).read({ after }),
    },
    async onSession(session) {
      for await (const value of session) (got[session.user] ??= []).push(value);
    },
    onUndelivered: (letter) => undelivered.push(letter),
    onLost: (error) => error.discard(),
  });
  const idsOf = async (user) =>
    (await Array.fromAsync(server.listSessions({ user }))).map(({ id }) => id);
  const join = (...args) => at.connect(named(clientStore, ...args));

  const adas = await idsOf("ada");
  const keptOrigin = at.proxy.sees("server", "origin");
  const phone = await join("phone", "ada");
  assert.ok(await hasSettled(keptOrigin), "the session has lost its origin");
  assert.deepEqual(await take(phone.channel("mail"), 1), [{ waiting: 1n }]);
  await [...server.sessions].find(({ id }) => id === phone.id).channel("mail").flush();
  assert.deepEqual(await server.group("left").members(), []);
  const bob = await at.connect({ credentials: "bob" });
  assert.deepEqual(await take(bob, 1), ["for a first session"]);
  await until(() => undelivered.length > 0 && got.parked);
  assert.deepEqual(undelivered, [{ user: "eve", channel: "mail", value: "overdue" }]);
  assert.deepEqual(got.parked, ["unread when parked"]);

  await checkFeeds(server, bob);
  await checkResender(at, server, clientStore, got);

  // What the phone has acknowledged is owed to the laptop, and to no new session.
  const [tablet, laptop] = [await join("tablet", "ada"), await join("laptop", "ada")];
  assert.deepEqual(adas, [phone.id, laptop.id].sort());
  for (const channel of ["", "mail"]) await server.user("ada").send("fresh", { channel });
  const mailOf = async (client, counts) =>
    [await take(client, counts[0]), await take(client.channel("mail"), counts[1])].flat();
  assert.deepEqual(await mailOf(phone, [2, 1]), ["acknowledged", "fresh", "fresh"]);
  assert.deepEqual(await mailOf(tablet, [1, 1]), ["fresh", "fresh"]);
  assert.deepEqual(await mailOf(laptop, [2, 2]), [
    "acknowledged",
    "fresh",
    { waiting: 1n },
    "fresh",
  ]);

  // With no link, only the store can say what limits the server had.
  const signIn = Promise.withResolvers();
  const caller = await at.connect({
    ...named(clientStore, "caller"),
    startOffline: true,
    credentials: () => signIn.promise,
  });
  assert.throws(() => ["a", "b", "c"].map((name) => caller.channel(name)), /the limit is 2/);
  signIn.resolve("caller");
  assert.deepEqual(await idsOf("caller"), [caller.id]);
  await caller.call("note", "fresh");
  const handedOver = [
    { input: "handed over", metadata: { trace: 1 }, after: undefined },
    { input: "followed", metadata: {}, after: "row-7" },
  ];
  assert.deepEqual(notes.slice(0, -1), isShared ? handedOver : []);
  assert.deepEqual(at.errors, []);

  await at.connect({ ...named(clientStore, "stale"), keepLostMs: YEAR_MS });
  assert.match(String(at.errors), /were deleted, [\d,]+ ms after it ended \(keepLostMs\)/);
}

async function checkFeeds(server, client) {
  const open = server.feed("open");
  const items = await take(open.read(), 20);
  assert.deepEqual(
    valuesOf(items),
    range(20).map((n) => ({ n, previous: items[n - 1]?.cursor ?? null, padding: PADDING })),
  );
  await open.append("fresh", { after: items.at(-1).cursor });
  await open.end();
  const rest = await Array.fromAsync(client.follow("read", "open", { after: items[4].cursor }));
  assert.deepEqual(valuesOf(rest), [...valuesOf(items.slice(5)), "fresh"]);

  const trimmed = server.feed("trimmed");
  await assert.rejects(trimmed.read().next(), { code: "feed-gap" });
  await trimmed.append({ n: 5 });
  const kept = await take(trimmed.read({ last: Infinity }), 3);
  assert.deepEqual(valuesOf(kept).map(({ n }) => n), [3, 4, 5]);

  assert.deepEqual(valuesOf(await Array.fromAsync(server.feed("ended").read())), [new Date(0)]);
  await assert.rejects(server.feed("ended").append(1), { code: "feed-ended" });
  const failed = server.feed("failed").read();
  assert.deepEqual((await failed.next()).value.value, new Date(0));
  await assert.rejects(failed.next(), { message: "cut short", code: "E_CUT", data: [1] });
  assert.equal((await server.feed("deleted").inspect()).state, "missing");
}

async function checkResender(at, server, clientStore, got) {
  const onError = (error) => at.errors.push(error);
  const options = { ...named(clientStore, "resender"), onError };
  await using client = libraryOn().createClient(at.proxy.url, options);
  await client.send("fresh");
  await until(() => got.resender?.includes("fresh"));
  assert.deepEqual(got.resender, ["resent 1", "resent 2", "unsent", "fresh"]);
  const peer = [...server.sessions].find(({ user }) => user === "resender");
  assert.deepEqual(await take(peer.channel("named"), 1), ["resent 3"]);
  await peer.send("fresh");
  assert.deepEqual(await take(client.messages(), 2), ["unread", "fresh"]);
}
