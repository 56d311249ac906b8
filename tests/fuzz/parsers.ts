/**
 * Every parser outside a session's frames, on valid samples that have been damaged. Each has to give
 * a result that keeps its promise, or else an error of its own that holds no secret.
 */
import assert from "node:assert/strict";
import { parseInput } from "../../cli/json.ts";
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { Scratch } from "../../codec/scratch.ts";
import { cursorText, parseCursor, parsePosition, positionText } from "../../server/feeds/cursor.ts";
import { parseAddress } from "../../store/valkey/address.ts";
import { parseClientUrl } from "../../transport/network.ts";
import { authoritiesOf, keyPairOf } from "../../transport/node/certificates.ts";
import { SocketLink } from "../../transport/socket_link.ts";
import { encodeFrame, FrameDecoder, OPCODE } from "../../transport/websocket/frames.ts";
import { requestUpgrade } from "../../transport/websocket/handshake.ts";
import { WebPort } from "../../transport/websocket/port.ts";
import { WebSocketLink } from "../../transport/websocket/link.ts";
import { allowsOrigin, parseOrigins } from "../../transport/http/origins.ts";
import { clientAddress } from "../../transport/http/rules.ts";
import { HttpLinks } from "../../transport/http/links.ts";
import { ca, cert, key } from "../support/transports.ts";
import { hex, join } from "../support/wire.ts";
import { Dice } from "./world.ts";

const SECRET = "s3cret";
const IN_PLACE =
  /(\r\n(Set-)?Cookie: id=|(?<!(Host|Origin):.*)live\?(token=)?|:\/\/(ada)?:)s3cret/g;
const ENDPOINT = new URL("ws://example.com/live");
const PIECES = [
  ...[
    "\0",
    "\r\n",
    "\n",
    " ",
    ":",
    "/",
    "//",
    "@",
    "%",
    "%zz",
    "[",
    "]",
    ".",
    "-----",
    "\xff",
    "\\",
  ],
  ...["0", "9".repeat(30), "\xef\xbb\xbf", "\x7f", "\x80", "\x9f", "\xc1\x1b", "\xd9\x01\x03"],
];

/** Samples are text with one character to a byte. */
const textOf = (bytes) => Buffer.from(bytes).toString("latin1");
const bytesOf = (text) => new Uint8Array(Buffer.from(text, "latin1"));
const head = (...lines) => [...lines, "", ""].join("\r\n");

function webSocketFrame(opcode, length) {
  const out = new Scratch();
  encodeFrame(out, "server", opcode, new Uint8Array(length));
  const frame = out.finish();
  // A mask of zeros makes it a client's, with no random bytes.
  frame[1] |= 0x80;
  return join(frame.subarray(0, -length), hex("00000000"), new Uint8Array(length).fill(7));
}

/** A WebSocket whose socket reads these bytes in pieces of any size. */
function socketOf(text, dice) {
  let rest = bytesOf(text);
  const socket = {
    write: (bytes) => Promise.resolve(bytes.length),
    read(into) {
      const part = rest.subarray(0, 1 + dice.below(Math.min(into.length, 200)));
      into.set(part);
      rest = rest.subarray(part.length);
      return Promise.resolve(part.length || null);
    },
    [Symbol.dispose]: () => rest = rest.subarray(0, 0),
  };
  return new SocketLink(socket, { transport: "ws", address: "fuzzer" });
}

/** The same, which gives each request once the one before has been answered, and keeps the answers. */
function pacedSocket(text, dice) {
  const requests = text.split(/(?=POST )/).map(bytesOf),
    { promise, resolve } = Promise.withResolvers();
  let written = "", isClosed = false;
  const socket = {
    write: (bytes) => (written += textOf(bytes), Promise.resolve(bytes.length)),
    async read(into) {
      if (requests[0]?.length === 0) requests.shift(), await new Promise(setImmediate);
      if (isClosed || requests.length === 0) return null;
      const part = requests[0].subarray(0, 1 + dice.below(Math.min(into.length, 200)));
      into.set(part);
      requests[0] = requests[0].subarray(part.length);
      return part.length || null;
    },
    [Symbol.dispose]: () => (isClosed = true, resolve()),
  };
  const peer = { transport: "ws", address: "fuzzer" };
  return { socket: new SocketLink(socket, peer), closed: promise, written: () => written };
}

const UUID = "00000000-0000-4000-8000-000000000000", LINK = `.${UUID}`;

