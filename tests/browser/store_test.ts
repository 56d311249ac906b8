/** `indexedDbStore`, with one page at a time. */
import assert from "node:assert/strict";
import { indexedDbStore } from "../../store/indexeddb.ts";
import { INSECURE_HOST, startChromium } from "../support/browsers.ts";
import { until } from "../support/pair.ts";
import { storeConformance } from "../support/store_conformance.ts";
import { DRIVEN } from "./driven.ts";
import { inEachBrowser, startPages, startServer } from "./tabs.ts";

/** Runs in the page, as the rest of these do. `errors` collects what goes to `onError`. */
function startClient({ url, database, user = "ada", ...options }) {
  globalThis.errors = [];
  const onError = ({ message }) => errors.push(message);
  const store = indexedDbStore(database, { user });
  globalThis.client = createClient(url, { store, onError, ...options });
}

async function firstError() {
  while (errors.length === 0) await new Promise((resolve) => setTimeout(resolve, 10));
  return errors[0];
}

const send = (value) => client.send(value);
const deliver = (value) => client.send(value).then(() => client.flush());

/** Sends noise until the store refuses. Resolves to how many it accepted, and why no more. */
async function fill() {
  for (let n = 0; n < 2000; n++) {
    try {
      await client.send({ n, noise: crypto.getRandomValues(new Uint8Array(60_000)) });
    } catch ({ message }) {
      return { accepted: n, message };
    }
  }
}

async function checkFullQuota(tab, server, makeRoom) {
  server.goOffline();
  await tab.run(startClient, { url: server.url, database: "quota" });
  const { accepted, message } = await tab.run(fill);
  assert.ok(accepted > 0);
  assert.match(message, /IndexedDB database "quota": this site has used up its storage quota/);
  assert.match(await tab.run(firstError), /storage quota/);
  await makeRoom();
  server.proxy.restore();
  await tab.run(deliver, { n: accepted });
  assert.deepEqual(server.got.map(({ n }) => n), [...Array(accepted + 1).keys()]);
}

inEachBrowser("the IndexedDB store", async (step) => {
  const behaviours = [];
  storeConformance("conformance", undefined, false, (name) => behaviours.push(name));
  for (const behaviour of behaviours) {
    await step(behaviour, async ({ newTab }) => {
      const ran = await (await newTab()).run(async (behaviour) => {
        const setUp = () => ({
          store: indexedDbStore(behaviour, { user: "ada" }),
          [Symbol.asyncDispose]() {},
        });
        let test;
        storeConformance("conformance", setUp, false, (name, _, body) => {
          if (name === behaviour) test = body;
        });
        await test();
        return true;
      }, behaviour);
      assert.equal(ran, true);
    });
  }

  await step("another user neither sends nor reads the last one's messages", async (t) => {
    const heard = [];
    const server = await t.server({
      authenticate: (name) => name,
      async onSession(session) {
        await session.send(`for ${session.identity}`);
        await session.flush();
        for await (const value of session) heard.push(`${session.identity}: ${value}`);
      },
    });
    const as = (user) => ({ url: server.url, database: "users", user, credentials: user });
    const firstMessage = async () => (await client.messages().next()).value;
    let tab = await t.newTab();
    await tab.run(startClient, as("ada"));
    await tab.run(deliver, "hello");
    await until(() => heard.length === 1);
    server.goOffline();
    await tab.run(send, "private");
    tab = await tab.reload();
    server.proxy.restore();
    await tab.run(startClient, as("bob"));
    assert.equal(await tab.run(firstMessage), "for bob");
    await tab.run(deliver, "hi");
    assert.deepEqual(heard, ["ada: hello", "bob: hi"]);
    await tab.run(() => client.suspend());
    await tab.run(startClient, as("ada"));
    assert.equal(await tab.run(firstMessage), "for ada");
    await tab.run(() => client.flush());
    assert.deepEqual(heard, ["ada: hello", "bob: hi", "ada: private"]);
  });

  await step("a full sessionStorage does not stop the store", async (t) => {
    const server = await t.server();
    const tab = await t.newTab();
    await tab.run(() => {
      for (let size = 2 ** 22, key = 0; size >= 1;) {
        try {
          sessionStorage.setItem(key, "x".repeat(size));
          key++;
        } catch {
          size /= 2;
        }
      }
    });
    await tab.run(startClient, { url: server.url, database: "no notes" });
    await tab.run(deliver, "hello");
    assert.deepEqual(await tab.run(() => errors), []);
    await tab.run(() => sessionStorage.clear());
  });

  const deletions = {
    "a deleted database": () => void indexedDB.deleteDatabase("a deleted database"),
    "cleared site data": () => fetch("/clear").then(() => {}),
  };
  for (const [database, deletion] of Object.entries(deletions)) {
    await step(`${database} is reported, and what the page still has is sent`, async (t) => {
      const server = await t.server();
      const tab = await t.newTab();
      server.goOffline();
      await tab.run(startClient, { url: server.url, database });
      await tab.run(send, "before");
      await tab.run(deletion);
      assert.match(await tab.run(firstError), /database ".*" was deleted with the messages in it/);
      server.proxy.restore();
      await tab.run(deliver, "after");
      assert.deepEqual(server.got, ["before", "after"]);
      assert.equal(await tab.run(() => errors.length), 1);
    });
  }

  await step("data that was deleted between two pages of a tab is reported", async (t) => {
    const server = await t.server();
    const options = { url: server.url, database: "between" };
    let tab = await t.newTab();
    await tab.run(startClient, options);
    await tab.run(deliver, "before");
    tab = await tab.reload();
    await tab.run(() => void indexedDB.deleteDatabase("between"));
    await tab.run(startClient, options);
    assert.match(await tab.run(firstError), /database "between" was deleted/);
    await tab.run(deliver, "after");
  });

  await step("a page that is left while it makes the database blocks no other", async (t) => {
    const { url, got } = await t.server();
    let tab = await t.newTab();
    // The page has to go within a few milliseconds, which about every other try achieves.
    for (let tries = 0; tries < 8; tries++) {
      const database = `left ${tries}`;
      tab = await t.pages.load((to) =>
        tab.leave(({ url, database, to }) => {
          createClient(url, { store: indexedDbStore(database, { user: "ada" }) });
          location.assign(to);
        }, { url, database, to })
      );
      await tab.run(startClient, { url, database });
      await tab.run(deliver, tries);
    }
    assert.equal(got.length, 8);
  });

  await step("another program's database is named and left alone", async (t) => {
    const tab = await t.newTab();
    for (const version of [1, 2]) {
      const [message, tables] = await tab.run(async (version) => {
        const request = indexedDB.open(`foreign ${version}`, version);
        request.onupgradeneeded = () => request.result.createObjectStore("notes");
        await new Promise((resolve) => request.onsuccess = resolve);
        const store = indexedDbStore(`foreign ${version}`, { user: "ada" });
        return [await connect("/", { store }).catch(String), [...request.result.objectStoreNames]];
      }, version);
      assert.match(message, new RegExp(`"foreign ${version}": it belongs to .*another program`));
      assert.deepEqual(tables, ["notes"]);
    }
  });

  await step("a page with no Web Locks is told why", async (t) => {
    const tab = await t.newTab(t.pages.url.replace("127.0.0.1", INSECURE_HOST));
    await assert.rejects(
      tab.run(() => indexedDbStore("any", { user: "ada" })),
      /needs Web Locks.*https:\/\/ or localhost, and this one is from http:\/\/insecure\.test/,
    );
  });
});

