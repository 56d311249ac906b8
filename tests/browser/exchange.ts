/** Numbers both ways between a stored page and a server, while the page keeps going away. */
import assert from "node:assert/strict";
import { range, until } from "../support/pair.ts";

/** Runs in the page. Sends numbers up to `upTo`, and keeps what it reads in a database of its own. */
async function exchange({ url, api, upTo }) {
  const done = (request, event) => new Promise((resolve) => request[event] = resolve);
  const opening = indexedDB.open(`read by ${api}`);
  opening.onupgradeneeded = () => opening.result.createObjectStore("read", { autoIncrement: true });
  await done(opening, "onsuccess");
  const table = () =>
    opening.result.transaction("read", "readwrite", { durability: "strict" }).objectStore("read");
  const keep = (entry) => done(table().add(entry).transaction, "oncomplete");
  globalThis.kept = async () => (await done(table().getAll(), "onsuccess")).target.result;
  await keep("start");

  const store = indexedDbStore(api, { user: "ada" });
  const linked = Promise.withResolvers();
  const stream = await globalThis[api](
    url,
    api === "connect" ? { store } : { store, onSession: linked.resolve },
  );
  const session = api === "connect" ? stream : await linked.promise;
  (async () => {
    for (let n = session.sentCount; n < upTo; n++) await stream.send(n);
  })();
  (async () => {
    for await (const n of stream.messages()) await keep([n, session.receivedCount]);
  })();
}

/** Closing a tab takes a moment, and the lock on its name goes last. */
export async function tabsGone({ database, left }) {
  const isTab = ({ name }) => name.includes(`"${database}"`) && name.includes('"name"');
  while ((await navigator.locks.query()).held.filter(isTab).length > left);
}

/** Each of up to 35 rounds has 40 numbers each way, and ends in a "reload", "close" or "crash". */
export async function exchangeThrough(t, api, rounds, fateOf) {
  const [got, peers, total] = [[], [], 40 * rounds];
  const server = await t.server({
    async onSession(session) {
      peers.push(session);
      for await (const n of session) got.push(n);
    },
  });
  let tab = await t.newTab();
  for (const round of range(rounds)) {
    const upTo = 40 * (round + 1);
    await tab.run(exchange, { url: server.url, api, upTo });
    // The page goes while it is in the middle of both directions.
    await until(() => got.length >= upTo - 35);
    for (let n = upTo - 40; n < upTo; n++) peers[0].send(n);
    await until(() => got.length >= upTo - 35 + round);
    if (fateOf(round) === "reload") tab = await tab.reload();
    else {
      if (fateOf(round) === "crash") await t.crash();
      else tab.close();
      tab = await t.newTab();
      await tab.run(tabsGone, { database: api, left: 0 });
    }
  }
  await tab.run(exchange, { url: server.url, api, upTo: total });
  await until(() => got.length >= total);
  const read = await tab.run(async (last) => {
    while (!(await kept()).some(([n]) => n === last));
    return await kept();
  }, total - 1);
  assert.deepEqual([got, peers.length], [range(total), 1]);

  // A page may start with messages that the last one had not finished, under the same counts.
  let [highest, previous] = [-1, undefined];
  for (const entry of read) {
    const [n, count] = entry;
    if (entry !== "start") {
      assert.ok(
        previous === undefined ? n <= highest + 1 : n === previous + 1,
        `${n} came after ${previous}, and the highest was ${highest}`,
      );
      assert.equal(count, n + 1);
      highest = Math.max(highest, n);
    }
    previous = entry === "start" ? undefined : n;
  }
  assert.equal(highest, total - 1);
}