/** So that a sample can name the link that it opens. */
function fixedUuid() {
  crypto.randomUUID = () => UUID;
  return { [Symbol.dispose]: () => delete crypto.randomUUID };
}

function linkRequest(line, body = "") {
  const fields = ["Host: example.com", "X-Forwarded-For: 192.0.2.1", `Holdfast-Link: ${line}`];
  return head("POST /live HTTP/1.1", ...fields, `Content-Length: ${body.length}`) + body;
}

const linkOf = (text, dice, side) => new WebSocketLink(socketOf(text, dice), side);

/** `refusal` matches the name and message of every error that a parser means to throw. */
const PARSERS = {
  "CBOR values": {
    samples: [
      { a: [1, -2.5, 2n ** 70n, null, new Date(0)], b: new Map([[1, new Set(["x"])]]) },
      ["\uFEFF" + "x".repeat(70), new Float32Array(3), new Uint8Array(30)],
    ].map((value) => textOf(encode(value))).concat(textOf(hex("c11b0000000100000000"))),
    parse: (text) => decode(bytesOf(text)),
    refusal: /^ProtocolError/,
  },
  "WebSocket frames": {
    samples: [
      [[OPCODE.binary, 5], [OPCODE.ping, 3], [OPCODE.binary, 200], [OPCODE.close, 2]],
    ].map((frames) => textOf(join(...frames.map((frame) => webSocketFrame(...frame))))),
    parse(text, dice) {
      const [whole, split] = [text.length, 1 + dice.below(9)].map((step) => {
        const decoder = new FrameDecoder("server");
        let data = "";
        for (let at = 0; at < text.length; at += step) {
          const bytes = bytesOf(text.slice(at, at + step));
          data += textOf(bytes.subarray(0, decoder.decode(bytes, bytes.length)));
        }
        return data;
      });
      assert.equal(split, whole);
    },
    refusal: /^Error: the peer sent a/,
  },
  "HTTP requests": {
    samples: [
      head(
        `GET /live?token=${SECRET} HTTP/1.1`,
        ...["Host: example.com", "Origin: https://example.com", `Cookie: id=${SECRET}`],
        ...["Upgrade: websocket", "Connection: keep-alive, Upgrade"],
        ...["Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: a2V5"],
      ),
      head("HEAD /health HTTP/1.1", "Host: example.com"),
    ],
    async parse(text, dice) {
      const port = new WebPort(ENDPOINT, { healthPath: "/health", trustedProxies: 1 }, {
        link() {},
      });
      const link = port.accept(socketOf(text, dice));
      const cause = await new Promise((ended) =>
        link.start({ received() {}, drained() {}, ended })
      );
      if (link.opening) throw cause ?? new Error("the peer hung up");
    },
    refusal: /^ProtocolError: HTTP 4|^Error: (it was a health check|the peer hung up)/,
  },
  "requests of HTTP links": {
    samples: [
      linkRequest("poll") + linkRequest(`send ${LINK} 0`, "hello") + linkRequest(`take ${LINK} 0`),
      linkRequest("stream"),
      head("OPTIONS /live HTTP/1.1", "Host: a", "Access-Control-Request-Headers: holdfast-link"),
    ],
    async parse(text, dice) {
      const options = { trustedProxies: 1 }, opened = [], answers = [];
      let received = 0;
      const ownerOf = (link) => ({
        received: (_, length) => received += length,
        drained() {},
        ended: () => link.close(),
      });
      const acceptor = {
        link: (link) => (opened.push(link), link.start(ownerOf(link))),
        request: (exchange) => answers.push(links.serve(exchange)),
      };
      const links = new HttpLinks(options, acceptor),
        port = new WebPort(ENDPOINT, options, acceptor);
      using _ = fixedUuid();
      const { socket, closed, written } = pacedSocket(text, dice);
      port.accept(socket);
      await closed;
      for (const link of opened) link.close();
      port.close();
      await Promise.all(answers);
      assert.ok(received <= text.length);
      assert.match(written(), /^(HTTP\/1\.1 [1-4]\d\d .*)?$/s);
      if (!written().startsWith("HTTP/1.1 200")) throw new Error("it was turned away");
    },
    refusal: /^Error: it was turned away/,
  },
  "X-Forwarded-For": {
    samples: ["forged, 192.0.2.1", "192.0.2.9,[2001:db8::1]:80 , 192.0.2.1:7"],
    parse(text, dice) {
      const address = clientAddress("own", { get: () => text }, {
        trustedProxies: 1 + dice.below(2),
      });
      if (address === "own") throw new Error("it was ignored");
      assert.match(address, /^[\w.:%[\]-]+$/);
    },
    refusal: /^Error: it was ignored/,
  },
  "positions of follows": {
    samples: ["before k3j2h1", "before ", "k3j2h1.42"],
    parse(text) {
      const { start, era } = parsePosition(text);
      assert.equal(positionText(start, era), text);
    },
    refusal: /^FeedError: .* is not a cursor/s,
  },
  "HTTP responses": {
    samples: ["101 Switching Protocols", "503 Service Unavailable"].map((status) =>
      head(`HTTP/1.1 ${status}`, "Upgrade: websocket", `Set-Cookie: id=${SECRET}`)
    ),
    parse: (text, dice) => requestUpgrade(linkOf(text, dice, "client"), {}, ENDPOINT),
    refusal: /^(Protocol)?Error: the server/,
    neverAccepts: true,
  },
  "origins": {
    samples: ["https://example.com", "http://example.com:8080", "chrome-extension://abc"],
    parse(text) {
      const headers = { get: (name) => name === "origin" ? text : "example.com" };
      if (allowsOrigin(headers, true, [])) assert.equal(new URL(text).host, "example.com");
      assert.ok(allowsOrigin(headers, true, parseOrigins([text])));
    },
    refusal: /^TypeError: .* is not an origin/s,
  },
  "URLs": {
    samples: [
      "tcp://[::1]:7000",
      "unix:///run/a%20b.sock",
      "memory://test",
      `https://example.com/live?${SECRET}`,
    ],
    parse: (text) => assert.match(parseClientUrl(text).protocol, /^(tcp|tls|unix|memory|wss?):$/),
    refusal: /^TypeError: ".*" (is not|has) /s,
  },
  "Valkey URLs": {
    samples: [`valkey://ada:${SECRET}@[::1]:6379/2`, `rediss://:${SECRET}@example.com`],
    parse(text) {
      const { port, database } = parseAddress(text);
      assert.ok(port >= 0 && port < 65_536 && database >= 0);
    },
    refusal: /^TypeError: .*Valkey URL/,
  },
  "cursors": {
    samples: ["k3j2h1.42", "0.999999999999999"],
    parse(text) {
      const { stamp, sequence } = parseCursor(text);
      assert.equal(cursorText(stamp, sequence), text);
    },
    refusal: /^FeedError: .* is not a cursor/s,
  },
  "PEM texts": {
    samples: [ca + cert, cert + key],
    parse: (text) =>
      text.includes("KEY") ? keyPairOf(text, text) : authoritiesOf("caCerts", [text]),
    refusal: /^TypeError: (the TLS|cannot use the TLS)/,
  },
  "the command's JSON": {
    samples: ['{"id":9007199254740992,"tags":["a\\"1",-0.5e3,null]}'],
    parse: (text) => assert.deepEqual(parseInput(text), JSON.parse(text)),
    refusal: /: the input/,
  },
};

