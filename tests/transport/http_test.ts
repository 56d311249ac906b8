/** The requests of the HTTP link, and when a client falls back to it. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { connect as connectPlain } from "node:net";
import { connect, serve } from "../../mod.ts";
import { MAX_HTTP_BODY_BYTES } from "../../server_limits.ts";
import { sharedTest } from "../support/cluster.ts";
import { echo, range, reaches, take, test, until } from "../support/pair.ts";
import {
  freeUrl,
  host,
  HOSTS,
  listen,
  noise,
  readExactly,
  startSite,
} from "../support/transports.ts";
import { rawExchange, startMiddlebox } from "../support/web.ts";

const methods = { echo: (input) => input };
const HTTP = { transports: ["http"] };

async function post(url, line, body, headers) {
  const response = await fetch(url.replace("ws", "http"), {
    method: "POST",
    headers: { "holdfast-link": line, connection: "close", ...headers },
    body,
  });
  return { status: response.status, text: await response.text(), headers: response.headers };
}

async function openPolled(listener) {
  const name = (await post(listener.url, "poll")).headers.get("holdfast-link");
  let link;
  do link = await listener.next(); while (link.peer.transport !== "http");
  return { name, link };
}

for (const inside of [undefined, ...HOSTS]) {
  const where = inside ?? "its own port";

  test(`${where}: a request that is repeated, late or lost damages nothing`, async () => {
    await using listener = await listen(freeUrl("ws"), {}, { inside });
    const { name, link } = await openPolled(listener);
    const statusOf = async (verb, offset, body) =>
      (await post(listener.url, `${verb} ${name} ${offset}`, body)).status;
    const sends = [[0, "abc"], [0, "abc"], [3, "de"], [0, "abc"], [9, "lost"], [3, "defg"]];
    const statuses = [];
    for (const [offset, body] of sends) statuses.push(await statusOf("send", offset, body));
    assert.deepEqual(statuses, [200, 200, 200, 200, 409, 200]);
    assert.equal(Buffer.from(await readExactly(link, 7)).toString(), "abcdefg");

    for (const [offset, text] of [[0, "one"], [3, "two"]]) {
      const written = link.write(Buffer.from(text));
      assert.equal(await statusOf("wait", offset + 1), 409);
      assert.equal((await post(listener.url, `wait ${name} ${offset}`)).text, text);
      await written;
      assert.equal(await statusOf("wait", offset), 409);
    }
    assert.equal((await post(listener.url, `take ${name} 6`)).text, "");
  });

  test(`${where}: each request needs the link's secret and an allowed origin`, async () => {
    await using listener = await listen(freeUrl("ws"), { origins: ["https://a.example"] }, {
      inside,
    });
    const { name, link } = await openPolled(listener);
    const statusOf = async (...args) => (await post(listener.url, ...args)).status;
    for (const line of ["poll", "stream", `send ${name} 0`, `take ${name} 0`]) {
      assert.equal(await statusOf(line, "no", { origin: "https://b.example" }), 403);
    }
    assert.equal(await statusOf(`send .${crypto.randomUUID()} 0`, "no"), 410);
    for (const line of ["send", `send ${name}`, `send ${name} -1`, `steal ${name} 0`]) {
      assert.equal(await statusOf(line, "no"), 400);
    }
    const { headers } = await post(listener.url, `send ${name} 0`, "yes", {
      origin: "https://a.example",
    });
    assert.equal(headers.get("access-control-allow-origin"), "https://a.example");
    assert.equal(Buffer.from(await readExactly(link, 3)).toString(), "yes");
  });

  test(`${where}: a body past the limit is refused before it is sent`, async () => {
    await using listener = await listen(freeUrl("ws"), {}, { inside });
    const { name } = await openPolled(listener);
    const head =
      `POST /link HTTP/1.1\r\nHost: a\r\nConnection: close\r\nHoldfast-Link: send ${name} 0\r\n`;
    const request = `${head}Content-Length: ${MAX_HTTP_BODY_BYTES + 1}\r\n\r\n`;
    assert.match(
      await rawExchange(listener.url, request, /bytes/),
      /^HTTP\/1.1 413 .*524,288 bytes/s,
    );
  });

  test(`${where}: a link that never speaks is closed, as any other is`, async () => {
    const events = [];
    const options = { handshakeTimeoutMs: 300, onEvent: ({ cause }) => events.push(cause) };
    const server = await serve(inside ? [] : freeUrl("ws"), options);
    await using site = inside && await host(inside, freeUrl("ws"), {}, server);
    await using _ = server;
    const { url } = site ?? server;
    const name = (await post(url, "poll")).headers.get("holdfast-link");
    await until(() => events.some((cause) => /handshakeTimeoutMs/.test(cause)));
    assert.equal((await post(url, `take ${name} 0`)).status, 410);
  });
}

const OPENING =
  "POST /link HTTP/1.1\r\nHost: a\r\nHoldfast-Link: poll\r\nContent-Length: 2\r\n\r\nxx";

/** Sends each text once the last has an answer, and gives the statuses that come until the port hangs up. */
async function statusesOf(url, ...texts) {
  const socket = connectPlain(new URL(url).port, "127.0.0.1").on("error", () => {});
  let answers = "";
  socket.on("data", (part) => (answers += part, texts.length > 0 && socket.write(texts.shift())));
  socket.write(texts.shift());
  await new Promise((resolve) => socket.on("close", resolve));
  return answers.match(/(?<=HTTP\/1.1 )\d+/g)?.map(Number) ?? [];
}

