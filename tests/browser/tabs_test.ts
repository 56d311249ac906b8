/** Stored sessions through reloads, closed tabs and crashes. */
import assert from "node:assert/strict";
import { until } from "../support/pair.ts";
import { exchangeThrough, tabsGone } from "./exchange.ts";
import { inEachBrowser } from "./tabs.ts";

/** Runs in the page, as the next does. Resolves to the ID of the session. */
async function openSession({ url, database, name }) {
  const store = indexedDbStore(database, { user: "ada" });
  globalThis.session = await connect(url, { store, name, startOffline: true });
  return session.id;
}

function startClient({ url, database }) {
  globalThis.client = createClient(url, { store: indexedDbStore(database, { user: "ada" }) });
}

inEachBrowser("tabs with a store", async (step) => {
  for (const api of ["connect", "createClient"]) {
    await step(
      `${api}: 1,000 each way through 20 reloads, 3 closed tabs and 2 crashes`,
      (t) =>
        exchangeThrough(
          t,
          api,
          25,
          (round) => round % 5 !== 2 ? "reload" : round % 10 === 7 ? "crash" : "close",
        ),
    );
  }

  await step("each tab has its own session, a duplicate too, and keeps it on reload", async (t) => {
    const options = { url: (await t.server()).url, database: "own" };
    const first = await t.newTab();
    const ids = [await first.run(openSession, options)];
    const tabs = [first, await t.newTab(), await first.duplicate()];
    for (const tab of tabs.slice(1)) ids.push(await tab.run(openSession, options));
    assert.equal(new Set(ids).size, 3);
    const reloaded = [];
    for (const tab of tabs) reloaded.push(await tab.reload());
    const after = [];
    for (const tab of reloaded.toReversed()) after.unshift(await tab.run(openSession, options));
    assert.deepEqual(after, ids);
  });

  await step("a new tab takes over the closed tab that has something to send", async (t) => {
    const server = await t.server();
    const options = { url: server.url, database: "takeover" };
    server.goOffline();
    const tabs = [await t.newTab(), await t.newTab(), await t.newTab()];
    const ids = [];
    for (const tab of tabs) ids.push(await tab.run(openSession, options));
    await tabs[1].run(() => session.send("unsent"));
    for (const tab of tabs) tab.close();
    const tab = await t.newTab();
    await tab.run(tabsGone, { database: "takeover", left: 0 });
    server.proxy.restore();
    assert.equal(await tab.run(openSession, options), ids[1]);
    await tab.run(() => session.flush());
    assert.deepEqual(server.got, ["unsent"]);
  });

  await step(
    "an open client sends what closed tabs left, though their sessions are lost",
    async (t) => {
      const server = await t.server();
      const tabs = [await t.newTab(), await t.newTab(), await t.newTab()];
      for (const [n, tab] of tabs.entries()) {
        await tab.run(startClient, { url: server.url, database: "left" });
        await tab.run((n) => client.send(`hello ${n}`).then(() => client.flush()), n);
      }
      server.goOffline();
      for (const [n, tab] of tabs.entries()) await tab.run((n) => client.send(`offline ${n}`), n);
      for (const tab of tabs.slice(1)) tab.close();
      await server.replace();
      server.proxy.restore();
      await until(() => server.got.length >= 6);
      assert.deepEqual(server.got.slice(3).sort(), ["offline 0", "offline 1", "offline 2"]);
      await tabs[0].run(tabsGone, { database: "left", left: 1 });
    },
  );

  await step("a tab that is slow to reload gets its session back from a borrower", async (t) => {
    const server = await t.server({ onSession() {}, onLost() {} });
    const options = { url: server.url, database: "slow" };
    let tab = await t.newTab();
    const id = await tab.run(openSession, options);
    await tab.run(() => session.send("unacknowledged"));
    const other = await t.newTab();
    await other.run(startClient, options);
    await until(() => server.sessions.size === 2);
    tab = await tab.reload();
    const peer = [...server.sessions].find((session) => session.id === id);
    await until(() => peer.stats.reconnects > 0);
    assert.equal(await tab.run(openSession, options), id);
  });

  await step(
    "a sign-in keeps the order, a bad message comes back, and users stay apart",
    async (t) => {
      let user = false;
      const server = await t.server({
        authenticate: () => user,
        userOf: (name) => name,
        afterReceive: (value) => value === "bad" ? assert.fail() : value,
        onLost() {},
      });
      function start({ url }) {
        const [refused, rejected, lost] = [0, 1, 2].map(() => Promise.withResolvers());
        globalThis.heard = { refused, rejected, lost };
        globalThis.client = createClient(url, {
          store: indexedDbStore("troubles", { user: "device" }),
          onRefused: () => new Promise(refused.resolve),
          onRejected: ({ value }) => rejected.resolve(value),
          onLost: (error) => error.reason === "refused" && lost.resolve(error.unacknowledged),
        });
      }
      let tab = await t.newTab();
      await tab.run(start, { url: server.url });
      await tab.run(async () => {
        for (const value of [1, "bad", 2]) await client.send(value);
        await heard.refused.promise;
        await client.send(3);
      });
      user = "ada";
      assert.equal(
        await tab.run(async () => ((await heard.refused.promise)(), heard.rejected.promise)),
        "bad",
      );
      await tab.run(() => client.flush());
      assert.deepEqual(server.got, [1, 2, 3]);

      server.goOffline();
      await tab.run(() => client.send("private"));
      tab = await tab.reload();
      user = "bob";
      await server.replace();
      server.proxy.restore();
      await tab.run(start, { url: server.url });
      const handedBack = await tab.run(async () =>
        (await Array.fromAsync(await heard.lost.promise)).at(-1).value
      );
      assert.deepEqual([handedBack, server.got], ["private", [1, 2, 3]]);
    },
  );

  await step("with a name, a second tab waits its turn, or gives up", async (t) => {
    const options = { url: (await t.server()).url, database: "turns", name: "uploader" };
    const [first, second, third] = [await t.newTab(), await t.newTab(), await t.newTab()];
    const id = await first.run(openSession, options);
    const turn = second.run(openSession, options);
    await second.run(async () => {
      while ((await navigator.locks.query()).pending.length === 0);
    });
    const outcomes = await third.run(async ({ url, database, name }) => {
      const store = indexedDbStore(database, { user: "ada" });
      const client = createClient(url, { store, name });
      const sent = client.send("never").catch(String);
      const connected = await connect(url, { store, name, signal: AbortSignal.timeout(50) })
        .catch((error) => error.name);
      await client.close();
      return [connected, await sent];
    }, options);
    assert.deepEqual(outcomes, ["TimeoutError", "SessionClosedError: the client is closed"]);
    await first.run(() => session.send("still mine").then(() => session.flush()));
    first.close();
    assert.equal(await turn, id);
  });
});
