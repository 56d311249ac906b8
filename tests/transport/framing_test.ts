/** Holdfast's WebSocket framing against that of the `ws` package, on generated frames. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import fc from "npm:fast-check@^4.3.0";
import { Receiver, Sender } from "npm:ws@^8.18.0";
import { Scratch } from "../../codec/scratch.ts";
import { encodeFrame, FrameDecoder, OPCODE } from "../../transport/websocket/frames.ts";
import { noise } from "../support/transports.ts";

/** Bun puts a module of its own in the place of `ws`, and that has no framing to compare with. */
const NEEDS_WS = { ignore: "bun" in process.versions };
const RUNS = { seed: 1, numRuns: Number(process.env.HOLDFAST_TEST_FRAMES ?? 1000) };
const side = fc.constantFrom("client", "server");
const length = fc.oneof(fc.nat(300), fc.constantFrom(0, 125, 126, 127, 128, 65_535, 65_536));
const payloadOf = (length) => Buffer.from(noise(length, length + 1));

/** Text is left out, since Holdfast refuses it on purpose. A close is added at the end. */
const frame = fc.record({
  opcode: fc.oneof(
    { weight: 30, arbitrary: fc.constantFrom("data", "data", "data", OPCODE.ping, OPCODE.pong) },
    { weight: 1, arbitrary: fc.constantFrom(OPCODE.continuation, OPCODE.binary, 3, 7, 11, 15) },
  ),
  length,
  fin: fc.boolean(),
  fault: fc.oneof(
    { weight: 30, arbitrary: fc.constant(undefined) },
    { weight: 1, arbitrary: fc.constantFrom("mask", "control", 0x40, 0x20, 0x10) },
  ),
});

/** What `ws` writes for these frames to that side. The last message is always finished. */
function written(frames, to) {
  let inMessage = false;
  const last = { opcode: "data", length: 1, fin: true };
  const close = { opcode: OPCODE.close, payload: Buffer.of(0x03, 0xf1) };
  return Buffer.concat(
    [...frames, last, close].flatMap(({ opcode, length, fin, fault, payload }) => {
      if (opcode === "data") opcode = inMessage ? OPCODE.continuation : OPCODE.binary;
      if (opcode < OPCODE.close) inMessage = !fin;
      else if (fault !== "control") [fin, length] = [true, length % 126];
      const mask = (to === "server") !== (fault === "mask");
      const parts = Sender.frame(payload ?? payloadOf(length), {
        opcode,
        fin,
        mask,
        readOnly: true,
      });
      if (typeof fault === "number") parts[0][0] |= fault;
      return parts;
    }),
  );
}

async function readByWs(bytes, side) {
  const receiver = new Receiver({ isServer: side === "server", allowSynchronousEvents: true });
  const read = { data: [], ping: undefined, closeCode: 0 };
  receiver.on("message", (data) => read.data.push(data))
    .on("ping", (data) => read.ping = Buffer.from(data))
    .on("conclude", (code) => read.closeCode = code)
    .on("error", () => {});
  const error = await new Promise((resolve) => receiver.write(Buffer.from(bytes), resolve));
  return error ? "refused" : { ...read, data: Buffer.concat(read.data) };
}

function readByHoldfast(bytes, side, step) {
  const decoder = new FrameDecoder(side), data = [];
  try {
    for (let at = 0; at < bytes.length; at += step) {
      const part = Uint8Array.from(bytes.subarray(at, at + step));
      data.push(part.subarray(0, decoder.decode(part, part.length)));
    }
  } catch (error) {
    assert.match(error.message, /^the peer sent a WebSocket frame/);
    return "refused";
  }
  const { ping, closeCode } = decoder;
  return { data: Buffer.concat(data), ping: ping && Buffer.from(ping), closeCode };
}

Deno.test(
  "it reads and refuses the frames that ws does, wherever the stream is split",
  NEEDS_WS,
  async () => {
    let refused = 0;
    const step = fc.oneof(fc.integer({ min: 7, max: 200 }), fc.constant(1e6));
    await fc.assert(
      fc.asyncProperty(fc.array(frame), side, step, async (frames, side, step) => {
        const bytes = written(frames, side), expected = await readByWs(bytes, side);
        if (expected === "refused") refused++;
        assert.deepEqual(readByHoldfast(bytes, side, step), expected);
      }),
      RUNS,
    );
    assert.ok(refused > RUNS.numRuns / 20 && refused < RUNS.numRuns / 2, `${refused} were refused`);
  },
);

Deno.test("it writes the bytes that ws does, given the same mask", NEEDS_WS, () => {
  const opcode = fc.constantFrom(OPCODE.binary, OPCODE.pong, OPCODE.close);
  fc.assert(
    fc.property(side, opcode, length, fc.nat(7), (side, opcode, length, offset) => {
      const payload = payloadOf(length), out = new Scratch();
      out.put(new Uint8Array(offset));
      encodeFrame(out, side, opcode, payload);
      const bytes = Buffer.from(out.finish().subarray(offset));
      const generateMask = (mask) => mask.set(bytes.subarray(-length - 4).subarray(0, 4));
      const options = { opcode, fin: true, readOnly: true, mask: side === "client" };
      const parts = Sender.frame(payload, {
        ...options,
        generateMask,
        maskBuffer: Buffer.alloc(4),
      });
      assert.deepEqual(bytes, Buffer.concat(parts));
    }),
    RUNS,
  );
});
