/** The library in real Chromium. */
import assert from "node:assert/strict";
import { FrameType } from "../../codec/frame.ts";
import { MISSED_HEARTBEATS } from "../../limits.ts";
import { serve } from "../../mod.ts";
import { bundleForBrowser, CHROMIUM, startChromium } from "../support/browsers.ts";
import { PATIENCE_MS, until } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { serveHttp } from "../support/transports.ts";
import { frame } from "../support/wire.ts";

const PING = frame(FrameType.PING, []);

function echoServer(options) {
  return serve("ws://127.0.0.1:0/", {
    async onSession(session) {
      for await (const message of session) await session.send(message);
      await session.close();
    },
    ...options,
  });
}

/** Runs in the page. Resolves to how many messages came back as they were sent. */
async function exchange({ url, count, options }) {
  const { connect } = await import("/holdfast.js");
  const session = globalThis.session ?? await connect(url, options);
  const messageAt = (i) =>
    i % 1000 === 1
      ? new Uint8Array(300_000).fill(i % 251)
      : { i, text: "é".repeat(i % 90), big: 2n ** 70n };
  const same = (a, b) =>
    a instanceof Uint8Array
      ? a.length === b.length && a.every((byte, i) => byte === b[i])
      : a.i === b.i && a.text === b.text && a.big === b.big;
  const sending = (async () => {
    for (let i = 0; i < count; i++) await session.send(messageAt(i));
    await session.end();
  })();
  let intact = 0;
  for await (const message of session) {
    if (!same(messageAt(intact++), message)) throw new Error(`message ${intact - 1} is wrong`);
  }
  await sending;
  await session.close();
  return { intact, reconnects: session.stats.reconnects };
}

/** Runs in the page. Resolves to the text of the error. */
async function failureOf(url) {
  const { connect } = await import("/holdfast.js");
  return connect(url).then(() => "connected", String);
}

// Playwright leaves timers and pipes of its own behind.
Deno.test(
  "Chromium",
  { ignore: CHROMIUM.ignore, sanitizeOps: false, sanitizeResources: false },
  async (t) => {
    await using browser = await startChromium();
    const script = await bundleForBrowser(new URL("../../mod.ts", import.meta.url), "--minify");
    await using site = serveHttp(
      "ws://127.0.0.1:0/",
      {},
      ({ url }) =>
        url.endsWith(".js")
          ? new Response(script, { headers: { "content-type": "text/javascript" } })
          : new Response("<!doctype html><link rel=icon href=data:,>", {
            headers: { "content-type": "text/html" },
          }),
    );
    const origins = [site.url.replace("ws", "http")];

    /** Runs `test` in a fresh tab, and fails on any error that the page leaves uncaught. */
    const inTab = (name, test) =>
      t.step(name, async () => {
        await using page = await browser.newPage();
        page.setDefaultTimeout(PATIENCE_MS);
        const errors = [];
        page.on("pageerror", (error) => errors.push(error));
        await test(page);
        assert.deepEqual(errors, []);
      });

    await inTab("a bundle's session survives cuts with nothing lost or repeated", async (page) => {
      await using server = await echoServer({ origins });
      await using proxy = startProxy(server.url, { cutAfterBytes: [400_000, 900_000] });
      await page.goto(origins[0]);
      const { intact, reconnects } = await page.evaluate(exchange, {
        url: proxy.url,
        count: 20_000,
      });
      assert.equal(intact, 20_000);
      assert.ok(reconnects >= 10, `only ${reconnects} reconnects`);
    });

    await inTab("a page that comes online dials without its back-off", async (page) => {
      await using server = await echoServer({ origins });
      await using proxy = startProxy(server.url);
      proxy.refuse();
      await page.goto(origins[0]);
      await page.evaluate(async (url) => {
        // With no timers, only the event can start another dial.
        globalThis.setTimeout = () => 0;
        const { connect } = await import("/holdfast.js");
        const failed = Promise.withResolvers();
        let failures = 0;
        const onEvent = () => ++failures === 2 && failed.resolve();
        globalThis.session = await connect(url, { startOffline: true, onEvent });
        await failed.promise;
      }, proxy.url);
      await page.context().setOffline(true);
      proxy.restore();
      await page.context().setOffline(false);
      await until(() => server.sessions.size === 1);
      await page.evaluate(() => session.close());
    });

    await inTab(
      "a background tab's slow timers cost neither the link nor a resume",
      async (page) => {
        // A hidden tab's timers fire once a minute, far past the three heartbeats that a link may miss.
        // This scales both down, but not so far that a busy browser would miss three.
        const heartbeatMs = 1500;
        await page.addInitScript((tickMs) => {
          const { setTimeout, setInterval } = globalThis;
          globalThis.setTimeout = (run, ms = 0) =>
            setTimeout(
              run,
              Math.ceil((performance.now() + ms) / tickMs) * tickMs - performance.now(),
            );
          globalThis.setInterval = (run, ms) => setInterval(run, Math.max(ms, tickMs));
        }, 4 * heartbeatMs);
        await using server = await echoServer({ origins, heartbeatMs });
        await using proxy = startProxy(server.url);
        await page.goto(origins[0]);
        const idling = page.evaluate(async ([url, heartbeatMs]) => {
          const { connect } = await import("/holdfast.js");
          globalThis.session = await connect(url, { heartbeatMs });
          // The library's timers in the tab fire on the same ticks as these.
          for (let tick = 0; tick < 2; tick++) {
            await new Promise((resolve) => setTimeout(resolve, 50));
          }
        }, [proxy.url, heartbeatMs]);
        // The first ping opens the link. A server that heard no answers would stop before the last.
        for (let pings = 0; pings < MISSED_HEARTBEATS + 2; pings++) {
          await proxy.sees(
            "server",
            PING,
          );
        }
        await idling;
        await page.evaluate(async () => {
          await session.send("barrier");
          for await (const _ of session) break;
        });
        assert.equal(proxy.accepted, 1, "the idle link was replaced");
        proxy.cut();
        assert.deepEqual(await page.evaluate(exchange, { count: 5000 }), {
          intact: 5000,
          reconnects: 1,
        });
      },
    );

    await inTab("a page from an unlisted origin cannot connect", async (page) => {
      await using server = await echoServer();
      await page.goto(origins[0]);
      assert.match(await page.evaluate(failureOf, server.url), /^ConnectError: .*did not open/);
    });

    await inTab("a tcp:// URL is refused with the schemes that work", async (page) => {
      await using server = await echoServer();
      await page.goto(origins[0]);
      const url = server.url.replace("ws", "tcp");
      assert.match(await page.evaluate(failureOf, url), /only ws:\/\/ and wss:\/\//);
    });
  },
);
