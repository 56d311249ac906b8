import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { Scratch } from "../../codec/scratch.ts";
import { MAX_HTTP_HEAD_BYTES } from "../../limits.ts";
import { allowsOrigin, parseOrigins } from "../../transport/http/origins.ts";
import { encodeFrame, FrameDecoder, OPCODE } from "../../transport/websocket/frames.ts";
import { onDeno } from "../support/runtime.ts";
import {
  carryOnAnotherLink,
  dial,
  freeUrl,
  HOSTS,
  linkPair,
  listen,
  noise,
  readExactly,
  startSite,
  writeAll,
} from "../support/transports.ts";

const bytesOf = (text) => new TextEncoder().encode(text);

function frame(opcode, payload, { side = "client", final = true } = {}) {
  const out = new Scratch();
  encodeFrame(out, side, opcode, payload);
  const bytes = out.finish();
  if (!final) bytes[0] &= 0x7f;
  return bytes;
}

/** A bare TCP connection that has sent an upgrade request, with the key of the RFC's example. */
async function request(url, extraHeaders = "", after = new Uint8Array()) {
  const { host, port, pathname } = new URL(url);
  const conn = await Deno.connect({ port: Number(port) });
  const head = `GET ${pathname} HTTP/1.1\r\nHost: ${host}\r\nUpgrade: WebSocket\r\n` +
    "Connection: keep-alive, Upgrade\r\nSec-WebSocket-Version: 13\r\n" +
    `Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n${extraHeaders}\r\n`;
  await writeAll(conn, Buffer.concat([bytesOf(head), after]));
  return conn;
}

async function readResponse(conn) {
  let text = "";
  while (!text.endsWith("\r\n\r\n")) text += String.fromCharCode(...await readExactly(conn, 1));
  return text;
}

for (const inside of [undefined, ...HOSTS]) {
  const where = inside ?? "ws listener";

  Deno.test(`${where}: admits its own origin, listed ones and programs, and no others`, async () => {
    const origins = ["https://App.example/"];
    await using listener = await listen(freeUrl("ws"), { origins }, { inside });
    const statusFor = async (origin) => {
      using conn = await request(listener.url, origin ? `Origin: ${origin}\r\n` : "");
      return Number((await readResponse(conn)).split(" ")[1]);
    };
    assert.equal(await statusFor(undefined), 101);
    assert.equal(await statusFor(`http://${new URL(listener.url).host}`), 101);
    assert.equal(await statusFor("https://app.example"), 101);
    for (
      const origin of [
        "http://app.example",
        "https://app.example.net",
        "http://127.0.0.1:1",
        "null",
      ]
    ) {
      assert.equal(await statusFor(origin), 403, origin);
    }
  });

  Deno.test(`${where}: the peer has the request's headers`, async () => {
    await using listener = await listen(freeUrl("ws"), {}, { inside });
    using conn = await request(listener.url, "Cookie: user=ada\r\n");
    assert.match(await readResponse(conn), /sec-websocket-accept: s3pPLMBiTxaQ9kYGzzhZRbK\+xOo=/i);
    assert.equal((await listener.next()).peer.headers.get("cookie"), "user=ada");
  });

  // An attached server never sees one.
  if (inside !== "node:http") {
    Deno.test(`${where}: a plain HTTP request is told what the endpoint is`, async () => {
      await using listener = await listen(freeUrl("ws"), {}, { inside });
      const response = await fetch(listener.url.replace("ws", "http"));
      assert.equal(response.status, 426);
      assert.match(await response.text(), /Holdfast endpoint/);
    });
  }

  Deno.test(`${where}: a text message fails the link`, async () => {
    await using listener = await listen(freeUrl("ws"), {}, { inside });
    using conn = await request(listener.url);
    await readResponse(conn);
    await conn.write(frame(OPCODE.text, bytesOf("hello")));
    await assert.rejects(readExactly(await listener.next(), 1), /text message/);
  });
}

Deno.test(
  "upgrade: writes wait for a peer that does not read, then go on",
  { ignore: !onDeno },
  async () => {
    await using pair = await linkPair({ scheme: "ws", inside: "Deno.serve", hasRelay: true });
    pair.relay.pause();
    const chunk = new Uint8Array(2 ** 18);
    let written = 0;
    const writing = (async () => {
      while (written < 2 ** 26) written += await pair.server.write(chunk);
    })();
    await carryOnAnotherLink({ scheme: "ws", inside: "Deno.serve" }, "server", 2 ** 26);
    assert.ok(written < 2 ** 25, `${written} bytes were taken`);
    pair.relay.resume();
    await Promise.all([readExactly(pair.client, 2 ** 26), writing]);
  },
);

Deno.test("a terabyte message is passed on as it arrives, not gathered first", async () => {
  await using listener = await listen(freeUrl("ws"));
  const header = [0x82, 0xff, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];
  using _conn = await request(listener.url, "", Uint8Array.of(...header, 1, 2, 3));
  assert.deepEqual(await readExactly(await listener.next(), 3, 2), Uint8Array.of(1, 2, 3));
});

