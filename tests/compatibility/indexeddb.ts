/**
 * What the IndexedDB database in `fixtures/v1_additions/` holds: how it got there, and how it must
 * come out. The functions that go to `run` are run by a tab of a real Chromium.
 */
import assert from "node:assert/strict";
import { startPages, startServer } from "../browser/tabs.ts";
import { browserProfile, CHROMIUM } from "../support/browsers.ts";
import { BY_NAME } from "../support/cluster.ts";
import { take, until } from "../support/pair.ts";

async function startBoth(stack, serverStore, options) {
  const pages = stack.use(await startPages());
  const browser = stack.use(browserProfile(CHROMIUM));
  const tab = await pages.load((search) => browser.start(pages.url + search));
  const server = stack.use(
    await startServer(new URL(pages.url).origin, {
      ...BY_NAME,
      ...options,
      store: serverStore,
      resumeTimeoutMs: Infinity,
    }),
  );
  await tab.run((url) => {
    globalThis.start = (user, name) =>
      createClient(url, {
        store: indexedDbStore("app", { user }),
        name,
        credentials: user,
        resumeTimeoutMs: Infinity,
      });
  }, server.url);
  return { pages, tab, server };
}

/** Resolves to the dump. Two tabs of Ada's have a backlog each way, and Bob has never had a link. */
export async function fillIndexedDb(serverStore) {
  await using stack = new AsyncDisposableStack();
  const { tab, server } = await startBoth(stack, serverStore, { onSession() {} });
  for (const number of [1, 2]) {
    await tab.run(async (number) => {
      // With no name to go back to, it counts as a new tab.
      sessionStorage.removeItem(JSON.stringify(["holdfast", "app", "ada"]));
      (globalThis.clients ??= []).push(start("ada"));
      await clients.at(-1).send(`delivered ${number}`);
      await clients.at(-1).flush();
    }, number);
    const peer = [...server.sessions].at(-1);
    await peer.send(`unread ${number}`);
    await peer.flush();
  }
  server.goOffline();
  await until(() => [...server.sessions].every(({ state }) => state === "reconnecting"));
  for (const peer of server.sessions) await peer.send("unacknowledged");
  await tab.run(async () => {
    const bob = start("bob", "a name/with ü");
    await bob.send("from bob");
    await clients[0].send({ unsent: 1n });
    await clients[1].send({ unsent: 2n });
    await clients[1].send(Uint8Array.of(1, 2), { channel: "named" });
    await Promise.all([bob, ...clients].map((client) => client.suspend()));
    // The dump is of the first tab. One with no name would take the second's, which is newer.
    sessionStorage.setItem(JSON.stringify(["holdfast", "app", "ada"]), "(tab 1)");
  });
  return await tab.run(dump);
}

export async function checkIndexedDb(serverStore, contents) {
  await using stack = new AsyncDisposableStack();
  const { pages, tab, server } = await startBoth(stack, serverStore, { onSession() {} });
  await tab.run(load, contents);
  const stored = [...server.sessions];
  const resume = (user, name, count) =>
    tab.run(async ([user, name, count]) => {
      const client = start(user, name ?? undefined);
      const got = [];
      await client.send("fresh");
      await client.flush();
      if (count > 0) {
        for await (const value of client.messages()) if (got.push(value) === count) break;
      }
      sessionStorage.removeItem(JSON.stringify(["holdfast", "app", user]));
      return got;
    }, [user, name, count]);
  const connected = () => [...server.sessions].filter(({ state }) => state === "connected");

  const peers = [];
  for (const number of [1, 2]) {
    assert.deepEqual(await resume("ada", null, 2), [`unread ${number}`, "unacknowledged"]);
    const peer = connected().find((peer) => !peers.includes(peer));
    assert.ok(stored.includes(peer), "the tab did not resume its session");
    const sent = [`delivered ${number}`, { unsent: BigInt(number) }, "fresh"];
    assert.deepEqual(await take(peer, 3), sent);
    peers.push(peer);
  }
  assert.deepEqual(await take(peers[1].channel("named"), 1), [Uint8Array.of(1, 2)]);

  await resume("bob", "a name/with ü", 0);
  const bob = connected().find(({ user }) => user === "bob");
  assert.deepEqual(await take(bob, 2), ["from bob", "fresh"]);
  assert.deepEqual([pages.complaints, server.errors], [[], []]);
}

/** It knows nothing of the format, except that a value is text or bytes. */
async function dump() {
  const done = (request) =>
    new Promise((resolve) => request.onsuccess = () => resolve(request.result));
  const database = await done(indexedDB.open("app"));
  const rows = [];
  for (const name of database.objectStoreNames) {
    const table = database.transaction(name).objectStore(name);
    const [keys, values] = await Promise.all([table.getAllKeys(), table.getAll()].map(done));
    values.forEach((value, at) => {
      const isText = typeof value === "string";
      rows.push([name, keys[at], isText ? value : { bytes: btoa(String.fromCharCode(...value)) }]);
    });
  }
  database.close();
  const { version, objectStoreNames: [...tables] } = database;
  return [{ version, tables, session: { ...sessionStorage } }, ...rows];
}

async function load([{ version, tables, session }, ...rows]) {
  for (const item of Object.entries(session)) sessionStorage.setItem(...item);
  const request = indexedDB.open("app", version);
  request.onupgradeneeded = () => {
    for (const name of tables) request.result.createObjectStore(name);
    for (const [name, key, value] of rows) {
      const bytes = value.bytes && Uint8Array.from(atob(value.bytes), (char) => char.charCodeAt(0));
      request.transaction.objectStore(name).put(bytes ?? value, key);
    }
  };
  await new Promise((resolve, reject) => [request.onsuccess, request.onerror] = [resolve, reject]);
  request.result.close();
}
