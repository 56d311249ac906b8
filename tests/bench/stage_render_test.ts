import { render } from "../../bench/stages/render.ts";

const MADE_UP = {
  heapBytes: 123.4,
  buffers: 0.0625,
  bufferBytes: 4096,
  copiedBytes: 1_048_581,
  perSecond: 1_234_567,
  p50: 0.1234,
  p99: 45.67,
};

Deno.test("baselines are tabled in the order of the data path, with what was rejected", async (t) => {
  const blocks = render({
    rows: [
      { ...MADE_UP, stage: "middleware", payload: "64 B", buffers: 0, bufferBytes: 0 },
      { ...MADE_UP, stage: "decode", payload: "64 B" },
      { ...MADE_UP, stage: "hook", payload: "64 B", heapBytes: 0 },
      { ...MADE_UP, stage: "write", payload: "64 B", copiedBytes: 0 },
      { ...MADE_UP, stage: "encode", payload: "64 B" },
      { ...MADE_UP, stage: "decode", payload: "1 MiB", perSecond: 2345.6, p99: 12_345 },
    ],
    rejected: [{ payload: "4 KiB", reason: "the probe is not installed" }],
    floor: { clock: 0.05, step: 1.5 },
  });
  await t.assertSnapshot(blocks.join("\n\n"));
});