// Chromium's quota can be set only by a debugger, which the next test has.
inEachBrowser("a small quota", async (step) => {
  await step("once full, it refuses a send and loses nothing", async (t) => {
    const tab = await t.newTab();
    await tab.run(async () => {
      const store = indexedDbStore("ballast", { user: "ada" });
      const session = await connect("/nowhere", { store, startOffline: true });
      for (let n = 0; n < 50; n++) session.send(crypto.getRandomValues(new Uint8Array(60_000)));
      await session.suspend();
    });
    const makeRoom = () =>
      tab.run(() =>
        new Promise((resolve) => indexedDB.deleteDatabase("ballast").onsuccess = () => resolve())
      );
    await checkFullQuota(tab, await t.server(), makeRoom);
  });
}, { only: "Firefox", settings: { "dom.quotaManager.temporaryStorage.fixedLimit": 16 * 1024 } });

Deno.test("in Chromium, a full quota refuses a send and loses nothing", DRIVEN, async () => {
  await using pages = await startPages();
  const { origin } = new URL(pages.url);
  await using server = await startServer(origin);
  await using browser = await startChromium();
  const page = await browser.newPage();
  const tools = await page.context().newCDPSession(page);
  const tab = await pages.load((search) => page.goto(pages.url + search));
  await tools.send("Storage.overrideQuotaForOrigin", { origin, quotaSize: 1_000_000 });
  const makeRoom = () => tools.send("Storage.overrideQuotaForOrigin", { origin });
  await checkFullQuota(tab, server, makeRoom);
  assert.deepEqual(pages.complaints, []);
});

Deno.test("indexedDbStore names a missing user, and a runtime that is no browser", () => {
  assert.throws(() => indexedDbStore("app"), /needs \{ user \}.*not a value of type undefined/);
  assert.throws(() => indexedDbStore("app", { user: "" }), /needs \{ user \}.*not empty text/);
  assert.throws(() => indexedDbStore(5, { user: "ada" }), /name of a database.*type number/);
  assert.throws(() => indexedDbStore("app", { user: "ada" }), /only a browser has/);
});

Deno.test(
  "a page that is frozen in a commit holds up no other, and is fenced off",
  DRIVEN,
  async () => {
    await using pages = await startPages();
    await using browser = await startChromium();
    const context = await browser.newContext();
    const [frozen, other] = [await context.newPage(), await context.newPage()];
    for (const [at, page] of [frozen, other].entries()) {
      await pages.load((search) => page.goto(pages.url + search));
      await page.evaluate(async (key) => {
        globalThis.store = await indexedDbStore("frozen", { user: "ada" }).open();
        globalThis.take = (key) => store.claim(key, { takeOver: true, onEnded() {} });
        globalThis.write = (claim, value) =>
          claim.commit({ records: [["state", Uint8Array.of(value)]], append: [], remove: [] });
        globalThis.claim = await take(key);
      }, `key ${at}`);
    }
    const inspector = await context.newCDPSession(frozen);
    await inspector.send("Debugger.enable");
    const paused = new Promise((resolve) => inspector.once("Debugger.paused", resolve));
    const outcome = frozen.evaluate(async () => {
      const first = write(claim, 1);
      for (let turn = 0; turn < 20; turn++) await undefined;
      // deno-lint-ignore no-debugger
      debugger;
      // It has yet to hear that its key was taken.
      const second = write(claim, 3);
      await first.catch(() => {});
      return await second.catch(({ reason }) => reason);
    });
    await paused;
    const found = await other.evaluate(async () => {
      const late = AbortSignal.timeout(30_000);
      await write(claim, 0);
      const taken = await take("key 0");
      await write(taken, 2);
      return [taken.records.get("state")[0], late.aborted];
    });
    assert.deepEqual(found, [1, false]);
    await inspector.send("Debugger.resume");
    assert.equal(await outcome, "taken");
    assert.equal(await other.evaluate(async () => (await store.peek("key 0", "state"))[0]), 2);
  },
);
