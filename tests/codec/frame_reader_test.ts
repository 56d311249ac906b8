import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { copyTail, MAGIC, readDataHeader, readField, writeDataHeader } from "../../codec/frame.ts";
import { FrameReader } from "../../codec/frame_reader.ts";
import { MAX_HANDSHAKE_BYTES, MAX_PAYLOAD_BYTES } from "../../limits.ts";
import { pattern } from "../support/pair.ts";
import { dataFrame, frame, hex, join } from "../support/wire.ts";

const FILLER = pattern(2 * MAX_PAYLOAD_BYTES);
const whole = (bytes) => ({ bytes, start: 0, end: bytes.length });

function split(stream, readSizes = [Infinity]) {
  const reader = new FrameReader(), frames = [];
  for (let at = 0, turn = 0; at < stream.length; turn++) {
    const part = Uint8Array.from(stream.subarray(at, at += readSizes[turn % readSizes.length]));
    reader.read(part, part.length, { take: (frame) => frames.push(copyTail(frame, 0)) });
    part.fill(0xff);
  }
  return frames;
}

Deno.test("the same frames come out of any split of the stream", () => {
  const lengths = fc.array(fc.oneof(fc.nat(40), fc.nat(2_000), fc.nat(MAX_PAYLOAD_BYTES)));
  const read = fc.oneof(fc.nat(8), fc.nat(3_000), fc.nat(300_000)).map((size) => size + 1);
  fc.assert(
    fc.property(lengths, fc.array(read, { minLength: 1 }), (lengths, readSizes) => {
      const frames = [9, ...lengths].map((length, at) =>
        frame(at, [], FILLER.subarray(at, at + length))
      );
      assert.deepEqual(split(join(MAGIC, ...frames), readSizes), frames);
    }),
    { seed: 1, numRuns: 200 },
  );
});

Deno.test("a length over the limit is refused from its four bytes alone", () => {
  const largest = frame(1, [], FILLER.subarray(0, MAX_HANDSHAKE_BYTES - 5));
  assert.deepEqual(split(join(MAGIC, largest)), [largest]);
  const overHandshake = frame(1, [], FILLER.subarray(0, MAX_HANDSHAKE_BYTES - 4)).subarray(0, 4);
  for (const bad of [overHandshake, hex("00000000"), join(frame(1), hex("ffffffff"))]) {
    assert.throws(() => split(join(MAGIC, bad)), { name: "ProtocolError", message: /declares/ });
  }
});

Deno.test("another protocol is refused at its first byte", () => {
  assert.throws(() => split(Buffer.from("G")), /does not speak Holdfast/);
});

Deno.test("a data header holds any safe integers, and no others", () => {
  const safe = fc.maxSafeNat();
  const header = fc.record({
    type: fc.nat(255),
    lane: safe,
    offset: safe,
    first: safe,
    count: fc.nat(),
  });
  fc.assert(
    fc.property(header, (header) => {
      const written = whole(new Uint8Array(33));
      writeDataHeader(written, header);
      assert.deepEqual(written.bytes, dataFrame(header, hex("")));
      assert.deepEqual(readDataHeader(written), { ...header });
    }),
    { seed: 1 },
  );
  assert.throws(() => readField(whole(frame(5, [2 ** 53])), 0), { name: "ProtocolError" });
  assert.throws(() => readField(whole(frame(5, [1])), 1), { name: "ProtocolError" });
});
