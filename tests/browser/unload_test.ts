/** A page with no store that goes away. */
import assert from "node:assert/strict";
import { startChromium } from "../support/browsers.ts";
import { range, until } from "../support/pair.ts";
import { DRIVEN } from "./driven.ts";
import { inEachBrowser, startPages, startServer } from "./tabs.ts";

/** Runs in the page. Any report of a loss would be a complaint. */
async function start({ url, api }) {
  const loud = { onLost: console.error, onError: console.error };
  globalThis.stream = await globalThis[api](url, loud);
  (async () => {
    for await (const _ of stream.messages());
  })();
  await stream.send("hello");
  await stream.flush();
}

function sendAt(event) {
  addEventListener(event, () => {
    for (let n = 0; n < 1000; n++) stream.send(n);
  });
}

inEachBrowser("a page with no store", async (step, browserName) => {
  for (const api of ["connect", "createClient"]) {
    await step(`${api}: three reloads leave one session, and no error`, async (t) => {
      const server = await t.server();
      let tab = await t.newTab();
      for (const _ of range(3)) {
        await tab.run(start, { url: server.url, api });
        tab = await tab.reload();
      }
      await tab.run(start, { url: server.url, api });
      await until(() => server.sessions.size === 1);
      assert.deepEqual([server.got.length, server.errors], [4, []]);
      if (browserName === "Chromium") return;
      tab.close();
      await until(() => server.sessions.size === 0);
    });
  }

  await step("reloads in the middle of heavy traffic leave one session", async (t) => {
    const server = await t.server({
      onLost() {},
      async onSession(session) {
        Array.fromAsync(session).catch(() => {});
        while (true) await session.send(new Uint8Array(1000));
      },
    });
    let tab = await t.newTab();
    for (const _ of range(5)) {
      await tab.run(start, { url: server.url, api: "connect" });
      tab = await tab.reload();
    }
    await tab.run(start, { url: server.url, api: "connect" });
    await until(() => server.sessions.size === 1);
    assert.deepEqual(server.errors, []);
    await tab.reload();
  });

  await step("the next page ends a session whose link was down", async (t) => {
    const server = await t.server();
    let tab = await t.newTab();
    await tab.run(start, { url: server.url, api: "connect" });
    const [ghost] = server.sessions;
    server.goOffline();
    await tab.run(async () => {
      while (stream.state === "connected") await new Promise((resolve) => setTimeout(resolve, 10));
    });
    tab = await tab.reload();
    server.proxy.restore();
    await tab.run(start, { url: server.url, api: "connect" });
    assert.match((await ghost.closed).message, /the page was unloaded/);
    assert.deepEqual([server.sessions.size, server.errors], [1, []]);
  });

  // Firefox closes a page's sockets before these events, and does not cache such a page.
  if (browserName === "Firefox") return;

  for (const event of ["pagehide", "visibilitychange"]) {
    await step(`what its own ${event} listener sends is written first`, async (t) => {
      const server = await t.server();
      const tab = await t.newTab();
      await tab.run(start, { url: server.url, api: "connect" });
      await tab.run(sendAt, event);
      await tab.reload();
      await until(() => server.sessions.size === 0);
      assert.deepEqual(server.got, ["hello", ...range(1000)]);
    });
  }

  await step("it resumes when it returns from the back/forward cache", async (t) => {
    const server = await t.server();
    const tab = await t.newTab();
    await tab.run(start, { url: server.url, api: "connect" });
    const [peer] = server.sessions;
    const goBack = await tab.goElsewhere();
    await until(() => peer.state !== "connected");
    assert.equal(peer.state, "reconnecting");
    const back = await goBack();
    await back.run(() => stream.send("back").then(() => stream.flush()));
    assert.deepEqual([server.got, [...server.sessions]], [["hello", "back"], [peer]]);
  });
});

// A page that closes itself gets no `pagehide` in Chromium, so this tab is closed from outside.
Deno.test(
  "in Chromium, a closed tab writes what it has and leaves no session",
  DRIVEN,
  async () => {
    await using pages = await startPages();
    await using server = await startServer(new URL(pages.url).origin);
    await using browser = await startChromium();
    const page = await (await browser.newContext()).newPage();
    const tab = await pages.load((search) => page.goto(pages.url + search));
    await tab.run(start, { url: server.url, api: "createClient" });
    await tab.run(sendAt, "pagehide");
    await page.close({ runBeforeUnload: true });
    await until(() => server.sessions.size === 0);
    assert.deepEqual([server.got, server.errors], [["hello", ...range(1000)], []]);
  },
);