function damage(text, dice) {
  for (let left = dice.below(4); left > 0; left--) {
    const from = dice.below(text.length);
    const to = from + dice.pick([0, 1, 1, dice.below(text.length - from + 1)]);
    const random = String.fromCharCode(dice.below(256));
    const middle = dice.pick(["", random, dice.pick(PIECES), text.slice(from, to).repeat(3)]);
    text = text.slice(0, from) + middle + text.slice(to);
  }
  return text;
}

/** Gives each parser one input. Adds how many were accepted and refused to `tally`. */
export async function fuzzParsers(seed, tally) {
  const dice = new Dice(seed);
  for (const [name, { samples, parse, refusal }] of Object.entries(PARSERS)) {
    const text = damage(dice.pick(samples), dice);
    const fate = await Promise.try(parse, text, dice).then(() => "accepted", (cause) => {
      // Damage can move a secret to where a path or a host should be, and those are shown.
      const leaks = cause.message.includes(SECRET) && !text.replace(IN_PLACE, "").includes(SECRET);
      if (refusal.test(String(cause)) && !leaks) return "refused";
      throw new Error(`${name}: ${JSON.stringify(text)}`, { cause });
    });
    tally[`${name} ${fate}`] = (tally[`${name} ${fate}`] ?? 0) + 1;
  }
}

/** What a run has to reach, or it has tested little. */
export const PARSER_DEPTHS = Object.entries(PARSERS).flatMap(([name, { neverAccepts }]) =>
  neverAccepts ? [`${name} refused`] : [`${name} accepted`, `${name} refused`]
);