test("a connection can carry one request after another, and then something else", async () => {
  await using server = await serve(freeUrl("ws"), { healthPath: "/health" });
  const expecting = OPENING.replace("Host", "Expect: 100-continue\r\nConnection: close\r\nHost");
  const health = "GET /health HTTP/1.1\r\n\r\n";
  assert.deepEqual(await statusesOf(server.url, OPENING, OPENING, health), [200, 200, 200]);
  assert.deepEqual(await statusesOf(server.url, expecting.slice(0, -2), "xx"), [100, 200]);
});

test("what comes with a request is never taken for another", async () => {
  let links = 0;
  const onEvent = ({ cause }) => links += /handshakeTimeoutMs/.test(cause);
  await using server = await serve(freeUrl("ws"), { handshakeTimeoutMs: 500, onEvent });
  for (
    const [length, status] of [
      ["Transfer-Encoding: chunked", 411],
      ["Content-Length: 2\r\nContent-Length: 0", 411],
      [`Content-Length: ${MAX_HTTP_BODY_BYTES + 1}`, 413],
    ]
  ) {
    const request = OPENING.replace(/Content-Length.*/s, `${length}\r\n\r\n`);
    assert.deepEqual(await statusesOf(server.url, request + OPENING), [status]);
  }
  // The hang-up may take the second answer with it.
  assert.ok((await statusesOf(server.url, OPENING, OPENING.repeat(2500))).length <= 2);
  await until(() => links >= 2);
  assert.equal(links, 2);
});

async function assertFallsBack(onUpgrade, options) {
  const ways = [];
  const authenticate = (_, { transport }) => ways.push(transport) > 0;
  await using server = await serve(freeUrl("ws"), { methods, authenticate });
  await using box = await startMiddlebox(server.url, onUpgrade);
  await using session = await connect(box.url, options);
  assert.deepEqual([await session.call("echo", 7), ways, box.upgrades], [7, ["http"], 1]);
}

test("a client falls back when its upgrade is refused, dropped or left waiting", async () => {
  for (const fate of [undefined, (near) => near.destroy(), () => {}]) await assertFallsBack(fate);
});

test("while an upgrade is left waiting, HTTP is tried again", async () => {
  let requests = 0;
  await using site = await startSite(freeUrl("ws"), (_, response) => {
    requests++;
    response.writeHead(502, { connection: "close" }).end();
    server.attach(site.http, { path: "/link" });
  });
  await using server = await serve([], { methods });
  await using box = await startMiddlebox(site.url, () => {});
  await using session = await connect(box.url);
  assert.deepEqual([await session.call("echo", 7), requests, box.upgrades], [7, 1, 1]);
});

test("a client falls back when its upgrade is agreed to and leads nowhere", async () => {
  await assertFallsBack((near, _, head) => {
    const key = /sec-websocket-key: (\S+)/.exec(head)[1] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    const accept = createHash("sha1").update(key).digest("base64");
    near.write(
      `HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 101 OK\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`,
    );
  }, { startOffline: true, handshakeTimeoutMs: 1000 });
});

