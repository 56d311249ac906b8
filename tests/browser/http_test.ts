/** Pages that cannot have a WebSocket, and clients in workers. */
import assert from "node:assert/strict";
import { serve } from "../../mod.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { INSECURE_HOST } from "../support/browsers.ts";
import { nginxMissing, startNginx } from "../support/nginx.ts";
import { range, until } from "../support/pair.ts";
import { freePort } from "../support/ports.ts";
import { startProxy } from "../support/proxy.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";
import { inEachBrowser } from "./tabs.ts";

const methods = { echo: (input) => input, way: (_, { session }) => session.identity };
const authenticate = (_, { transport }) => transport;
const PER_ROUND = 100, ROUNDS = 8;

/** Runs in the page. Every twentieth message takes several requests. */
async function startLedger(url) {
  document.cookie = "who=ada";
  const session = await connect(url, { onLost: console.error, onError: console.error });
  const read = [];
  let sent = 0;
  const reading = (async () => {
    for await (const [n] of session) read.push(n);
  })();
  globalThis.sendMore = async (count) => {
    for (const end = sent + count; sent < end; sent++) {
      await session.send([sent, new Uint8Array(sent % 20 ? 10 : 300_000)]);
    }
  };
  globalThis.finish = async () => {
    await session.end();
    await reading;
    await session.close();
    return { read, reconnects: session.stats.reconnects };
  };
}

async function keepLedger(t, buffering) {
  await using valkey = await startValkey(["--appendfsync", "no"]);
  const got = [], peers = [], errors = [], verbs = new Set();
  const start = async (url) =>
    await serve(url, {
      store: await valkeyStore(valkey.url),
      origins: [new URL(t.pages.url).origin],
      trustedProxies: 1,
      authenticate: (_, peer) => peers.push(peer) > 0,
      onError: (error) => errors.push(error),
      async onSession(session) {
        for await (const message of session) {
          // A server that takes a session over may get its last messages again, under the same counts.
          const count = session.receivedCount;
          assert.equal(got[count - 1] ??= message[0], message[0]);
          if (session.sentCount < count) await session.send(message);
        }
        await session.end();
      },
    });
  const urls = range(2).map(() => `ws://127.0.0.1:${freePort()}/`);
  const servers = await Promise.all(urls.map(start));
  await using stack = new AsyncDisposableStack();
  stack.defer(() => Promise.all(servers.map((server) => server.shutdown({ timeoutMs: 0 }))));
  const nginx = stack.use(
    await startNginx(
      urls,
      (configuration) =>
        configuration.replace(/.*max_fails=0;\n(?=\s*keepalive)/, "").replace(
          /proxy_set_header Upgrade.*\n.*/,
          `proxy_set_header Connection ""; proxy_buffering ${buffering};
        proxy_ignore_headers X-Accel-Buffering;
        # With buffering, this has it hold a stream back.
        gzip on; gzip_types *; gzip_min_length 0;`,
        ),
    ),
  );
  const proxy = stack.use(startProxy(nginx.url));
  const tab = await t.newTab();
  await tab.run(startLedger, proxy.url);
  for (const round of range(ROUNDS)) {
    const sending = tab.run((count) => sendMore(count), PER_ROUND);
    await until(() => got.length > PER_ROUND * round);
    if (round % 2 === 0) proxy.cut();
    else {
      // Both in turn, so that it ends the link whichever has it. A link may outlast a cut.
      for (const at of round & 2 ? [1, 0] : [0, 1]) {
        await servers[at].shutdown();
        servers[at] = await start(urls[at]);
      }
    }
    await sending;
  }
  const { read, reconnects } = await tab.run(() => finish());
  const all = range(PER_ROUND * ROUNDS);
  assert.deepEqual({ got, read, errors }, { got: all, read: all, errors: [] });
  assert.ok(reconnects >= ROUNDS / 2, `only ${reconnects} reconnects`);
  for (const { transport, address, headers } of peers) {
    assert.deepEqual([transport, address, headers.get("cookie")], ["http", "127.0.0.1", "who=ada"]);
    verbs.add(headers.get("holdfast-link"));
  }
  assert.ok(verbs.has(buffering === "on" ? "poll" : "stream"), `it only used ${[...verbs]}`);
}

/** Runs in the page. */
function callFromWorker({ url, transports }) {
  const source = `import "${location.origin}/main.js";
    const session = await connect("${url}", { transports: ${JSON.stringify(transports)} });
    postMessage([await session.call("way"), (await session.call("echo", "x".repeat(1e6))).length]);
    await session.close();`;
  const blob = new Blob([source], { type: "text/javascript" });
  const worker = new Worker(URL.createObjectURL(blob), { type: "module" });
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => reject(message);
  });
}

/** Runs in the page. Firefox waits longer before each dial to a host whose last one failed. */
async function failUntilDelayed(url) {
  while (true) {
    const startedAt = performance.now();
    await new Promise((resolve) => new WebSocket(url).onclose = resolve);
    if (performance.now() - startedAt > 3000) return;
  }
}

inEachBrowser("HTTP", async (step, browserName) => {
  for (const buffering of nginxMissing || valkeyMissing ? [] : ["on", "off"]) {
    await step(
      `a ledger is exact behind an nginx that drops upgrades, with proxy_buffering ${buffering}`,
      (t) => keepLedger(t, buffering),
    );
  }

  for (const host of ["127.0.0.1", INSECURE_HOST]) {
    await step(`ten tabs from ${host} all make progress`, async (t) => {
      const server = await t.server({ methods, origins: ["*"] }), tabs = [];
      for (const _ of range(10)) {
        const tab = await t.newTab(t.pages.url.replace("127.0.0.1", host));
        await tab.run(async (url) => {
          globalThis.session = await connect(url, { transports: ["http"] });
        }, server.url.replace("127.0.0.1", host));
        tabs.push(tab);
      }
      for (const session of server.sessions) session.send("pushed");
      const results = tabs.map((tab, n) =>
        tab.run(async (n) => [
          await session.call("echo", n),
          (await session.messages().next()).value,
          session.stats.reconnects,
        ], n)
      );
      assert.deepEqual(await Promise.all(results), range(10).map((n) => [n, "pushed", 0]));
      await Promise.all(tabs.map((tab) => tab.run(() => session.abort())));
    });
  }

  await step("a page that is left ends its session", async (t) => {
    const server = await t.server();
    const open = async (url) => void await connect(url, { transports: ["http"] });
    let tab = await t.newTab();
    await tab.run(open, server.url);
    const [first] = server.sessions;
    tab = await tab.reload();
    await tab.run(open, server.url);
    await first.closed;
    assert.deepEqual([server.sessions.size, server.errors], [1, []]);
  });

  await step("a worker connects in either way", async (t) => {
    const { url } = await t.server({ methods, authenticate }), tab = await t.newTab();
    for (const [way, seen] of [["websocket", "ws"], ["http", "http"]]) {
      assert.deepEqual(await tab.run(callFromWorker, { url, transports: [way] }), [seen, 1e6]);
    }
  });

  if (browserName !== "Firefox") return;
  await step("after an outage, a client does not wait out Firefox's back-off", async (t) => {
    const server = await t.server({ methods, authenticate }), tab = await t.newTab();
    server.goOffline();
    await tab.run(failUntilDelayed, server.url);
    server.proxy.restore();
    assert.equal(
      await tab.run(async (url) => (await connect(url)).call("way"), server.url),
      "http",
    );
  });
});
