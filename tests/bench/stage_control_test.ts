import "../../bench/stages/traps.ts";
import assert from "node:assert/strict";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { countBytes, countHeap } from "../../bench/stages/measure.ts";
import { Pipeline, STAGES } from "../../bench/stages/pipeline.ts";

const PLANTED_BYTES = 100_000;
const SOURCE = new Uint8Array(PLANTED_BYTES);
const ROUNDS = 20;
/** V8 counts the end of a page that an object does not fit in as used, so garbage comes in pieces. */
const PIECE_BYTES = 1000;

/** Measures a new pipeline in which `work` is done once for each message, in one stage. */
async function measure(count, stage, work) {
  await using pipeline = await Pipeline.open({ [stage]: work });
  let due = false;
  const value = {
    // The encoder reads a property twice: to inspect it, and to write it.
    get bytes() {
      if (stage === "encode" && (due = !due)) work();
      return SOURCE.subarray(0, 1000);
    },
  };
  for (let i = 0; i < ROUNDS; i++) await pipeline.round(value, 1);
  return await count(pipeline, { value, batch: 1 }, ROUNDS);
}

for (const planted of STAGES) {
  Deno.test(`a copy planted in the ${planted} stage shows there and nowhere else`, async () => {
    const plain = await measure(countBytes, planted, () => {});
    const measured = await measure(countBytes, planted, () => SOURCE.slice());
    for (const stage of STAGES) {
      const extra = (key) => Math.round(measured[stage][key] - plain[stage][key]) + 0;
      const expected = stage === planted ? [1, PLANTED_BYTES, PLANTED_BYTES] : [0, 0, 0];
      assert.deepEqual(["buffers", "bufferBytes", "copiedBytes"].map(extra), expected, stage);
    }
  });

  Deno.test(`garbage planted in the ${planted} stage shows there and nowhere else`, async () => {
    const kept = [];
    const plain = await measure(countHeap, planted, () => {});
    const measured = await measure(countHeap, planted, () => {
      for (let i = 0; i < PLANTED_BYTES / PIECE_BYTES; i++) kept[0] = new Array(PIECE_BYTES / 8);
    });
    for (const stage of STAGES) {
      const extra = measured[stage] - plain[stage];
      const expected = stage === planted ? PLANTED_BYTES : 0;
      // Each piece has a header, and the compiler may optimize small objects away between the runs.
      assert.ok(Math.abs(extra - expected) < PLANTED_BYTES / 10, `${stage}: ${extra} more bytes`);
    }
  });
}

Deno.test("a heap count is rejected when collections spoil it", async () => {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  await assert.rejects(
    measure(countHeap, "hook", () => collect({ type: "minor" })),
    /InvalidMeasurement: a collection spoiled 20 of 20 rounds/,
  );
});