Deno.test("a ping is answered, even in the middle of a message", async () => {
  await using listener = await listen(freeUrl("ws"));
  using conn = await request(listener.url);
  await readResponse(conn);
  await conn.write(Buffer.concat([
    frame(OPCODE.binary, bytesOf("a"), { final: false }),
    frame(OPCODE.ping, bytesOf("hi")),
    frame(OPCODE.continuation, bytesOf("b")),
  ]));
  assert.deepEqual(await readExactly(await listener.next(), 2), bytesOf("ab"));
  assert.deepEqual(await readExactly(conn, 4), Uint8Array.of(0x8a, 2, ...bytesOf("hi")));
});

Deno.test("a request with endless headers is dropped at the limit", async () => {
  await using listener = await listen(freeUrl("ws"));
  using _conn = await request(listener.url, `Cookie: ${"x".repeat(MAX_HTTP_HEAD_BYTES)}\r\n`);
  await assert.rejects(readExactly(await listener.next(), 1), /headers are over 16,384 bytes/);
});

Deno.test("a dial to the wrong path or the wrong kind of server says which", async () => {
  await using listener = await listen(freeUrl("ws"));
  await assert.rejects(dial(`${listener.url}/typo`), /HTTP 404.*path/);
  (await dial(`${listener.url}?queries=are-ignored`)).close();

  await using site = await startSite(freeUrl("ws"), (_, response) => response.end("welcome"));
  await assert.rejects(dial(site.url), /HTTP 200, not a WebSocket/);

  await using ssh = await listen(freeUrl("tcp"));
  ssh.next().then((link) => link.write(bytesOf("SSH-2.0\r\n")));
  await assert.rejects(dial(ssh.url.replace("tcp", "ws")), /does not speak WebSocket/);
});

Deno.test("the own-origin rule allows for default ports and proxies, but not a downgrade", () => {
  const allows = (origin, host, secure, allowed = []) =>
    allowsOrigin(new Headers({ origin, host }), secure, parseOrigins(allowed));
  assert.equal(allows("https://a.example", "A.example:443", true), true);
  assert.equal(allows("https://a.example", "a.example", false), true);
  assert.equal(allows("http://a.example", "a.example", true), false);
  assert.equal(allows("null", "a.example", true, ["*"]), true);
  assert.equal(allows("app://one", "a.example", true, ["app://one"]), true);
  assert.equal(allows("app://two", "a.example", true, ["app://one"]), false);
  for (
    const text of ["a.example", "localhost:3000", "https://*.example", "https://a.example/app"]
  ) {
    assert.throws(() => parseOrigins([text]), /is not an origin/);
  }
});

Deno.test("frames decode to the same bytes wherever the stream is split", () => {
  const sizes = fc.array(fc.oneof(fc.nat(300), fc.integer({ min: 65530, max: 65540 })));
  const steps = fc.array(fc.integer({ min: 1, max: 400 }), { minLength: 1 });
  fc.assert(
    fc.property(sizes, steps, fc.boolean(), (sizes, steps, masked) => {
      const [side, peer] = masked ? ["client", "server"] : ["server", "client"];
      const payloads = sizes.map((size, i) => noise(size, i + 1));
      const stream = Buffer.concat(payloads.flatMap((payload) => [
        frame(OPCODE.binary, payload, { side }),
        frame(OPCODE.pong, payload.subarray(0, 3), { side }),
      ]));
      const decoder = new FrameDecoder(peer);
      const parts = [];
      for (let at = 0, i = 0; at < stream.length; i++) {
        const part = stream.subarray(at, at += steps[i % steps.length]);
        parts.push(part.subarray(0, decoder.decode(part, part.length)));
      }
      assert.ok(Buffer.concat(parts).equals(Buffer.concat(payloads)));
    }),
    { seed: 1, numRuns: 60 },
  );
});

Deno.test("the masked example of RFC 6455 decodes", () => {
  const bytes = Uint8Array.of(0x82, 0x85, 0x37, 0xfa, 0x21, 0x3d, 0x7f, 0x9f, 0x4d, 0x51, 0x58);
  const length = new FrameDecoder("server").decode(bytes, bytes.length);
  assert.deepEqual(bytes.subarray(0, length), bytesOf("Hello"));
});

Deno.test("a frame that breaks the protocol is refused with the cause", () => {
  for (
    const [bytes, cause] of [
      [[0x82, 0x80], /masked the wrong way/],
      [[0xc2, 0], /extension/],
      [[0x83, 0], /unknown opcode 3/],
      [[0x80, 0], /out of sequence/],
      [[0x02, 0, 0x82, 0], /out of sequence/],
      [[0x09, 0], /control frame/],
      [[0x89, 126, 0, 126], /control frame/],
      [[0x82, 127, ...Array(8).fill(0xff)], /impossible length/],
    ]
  ) {
    assert.throws(
      () => new FrameDecoder("client").decode(Uint8Array.from(bytes), bytes.length),
      cause,
    );
  }
});
