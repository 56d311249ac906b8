/** A server inside an application that exists already, and the addresses that its clients use. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import { connect as connectPlain } from "node:net";
import { text } from "node:stream/consumers";
import express from "npm:express@^5.1.0";
import fastify from "npm:fastify@^5.6.0";
import { connect, serve } from "../../mod.ts";
import { test } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { freeUrl, host, HOSTS, startSite } from "../support/transports.ts";

const methods = { echo: (input) => input, whoAmI: (_, { session }) => session.identity };
const textAt = async (url) => await (await fetch(url, { headers: { connection: "close" } })).text();

async function assertServesBoth(http) {
  const origin = `http://127.0.0.1:${http.address().port}`;
  await using proxy = startProxy(origin);
  await using server = await serve([], { methods });
  server.attach(http, { path: "/live" });
  await using client = await connect(`${proxy.url}live`);
  proxy.cut();
  const large = "x".repeat(3e6);
  assert.ok(await client.call("echo", large) === large);
  assert.equal(await textAt(`${origin}/live`), "the app's own");
  await assert.rejects(connect(`${origin}/other`), /HTTP 404/);
  const offer = { connection: "upgrade, close", upgrade: "h2c" };
  const [response] = await once(get(`${origin}/page`, { headers: offer }), "response");
  assert.equal(await text(response), "a page");
  await server.shutdown();
  assert.equal(http.listenerCount("upgrade"), 0);
  assert.equal(await textAt(`${origin}/live`), "the app's own");
}

test("it shares a port with Express", async () => {
  const app = express().get("/live", (_, response) => response.send("the app's own"))
    .get("/page", (_, response) => response.send("a page"));
  await using http = app.listen(0, "127.0.0.1");
  await once(http, "listening");
  await assertServesBoth(http);
  await using server = await serve([]);
  assert.throws(() => server.attach(app), /what Express's listen returns/);
});

test("it shares a port with Fastify", async () => {
  await using app = fastify().get("/live", () => "the app's own").get("/page", () => "a page");
  await app.listen({ host: "127.0.0.1", port: 0 });
  await assertServesBoth(app.server);
  await using server = await serve([]);
  assert.throws(() => server.attach(app), /Fastify's app.server/);
});

test("two servers and the app's own upgrades each have their path", async () => {
  await using site = await startSite("http://127.0.0.1:0/", () => {});
  await using a = await serve([], { methods, authenticate: () => "a" });
  await using b = await serve([], { methods, authenticate: () => "b" });
  a.attach(site.http, { path: "/a" });
  b.attach(site.http, { path: "/é" });
  assert.throws(() => b.attach(site.http, { path: "/a" }), /attached at "\/a" already/);
  assert.throws(() => b.attach(site.http, { path: "b" }), /must start with \//);
  site.http.on("upgrade", ({ url }, socket) => {
    if (url === "/own") setImmediate(() => socket.resume().end("HTTP/1.1 418 Teapot\r\n\r\n"));
  });
  await assert.rejects(
    connect(`${site.url}own`, { handshakeTimeoutMs: 1000 }),
    /HTTP 418.*by http: no connection/,
  );
  await a.shutdown();
  await using client = await connect(`${site.url}é`);
  assert.equal(await client.call("whoAmI"), "b");
});

for (const inside of [undefined, ...HOSTS]) {
  test(`${inside ?? "ws listener"}: authenticate gets the URL, and fresh headers at each dial`, async () => {
    const seen = [];
    const authenticate = (_, { url, headers, resuming }) =>
      Boolean(seen.push([url, headers.get("x-token"), resuming]));
    const server = await serve(inside ? [] : freeUrl("ws"), { methods, authenticate });
    await using site = inside && await host(inside, freeUrl("ws"), {}, server);
    await using proxy = startProxy((site ?? server).url);
    await using _ = server;
    const url = `${proxy.url}?room=7`;
    const headers = () => Promise.resolve({ "X-Token": `number ${seen.length}` });
    await using client = await connect(url.replace("ws", "HTTP"), { headers });
    proxy.cut();
    await client.call("echo");
    assert.deepEqual(seen, [[url, "number 0", false], [url, "number 1", true]]);
  });
}

const UPGRADE =
  "Host: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n" +
  "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";
const ODD_ENDINGS = [
  "Content-Length: 10\r\n\r\n",
  "Content-Length: 10\r\n\r\nhalf",
  "Content-Length: 4\r\n\r\nfull",
  "Content-Length: 10\r\nExpect: 100-continue\r\n\r\n",
  "Transfer-Encoding: chunked\r\n\r\n5\r\nha",
  "Transfer-Encoding: chunked\r\n\r\nnot a chunk\r\n",
  "Origin: \xff://[\r\n\r\n",
];

for (const inside of [undefined, ...HOSTS]) {
  test(`${inside ?? "ws listener"}: an upgrade with a body, whole or not, harms nobody`, async () => {
    const server = await serve(inside ? [] : freeUrl("ws"), { methods, onError: assert.fail });
    await using site = inside && await host(inside, freeUrl("ws"), {}, server);
    await using _ = server;
    const { url } = site ?? server;
    for (const start of ["GET /link", "POST /link", "GET /other"]) {
      for (const ending of ODD_ENDINGS) {
        for (const leave of ["end", "resetAndDestroy"]) {
          const socket = connectPlain(new URL(url).port, "127.0.0.1").on("error", () => {});
          const closed = new Promise((resolve) => socket.on("close", resolve));
          await once(socket, "connect");
          socket.write(`${start} HTTP/1.1\r\n${UPGRADE}${ending}`, "latin1");
          const answer = new Promise((resolve) => socket.once("data", resolve));
          if (leave === "end") socket.end();
          const heard = await Promise.race([answer, closed]);
          if (start.endsWith("/link")) assert.doesNotMatch(String(heard), / 101 /);
          if (leave !== "end" && !socket.destroyed) socket.resetAndDestroy();
          socket.destroy();
          await closed;
        }
      }
    }
    await using client = await connect(url);
    assert.equal(await client.call("echo", "alive"), "alive");
  });
}

test("a header that could start another is refused, and not quoted", async () => {
  const bad = { authorization: "hunter2\r\nx-admin: yes" };
  const message = /^(?!.*hunter2).*the header "authorization" has a line break/s;
  await using server = await serve(freeUrl("ws"));
  await assert.rejects(connect(server.url, { headers: bad }), { name: "TypeError", message });
  await assert.rejects(connect(server.url, { headers: () => bad }), { message });
  await assert.rejects(connect(server.url, { headers: "token" }), /must be a plain object/);
  const hangs = { headers: () => new Promise(() => {}), handshakeTimeoutMs: 20 };
  await assert.rejects(connect(server.url, hangs), /the headers function did not return/);
});

test("a path alone is no address outside a page", async () => {
  await assert.rejects(connect("/live"), /"\/live" is not a valid URL/);
});
