/** Holdfast beside other users of an HTTP server, and behind the usual proxies and checks. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import { text } from "node:stream/consumers";
import fastifyWebSocket from "npm:@fastify/websocket@^11.2.0";
import fastify from "npm:fastify@^5.6.0";
import { Hono } from "npm:hono@^4.9.0";
import { WebSocketServer } from "npm:ws@^8.18.0";
import { connect, serve } from "../../mod.ts";
import { allowsOrigin, parseOrigins } from "../../transport/http/origins.ts";
import { reaches, test } from "../support/pair.ts";
import { onDeno } from "../support/runtime.ts";
import { freeUrl, host, HOSTS, noise, serveHttp, startSite } from "../support/transports.ts";
import { rawExchange } from "../support/web.ts";

const methods = { echo: (input) => input };
const WAYS = ["websocket", "http"];

async function assertBothPaths(origin) {
  for (const way of WAYS) {
    await using client = await connect(`${origin}live`, { transports: [way] });
    assert.deepEqual([await client.call("echo", way), client.stats.reconnects], [way, 0]);
  }
  const socket = new WebSocket(`${origin}chat`);
  assert.equal((await once(socket, "message"))[0].data, "the app's own");
  socket.close();
  await once(socket, "close");
}

for (const order of ["before", "after"]) {
  test(`it shares a port with ws, attached ${order} it`, async () => {
    await using site = await startSite("ws://127.0.0.1:0/", (_, response) => response.end());
    await using server = await serve([], { methods });
    if (order === "before") server.attach(site.http, { path: "/live" });
    new WebSocketServer({ server: site.http, path: "/chat" })
      .on("connection", (socket) => socket.send("the app's own"));
    if (order === "after") server.attach(site.http, { path: "/live" });
    await assertBothPaths(site.url);
  });
}

test("it shares a port with @fastify/websocket", async () => {
  // After an abort, Node 22's `fetch` opens a spare connection, which a close would wait for.
  await using app = fastify({ forceCloseConnections: true });
  await app.register(fastifyWebSocket);
  app.get("/chat", { websocket: true }, (socket) => socket.send("the app's own"));
  await using server = await serve([], { methods });
  server.attach(app.server, { path: "/live" });
  await assertBothPaths(
    `${(await app.listen({ host: "127.0.0.1", port: 0 })).replace("http", "ws")}/`,
  );
});

test("Fastify closes, with shutdown in its onClose", async () => {
  const app = fastify(), server = await serve([], { methods });
  server.attach(app.server);
  app.addHook("onClose", () => server.shutdown());
  const client = await connect(await app.listen({ host: "127.0.0.1", port: 0 }));
  await app.close();
  assert.deepEqual([server.state, await client.closed], ["closed", undefined]);
});

test("a server that has another way in only lets go of a closed HTTP server's links", async () => {
  const site = await startSite("ws://127.0.0.1:0/", () => {});
  await using server = await serve(freeUrl("tcp"), { methods });
  server.attach(site.http);
  await using client = await connect([site.url, server.url]);
  await new Promise((resolve) => site.http.close(resolve));
  assert.deepEqual([await client.call("echo", 1), server.state], [1, "serving"]);
  await reaches(client, "connected");
});

test("the app keeps its other requests to an attached path", async () => {
  await using site = await startSite(
    "http://127.0.0.1:0/",
    (_, response) => response.end("a page"),
  );
  await using server = await serve([]);
  server.attach(site.http);
  const http2 = {
    connection: "Upgrade, HTTP2-Settings, close",
    upgrade: "h2c",
    "http2-settings": "",
  };
  for (const options of [{ headers: http2 }, { method: "POST" }, { method: "OPTIONS" }]) {
    const [response] = await once(get(site.url, { agent: false, ...options }), "response");
    assert.deepEqual([response.statusCode, await text(response)], [200, "a page"]);
  }
});

test("a health check may use any method, version and form", async () => {
  await using server = await serve("ws://127.0.0.1:0/%C3%A9", { healthPath: "/é" });
  for (
    const request of [
      "OPTIONS /%C3%A9 HTTP/1.0\r\n\r\n",
      "GET /%c3%a9 HTTP/1.0\n\n",
      "GET http://a.example/%C3%A9?deep=1 HTTP/1.1\r\nHost: a.example\r\n\r\n",
      "GET /%C3%A9 HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
    ]
  ) assert.match(await rawExchange(server.url, request), /^HTTP\/1.1 200 .*\r\ndate: /s);
});

test("a 426 says what to upgrade to", async () => {
  await using server = await serve("ws://127.0.0.1:0/");
  const answer = await rawExchange(server.url, "GET / HTTP/1.1\r\n\r\n");
  assert.match(answer, /^HTTP\/1.1 426 .*\r\nupgrade: websocket\r\n/s);
});

for (const inside of [undefined, ...HOSTS]) {
  test(`${inside ?? "its own port"}: only trusted proxies say whose a link is`, async () => {
    const own = /^127\.0\.0\.1:\d+$/;
    for (
      const [trustedProxies, forwarded, expected] of [
        [0, "192.0.2.1", own],
        [1, "forged, 192.0.2.1", /^192\.0\.2\.1$/],
        [2, "192.0.2.9,[2001:db8::1]:80 , 192.0.2.1", /^\[2001:db8::1\]:80$/],
        [2, "192.0.2.1", own],
        [1, "<script>", own],
      ]
    ) {
      const addresses = [];
      const authenticate = (_, { address }) => addresses.push(address) > 0;
      const server = await serve(inside ? [] : freeUrl("ws"), { trustedProxies, authenticate });
      await using site = inside && await host(inside, freeUrl("ws"), {}, server);
      await using _ = server;
      for (const way of WAYS) {
        const headers = { "x-forwarded-for": forwarded };
        await (await connect((site ?? server).url, { headers, transports: [way] })).close();
        assert.match(addresses.pop(), expected);
      }
    }
  });
}

test("trustedProxies is a count", async () => {
  for (const trustedProxies of [true, -1, 1.5, "1", ["192.0.2.1"]]) {
    await assert.rejects(serve([], { trustedProxies }), /trustedProxies is/);
  }
});

test("the origin of a packaged app can be listed", () => {
  const allows = (origin, listed) =>
    allowsOrigin(new Headers({ origin, host: "a.example" }), true, parseOrigins([listed]));
  for (const origin of ["file://", "app://", "null"]) {
    assert.deepEqual([allows(origin, origin), allows(origin, "other://")], [true, false]);
    assert.equal(allows("https://b.example", origin), false);
  }
});

/** The runtime's own server for the Fetch API. Node has none. */
function serveFetch(handler) {
  if (onDeno) return serveHttp("http://127.0.0.1:0/", {}, handler);
  const http = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: handler });
  return { url: http.url.href, [Symbol.asyncDispose]: () => http.stop(true) };
}

for (const framework of onDeno || globalThis.Bun ? ["alone", "under Hono"] : []) {
  test(`server.fetch in the runtime's own server, ${framework}`, async () => {
    const peers = [];
    const server = await serve([], { methods, authenticate: (_, peer) => peers.push(peer) > 0 });
    const app = new Hono().all("/live", (c) => server.fetch(c.req.raw, { address: "192.0.2.1" }));
    await using site = serveFetch(framework === "alone" ? server.fetch : app.fetch);
    await using _ = server;
    for (const transports of [undefined, ["http"]]) {
      await using client = await connect(`${site.url}live`, { transports });
      assert.deepEqual(await client.call("echo", noise(1e6)), noise(1e6));
    }
    assert.deepEqual(peers.map(({ transport }) => transport), [onDeno ? "ws" : "http", "http"]);
    if (framework !== "alone") assert.equal(peers[1].address, "192.0.2.1");
    await assert.rejects(server.fetch({ req: {} }), /c\.req\.raw/);
    const used = new Request(site.url, {
      method: "POST",
      body: "x",
      headers: { "holdfast-link": "poll" },
    });
    await used.text();
    await assert.rejects(server.fetch(used), /body has not been read/);
  });
}
