/** `onEvent`, on both sides. */
import assert from "node:assert/strict";
import { connect, RefusedError, serve } from "../../mod.ts";
import { makeCertificates } from "../support/certificates.ts";
import { clusterTest } from "../support/cluster.ts";
import { nginxMissing, startNginx } from "../support/nginx.ts";
import { ANY_PORT, pair, reaches, stage, test, until } from "../support/pair.ts";
import { onDeno } from "../support/runtime.ts";
import { site } from "../support/site.ts";
import { answerTo, dial, lastWords } from "../support/wire.ts";
import { valkeyStore } from "../../store/valkey.ts";

function recorder() {
  const events = [];
  return {
    events,
    onEvent: (event) => events.push(event),
    types: () => events.map(({ type }) => type),
    async first(type) {
      await until(() => events.some((event) => event.type === type));
      return events.find((event) => event.type === type);
    },
  };
}

test("both sides hear of a session's whole life, and of no secret or content", async () => {
  const [near, far] = [recorder(), recorder()];
  await using at = await pair({
    server: { onEvent: far.onEvent, authenticate: () => ({ pin: "hidden" }), userOf: () => "ada" },
    client: { onEvent: near.onEvent, credentials: "hidden" },
  });
  const { client, peer } = at;
  const reading = Array.fromAsync(peer);
  await client.send("hidden");
  client.reconnect();
  await reaches(client, "connected");
  await client.close();
  await reading;
  for (const side of [near, far]) {
    assert.equal((await side.first("session-ended")).reason, "closed");
    assert.deepEqual(side.types(), [
      ...["link-opened", "session-opened", "link-lost"],
      ...["link-opened", "session-resumed", "session-ended"],
    ]);
    assert.ok(side.events.every(({ sessionId }) => sessionId === client.id));
    assert.doesNotMatch(JSON.stringify(side.events), /hidden/);
  }
  assert.deepEqual(near.events[2], {
    type: "link-lost",
    sessionId: client.id,
    address: new URL(at.proxy.url).host,
    cause: "reconnect was called",
  });
  assert.ok(far.events.every(({ user }) => user === "ada"));
  assert.equal(far.events[2].address, far.events[0].address);
  assert.notEqual(far.events[3].address, far.events[0].address);
});

test("a lost session's event has the reason", async () => {
  const { onEvent, first } = recorder();
  const lost = Promise.withResolvers();
  await using at = await pair({ client: { onEvent, onLost: lost.resolve } });
  at.peer.abort("kicked");
  const { reason, cause } = await first("session-ended");
  assert.deepEqual([reason, cause], ["aborted", (await lost.promise).message]);
});

test("a throw in onEvent goes to onError, and costs no session", async () => {
  const onEvent = ({ type }) => Promise.reject(new Error(type));
  await using at = await pair({ server: { onEvent, methods: { one: () => 1 } } });
  assert.equal(await at.client.call("one"), 1);
  assert.deepEqual(at.errors.map(({ message }) => message), ["link-opened", "session-opened"]);
  await assert.rejects(serve(ANY_PORT, { onEvent: "log" }), /onEvent is of type string/);
});

test("both sides hear why a link was turned away", async () => {
  const [near, far] = [recorder(), recorder()];
  const authenticate = () => Promise.reject(new RefusedError("the token has expired"));
  await using at = await stage({ authenticate, onEvent: far.onEvent });
  await assert.rejects(at.join({ onEvent: near.onEvent }));
  assert.equal((await far.first("link-refused")).cause, "the token has expired");
  const { address, cause } = await near.first("link-refused");
  assert.deepEqual([address, cause], [at.proxy.url, "the server refused: the token has expired"]);
  assert.deepEqual([near.types(), far.types()], [["link-refused"], ["link-refused"]]);
});

