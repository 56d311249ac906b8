/** Tabs of a real Chromium or Firefox, which run the functions that a test gives them. */
import assert from "node:assert/strict";
import { stop, transform } from "npm:esbuild@^0.28.2";
import { serve } from "../../mod.ts";
import { browserProfile, bundleForBrowser, CHROMIUM, FIREFOX } from "../support/browsers.ts";
import { PATIENCE_MS } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { serveHttp } from "../support/transports.ts";

const BROWSERS = { Chromium: CHROMIUM, Firefox: FIREFOX };
const HTML = `<!doctype html><link rel=icon href=data:,>
  <script>Symbol.asyncDispose ??= Symbol.for("Symbol.asyncDispose")</script>
  <script type=module src=/main.js></script>`;
let bundling;

async function bundle() {
  const entry = new URL("page/main.ts", import.meta.url);
  const script = await bundleForBrowser(entry, `--import-map=${new URL("imports.json", entry)}`);
  return (await transform(script, { target: "es2022" }).finally(stop)).code;
}

function tabOn(socket, search, load) {
  const results = [];
  const send = (command) =>
    socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(command));
  socket.onmessage = ({ data }) => {
    const { id, value, error } = JSON.parse(data);
    error ? results[id].reject(new Error(error)) : results[id].resolve(value);
  };
  const tab = {
    run(source, input) {
      const id = results.push(Promise.withResolvers()) - 1;
      send({ id, source: `(${source})`, input });
      return results[id].promise;
    },
    /** Runs something that leaves the page, and does not wait for it. */
    leave: (source, input) => void send({ source: `(${source})`, input }),
    reload: () => load(() => tab.leave(() => location.reload()), search),
    close: () => tab.leave(() => globalThis.close()),
    open: (url) => load((to) => tab.run((to) => void open(to, "_blank", "noopener"), url + to)),
    /** A tab with an opener starts with a copy of its `sessionStorage`, as a duplicate does. */
    duplicate: () => load((to) => tab.run((to) => void open(to), to)),
    /** Resolves to a function that comes back. */
    async goElsewhere() {
      const other = await load((to) => tab.leave((to) => location.assign(to), to));
      return () => load(() => other.leave(() => history.back()), search);
    },
  };
  return tab;
}

/** Serves the page. `complaints` has what pages logged as errors or left uncaught. */
export async function startPages() {
  const script = await (bundling ??= bundle());
  const [tabs, complaints, awaited] = [[], [], new Map()];
  /** Resolves to the tab that `go` loads. Its query tells it from any that a browser restores. */
  function load(go, search = `?${awaited.size}`) {
    const loaded = new Promise((resolve) => awaited.set(search, resolve));
    go(search);
    return loaded;
  }
  const site = serveHttp("http://127.0.0.1:0/", {}, async (request) => {
    const { pathname, search } = new URL(request.url);
    if (pathname === "/control") {
      const { socket, response } = Deno.upgradeWebSocket(request);
      const tab = tabOn(socket, search, load);
      socket.onopen = () => (tabs.push(tab), awaited.get(search)(tab));
      return response;
    }
    if (pathname === "/complaint") complaints.push(await request.text());
    const isScript = pathname === "/main.js";
    const headers = new Headers({ "content-type": isScript ? "text/javascript" : "text/html" });
    if (pathname === "/clear") headers.set("clear-site-data", '"storage"');
    return new Response(isScript ? script : HTML, { headers });
  });
  return { ...site, load, tabs, complaints };
}

/** A server for pages behind a proxy. `got` has what it reads, unless a test gives `onSession`. */
export async function startServer(origin, options) {
  const [got, errors, servers] = [[], [], []];
  async function start() {
    const server = await serve("ws://127.0.0.1:0/", {
      origins: [origin],
      async onSession(session) {
        for await (const value of session) got.push(value);
      },
      onError: (error) => errors.push(error),
      ...options,
    });
    servers.push(server);
    return server.url;
  }
  const proxy = startProxy(await start());
  return {
    url: proxy.url,
    proxy,
    got,
    errors,
    get sessions() {
      return servers.at(-1).sessions;
    },
    goOffline() {
      proxy.refuse();
      proxy.cut();
    },
    /** Sends new links to a server that knows none of the sessions. */
    async replace() {
      proxy.retarget(await start());
    },
    async [Symbol.asyncDispose]() {
      await proxy[Symbol.asyncDispose]();
      await Promise.all(servers.map((server) => server.shutdown({ timeoutMs: 0 })));
    },
  };
}

/**
 * A test in each browser, whose `step`s share one start of it. Each step gets `newTab`, and `server`
 * to start one. Its tabs are closed after it, and it fails if any of them complained.
 */
export function inEachBrowser(name, steps, { only, settings } = {}) {
  for (const [browserName, program] of Object.entries(BROWSERS)) {
    if (only && only !== browserName) continue;
    const options = { ignore: program.ignore, sanitizeOps: false, sanitizeResources: false };
    Deno.test(`${name}, in ${browserName}`, options, async (t) => {
      await using pages = await startPages();
      await using browser = browserProfile(program, settings);
      const start = () => pages.load((search) => browser.start(pages.url + search));
      let first = await inTime(start());
      const tools = {
        pages,
        browserName,
        newTab: (url = pages.url) => first.open(url),
        async crash() {
          await browser.kill();
          first = await start();
        },
      };
      await steps((name, body) =>
        t.step(name, async () => {
          await using servers = new AsyncDisposableStack();
          const server = async (options) =>
            servers.use(await startServer(new URL(pages.url).origin, options));
          try {
            await inTime(body({ ...tools, server }));
            assert.deepEqual(pages.complaints, []);
          } finally {
            for (const tab of pages.tabs.splice(0)) if (tab !== first) tab.close();
            pages.complaints.length = 0;
          }
        }), browserName);
    });
  }
}

function inTime(work, limitMs = 5 * PATIENCE_MS) {
  const { promise, reject } = Promise.withResolvers();
  const timer = setTimeout(() => reject(new Error(`hung for ${limitMs} ms`)), limitMs);
  return Promise.race([work, promise]).finally(() => clearTimeout(timer));
}
