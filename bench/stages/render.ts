import { figure, table } from "../report/format.ts";
import type { Timing } from "./measure.ts";
import type { Stage } from "./pipeline.ts";
import type { Tally } from "./probe.ts";

/** One stage with one payload. Counts are per message. */
export interface Row extends Tally, Timing {
  stage: Stage;
  payload: string;
  heapBytes: number;
}

export interface Baselines {
  rows: Row[];
  rejected: { payload: string; reason: string }[];
  /** In µs. */
  floor?: { clock: number; step: number };
}

const TITLES: Record<Stage, string> = {
  hook: "Send hook",
  encode: "Outbound encode",
  write: "Framed write",
  decode: "Inbound decode",
  middleware: "Middleware",
};

const HEAD = [
  "Stage",
  "Payload",
  "Heap B",
  "Buffers",
  "Buffer B",
  "Copied B",
  "Messages/s",
  "p50 µs",
  "p99 µs",
];

/** Byte counts stay whole, so that they can be compared with the size of the payload. */
function bytes(count: number): string {
  return Math.round(count).toLocaleString("en-US");
}

/** Markdown blocks. */
export function render({ rows, rejected, floor }: Baselines): string[] {
  const cells = Object.entries(TITLES).flatMap(([stage, title]) =>
    rows.filter((row) => row.stage === stage).map((row) => [
      title,
      row.payload,
      bytes(row.heapBytes),
      figure(row.buffers),
      bytes(row.bufferBytes),
      bytes(row.copiedBytes),
      figure(row.perSecond),
      figure(row.p50),
      figure(row.p99),
    ])
  );
  const blocks = [table(HEAD, cells)];
  if (floor) {
    blocks.push(
      `The times include the instrument: ${figure(floor.clock)} µs to read the clock, and ` +
        `${figure(floor.step)} µs for each step of the write and decode stages.`,
    );
  }
  return [...blocks, ...rejected.map(({ payload, reason }) => `Rejected, ${payload}: ${reason}.`)];
}