test("a link that never shakes hands gives one event, and a probe gives none", async () => {
  const { events, onEvent } = recorder();
  const options = { onEvent, handshakeTimeoutMs: 500, healthPath: "/health" };
  await using server = await serve([ANY_PORT, "ws://127.0.0.1:0/"], options);
  (await dial(server)).close();
  await (await fetch(`${server.urls[1].replace("ws", "http")}health`)).text();
  using silent = await dial(server);
  await lastWords(silent);
  await answerTo(server, new TextEncoder().encode("GET / HTTP/1.1\r\n\r\n"));
  await until(() => events.length >= 2);
  assert.equal(events.length, 2);
  assert.match(events[0].cause, /did not finish in 500 ms \(handshakeTimeoutMs\)/);
  assert.match(events[1].cause, /HTTP/);
});

Deno.test("nginx passing Host without its port is named", { ignore: nginxMissing }, async () => {
  const { onEvent, first } = recorder();
  await using server = await serve("ws://127.0.0.1:0/", { onEvent });
  await using nginx = await startNginx([server.url], (text) => text.replace("$http_host", "$host"));
  const origin = nginx.url.replace("ws", "http").slice(0, -1);
  await assert.rejects(connect(nginx.url, { headers: { origin } }), /HTTP 403/);
  const { cause } = await first("link-refused");
  assert.ok(cause.includes(`Origin "${origin}"`), cause);
  assert.match(cause, /Host "127\.0\.0\.1"; a proxy has to pass on Host with its port/);
});

Deno.test("a request that upgrade refuses gives an event", { ignore: !onDeno }, async () => {
  const { onEvent, first } = recorder();
  await using server = await serve([], { onEvent });
  assert.equal(server.upgrade(new Request("http://127.0.0.1/")).status, 426);
  assert.match((await first("link-refused")).cause, /^HTTP 426: .*Upgrade and Connection/);
});

for (const [secure, plain] of [["tls", "tcp"], ["wss", "ws"]]) {
  test(`a failed handshake on ${secure}:// names its cause`, async () => {
    const [{ ca, cert, key }, stranger] = [await makeCertificates(), await makeCertificates()];
    const caCerts = [ca];
    for (
      const [scheme, tls, expected] of [
        [plain, {}, /does not speak TLS/],
        [secure, {}, /client (does not accept|may not trust) the server's certificate/],
        [secure, { caCerts }, /has no certificate, and clientCaCerts demands one/],
        [
          secure,
          { cert: stranger.cert, key: stranger.key, caCerts },
          /client's certificate was not accepted \(UNABLE_TO/,
        ],
      ]
    ) {
      const { onEvent, first } = recorder();
      const demand = tls.caCerts && { clientCaCerts: caCerts };
      const options = { onEvent, tls: { cert, key, ...demand } };
      await using server = await serve(`${secure}://127.0.0.1:0`, options);
      await assert.rejects(connect(server.url.replace(secure, scheme), { tls }));
      const { address, cause } = await first("link-refused");
      assert.match(cause, expected);
      assert.match(address, /^127\.0\.0\.1:\d+$/);
    }
  });
}

test("a stored session is suspended on one server and resumed on the next", async () => {
  await using at = site();
  const [before, after] = [recorder(), recorder()];
  const first = await at.serve({ store: at.store("server"), onEvent: before.onEvent });
  await at.connect();
  await first.shutdown();
  assert.equal((await before.first("session-ended")).reason, "suspended");
  await at.serve({ store: at.store("server"), onEvent: after.onEvent });
  await after.first("session-resumed");
  assert.deepEqual(after.types(), ["link-opened", "session-resumed"]);
});

clusterTest("both sides hear of a Valkey outage and its end", async ({ at, valkey, start }) => {
  const [near, far] = [recorder(), recorder()];
  await start({ onEvent: far.onEvent });
  const store = await valkeyStore(valkey.url, { prefix: "client" });
  const client = await at.connect({ store, onEvent: near.onEvent });
  await valkey.stop();
  for (const side of [near, far]) {
    assert.ok((await side.first("store-gone")).cause.includes(valkey.url));
    assert.ok(!side.types().includes("store-back"));
  }
  await valkey.start();
  for (const side of [near, far]) await side.first("store-back");
  await client.send("after");
  await client.flush();
  assert.deepEqual(at.errors, []);
});
