/** Keeps the protocol pages true, by playing a client that has only what they say. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { FrameType } from "../../codec/frame.ts";
import { serve } from "../../mod.ts";
import { framesOf, MAGIC, numberAt, typeOf, write } from "../compatibility/frames.ts";
import { ANY_PORT, PATIENCE_MS, take, test } from "../support/pair.ts";
import { answerTo, dataFrame, dial, frame, hello, hex, join, OPENING } from "../support/wire.ts";

const { ACK, END, OPEN, PING, SYNC, WANT } = FrameType;
/** A server may send these when it likes. */
const isTimed = (frame) => ["ACK", "WANT", "PING", "PACE", "RECEIPT"].includes(typeOf(frame));

/** The page's links, each a list of `{ side, bytes, comment }` with one frame or greeting in each. */
function annotatedLinks() {
  const page = readFileSync(new URL("../../docs/writing_a_client.md", import.meta.url), "utf8");
  const links = [];
  for (
    const [, side, indent, text, comment] of page.matchAll(/^([CS]) ( *)([^#\n]+)(?:# (.*))?$/gm)
  ) {
    const bytes = Buffer.concat(
      text.match(/"[^"]*"|\S+/g).map((word) =>
        word.startsWith('"') ? Buffer.from(word.slice(1, -1)) : hex(word)
      ),
    );
    if (side === "C" && bytes.equals(MAGIC)) links.push([]);
    const last = links.at(-1).at(-1);
    if (indent) last.bytes = Buffer.concat([last.bytes, bytes]);
    else links.at(-1).push({ side, bytes, comment });
  }
  return links;
}

/** A link whose reads fail, and do not hang, if the server falls silent. */
async function link(server) {
  const conn = await dial(server);
  const frames = framesOf(conn);
  const giveUp = setTimeout(() => conn[Symbol.dispose](), PATIENCE_MS);
  const next = async () => (await frames.next()).value;
  return {
    next,
    send: (...parts) => write(conn, join(...parts)),
    /** The frames up to the first of this type. */
    async through(type) {
      const seen = [];
      do seen.push(await next() ?? assert.fail(`the link ended before ${type}`)); while (
        typeOf(seen.at(-1)) !== type
      );
      return seen;
    },
    [Symbol.dispose]() {
      clearTimeout(giveUp);
      conn[Symbol.dispose]();
    },
  };
}

/** A server with one session, whose client is past the opening frames. */
async function opened(options) {
  const server = await serve(ANY_PORT, { onSession() {}, onError() {}, ...options });
  const client = await link(server);
  await client.send(hello(), OPENING);
  await client.through("SYNC");
  return {
    server,
    client,
    peer: [...server.sessions][0],
    async [Symbol.asyncDispose]() {
      client[Symbol.dispose]();
      for (const session of server.sessions) session.abort();
      await server.shutdown({ timeoutMs: 0 });
    },
  };
}

const message = (lane, offset, first, bytes) => dataFrame({ lane, offset, first, count: 1 }, bytes);
const endOf = (lane) => dataFrame({ type: END, lane, offset: 0, first: 0, count: 0 }, join());
const ending = async (client) => decode((await client.through("BYE")).at(-1).subarray(5));

Deno.test("the comments of the annotated session give each frame's type and numbers", () => {
  for (const { bytes, comment } of annotatedLinks().flat()) {
    if (bytes.equals(MAGIC)) continue;
    const [, type, numbers = ""] = /^([A-Z]+)( \d+(?:, \d+)*)?/.exec(comment);
    const said = numbers.match(/\d+/g)?.map(Number) ?? [];
    const isCount = (at) => at === 3 && type !== "ACK";
    const found = said.map((_, at) => isCount(at) ? bytes.readUInt32BE(29) : numberAt(bytes, at));
    assert.deepEqual([typeOf(bytes), bytes.readUInt32BE(0), found], [type, bytes.length - 4, said]);
  }
});

test("a real server answers the annotated session with the page's bytes", async () => {
  const got = [];
  const closed = Promise.withResolvers();
  await using server = await serve(ANY_PORT, {
    methods: { double: (n) => 2 * n },
    async onSession(session) {
      closed.resolve(session.closed);
      for await (const value of session) got.push(value), await session.send(value);
    },
  });
  const links = annotatedLinks();
  const masked = (bytes) =>
    bytes.toString("hex").replace(/(?<=6f726967696e7820).{64}/, "(any origin)");
  assert.equal(links.length, 2);
  for (const steps of links) {
    using client = await link(server);
    const early = [];
    for (const { side, bytes, comment } of steps) {
      if (side === "C") await client.send(bytes);
      if (side === "C" || bytes.equals(MAGIC)) continue;
      // A timed frame has to match exactly, whenever it comes. The others also keep their order.
      const isTheOne = (frame) => isTimed(bytes) ? frame.equals(bytes) : !isTimed(frame);
      while (!early.some(isTheOne)) {
        early.push(await client.next() ?? assert.fail(`the server never sent ${comment}`));
      }
      const [frame] = early.splice(early.findIndex(isTheOne), 1);
      assert.equal(masked(frame), masked(bytes));
    }
    assert.ok(early.every(isTimed), "the server sent a frame that the page leaves out");
  }
  assert.deepEqual([got, await closed.promise], [["hi"], undefined]);
});

test("a server says nothing before HELLO, and refuses one that is not valid", async () => {
  await using server = await serve(ANY_PORT, { onSession() {} });
  assert.equal(await answerTo(server, Buffer.from("GREETING")), "");
  assert.equal(await answerTo(server, join(MAGIC, hex("00003ffd"))), "");
  assert.match(await answerTo(server, hello({ secret: undefined })), /^HOLDFAST.*refused/s);
});

test("a frame may be 65,633 bytes long, and no longer", async () => {
  await using t = await opened();
  const ofLength = (length) => frame(128, [], new Uint8Array(length - 5));
  await t.client.send(ofLength(65_633), frame(PING));
  await t.client.through("PONG");
  await t.client.send(ofLength(65_634).subarray(0, 5));
  assert.equal((await ending(t.client)).reason, "protocol");
});

test("a finished lane 0 gets no opening ACK, and a session whose channels have finished closes", async () => {
  await using t = await opened({ onSession: (session) => Array.fromAsync(session) });
  await t.client.send(endOf(0));
  await t.client.through("ACK");

  using second = await link(t.server);
  await second.send(hello({ resume: true }), OPENING);
  const acks = (await second.through("SYNC")).filter((frame) => typeOf(frame) === "ACK");
  assert.deepEqual(acks.map((frame) => numberAt(frame, 0)), [1]);

  t.peer.end();
  await second.through("END");
  await second.send(frame(ACK, [0, 256, 0, 256]));
  assert.equal((await ending(second)).reason, "closed");
});

test("late and repeated frames are ignored", async () => {
  await using t = await opened();
  const [first, open] = [message(0, 0, 0, encode(1)), frame(OPEN, [2], encode("named"))];
  await t.client.send(first, first, frame(SYNC, [1]), open, open, endOf(2));
  assert.deepEqual(await Array.fromAsync(t.peer.channel("named")), []);
  const lateVerdict = message(1, 0, 0, encode([2, 7, "late"]));
  await t.client.send(endOf(2), frame(WANT, [2, 0]), lateVerdict, message(0, 257, 1, encode(2)));
  assert.deepEqual(await take(t.peer, 2), [1, 2]);
});

test("an unknown envelope is ignored, and metadata that is null ends the session", async () => {
  await using t = await opened({ methods: { one: () => 1 } });
  const envelopes = [[99, "anything"], [1, 0, "one", null, undefined]].map((value) =>
    encode(value)
  );
  const payload = join(...envelopes);
  await t.client.send(dataFrame({ lane: 1, offset: 0, first: 0, count: 2 }, payload));
  assert.deepEqual(decode((await t.client.through("MESSAGES")).at(-1).subarray(33)), [2, 1, 1]);
  await t.client.send(message(1, 256 + payload.length, 2, encode([1, 0, "one", null, null])));
  assert.equal((await ending(t.client)).reason, "protocol");
});

test("a timestamp arrives as a bigint, a number or a Date, by how it is written", async () => {
  await using t = await opened();
  const written = "83 1b0000018bcfe56800 fb4278bcfe56800000 c11b000000006553f100";
  await t.client.send(message(0, 0, 0, hex(written)));
  assert.deepEqual(await take(t.peer, 1), [[1_700_000_000_000n, 1.7e12, new Date(1.7e12)]]);
});