test("one session goes from WebSocket to HTTP and back", async () => {
  const ways = [];
  const authenticate = (_, { transport }) => ways.push(transport) > 0;
  await using server = await serve(freeUrl("ws"), { onSession: echo, authenticate });
  await using box = await startMiddlebox(server.url);
  const [refuse, allow] = [box.onUpgrade, (_, pass) => pass()];
  box.onUpgrade = allow;
  await using session = await connect(box.url);
  const echoed = take(session, 3000);
  for (const [round, next] of [refuse, allow, undefined].entries()) {
    for (const n of range(1000)) session.send(1000 * round + n);
    if (!next) break;
    box.onUpgrade = next;
    box.cut();
    await until(() => session.stats.reconnects > round);
  }
  assert.deepEqual([await echoed, ways], [range(3000), ["ws", "http", "ws"]]);
});

test("transports limits the ways, and a failure names each", async () => {
  await using site = await startSite(freeUrl("ws"), (_, response) => response.end("a portal"));
  await assert.rejects(
    connect(site.url),
    /HTTP 200, not a WebSocket; and by http: .*not as Holdfast/,
  );
  await assert.rejects(connect(site.url, { transports: ["websocket"] }), /not a WebSocket \(pass/);
  for (const transports of [[], "http", ["polling"], ["http", "http"], null]) {
    await assert.rejects(
      connect(site.url, { transports }),
      /must list "websocket", "http" or both/,
    );
  }
  site.http.closeAllConnections();
});

/** Takes each request to the next server in turn, and holds each response until it has ended. */
function startBalancer(servers) {
  let turn = 0;
  return startSite(freeUrl("ws"), async (request, response) => {
    const controller = new AbortController();
    response.on("close", () => controller.abort());
    try {
      const body = Buffer.concat(await Array.fromAsync(request));
      const answer = await fetch(servers[turn++ % servers.length].url.replace("ws", "http"), {
        ...{ method: "POST", body, signal: controller.signal },
        headers: { "holdfast-link": request.headers["holdfast-link"] },
      });
      const bytes = await answer.bytes();
      response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(bytes);
    } catch {
      response.destroy();
    }
  });
}

sharedTest(
  "on a shared store, requests may reach any server, and the session stays",
  async (given) => {
    const start = async () => serve(freeUrl("ws"), { methods, store: await given.newStore() });
    await using a = await start();
    await using b = await start();
    await using balancer = await startBalancer([a, b]);
    await using session = await connect(balancer.url, HTTP);
    for (const input of [...range(10), noise(700_000)]) {
      assert.deepEqual(await session.call("echo", input), input);
    }
    assert.equal(session.stats.reconnects, 0);
    assert.equal((await post(a.url, `take nobody.${crypto.randomUUID()} 0`)).status, 410);
  },
);

test("with no shared store, a balancer that is not sticky is named", async () => {
  await using a = await serve(freeUrl("ws"));
  await using b = await serve(freeUrl("ws"));
  const name = (await post(a.url, "poll")).headers.get("holdfast-link");
  assert.match((await post(b.url, `send ${name} 0`, "x")).text, /need a sticky balancer/);
});

test("a session outlasts a proxy's limit on frames", async () => {
  for (const limit of [65_536, 10_000]) {
    const ways = [], causes = [];
    const authenticate = (_, { transport }) => ways.push(transport) > 0;
    await using server = await serve(freeUrl("ws"), { methods, authenticate });
    await using box = await startMiddlebox(server.url, (near, pass) => {
      let unread = Buffer.alloc(0);
      near.on("data", (bytes) => {
        for (unread = Buffer.concat([unread, bytes]); unread.length >= 4;) {
          const short = unread[1] & 127;
          const size = short < 126 ? short : short === 126 ? unread.readUInt16BE(2) : Infinity;
          if (size > limit) {
            return void near.unpipe().end(Buffer.of(0x88, 2, 1009 >> 8, 1009 & 255));
          }
          const whole = size + (short < 126 ? 6 : 8);
          if (unread.length < whole) return;
          unread = unread.subarray(whole);
        }
      });
      pass();
    });
    await using session = await connect(box.url, { onEvent: ({ cause }) => causes.push(cause) });
    assert.deepEqual(await session.call("echo", noise(700_000)), noise(700_000));
    await reaches(session, "connected");
    assert.deepEqual(ways, limit > 65_535 ? ["ws"] : ["ws", "http"]);
    assert.equal(causes.some((cause) => /code 1009: a proxy/.test(cause)), limit < 65_535);
  }
});
