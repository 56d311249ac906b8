/** `deno task baseline`: what each stage of the data path costs. */
import "./traps.ts";
import { runCommand, selected, type Settings } from "../harness/settings.ts";
import { messagesOf, type Payload } from "../roles/messages.ts";
import { countBytes, countHeap, time, timeFloor } from "./measure.ts";
import { Pipeline, STAGES } from "./pipeline.ts";
import { InvalidMeasurement } from "./probe.ts";
import { type Baselines, render } from "./render.ts";

interface Case {
  name: string;
  payload: Payload;
  batch: number;
}

const CASES: Case[] = [
  { name: "64 B", payload: 64, batch: 1024 },
  { name: "Small object", payload: "object", batch: 1024 },
  { name: "4 KiB", payload: 4096, batch: 64 },
  { name: "64 KiB", payload: 65_536, batch: 4 },
  { name: "1 MiB", payload: 1_048_576, batch: 1 },
];

const COUNTED_ROUNDS = 50;

async function measure(settings: Settings): Promise<string[]> {
  const baselines: Baselines = { rows: [], rejected: [] };
  const cases = selected(CASES, settings).map(({ name, payload, batch }) => ({
    name,
    load: { value: messagesOf(payload).make(1000, false), batch },
  }));
  const timed = [];
  await using pipeline = await Pipeline.open();
  // The probe's traps make V8 throw optimized code away, so they come after all else.
  for (const { name, load } of cases) {
    await time(pipeline, load, settings.warmUpMs);
    const timing = await time(pipeline, load, settings.runMs * settings.runs);
    const heap = await orRejected(name, countHeap(pipeline, load, COUNTED_ROUNDS), baselines);
    if (heap) timed.push({ name, load, timing, heap });
  }
  baselines.floor = await timeFloor(pipeline);
  for (const { name, load, timing, heap } of timed) {
    await time(pipeline, load, settings.warmUpMs / 5);
    const tally = await orRejected(name, countBytes(pipeline, load, COUNTED_ROUNDS), baselines);
    if (!tally) continue;
    for (const stage of STAGES) {
      const heapBytes = heap[stage];
      baselines.rows.push({ stage, payload: name, heapBytes, ...tally[stage], ...timing[stage] });
    }
  }
  if (baselines.rejected.length > 0) Deno.exitCode = 1;
  return render(baselines);
}

function orRejected<T>(payload: string, measuring: Promise<T>, { rejected }: Baselines) {
  return measuring.catch((error) => {
    if (!(error instanceof InvalidMeasurement)) throw error;
    rejected.push({ payload, reason: error.message });
  });
}

await runCommand({ region: "baseline", runMs: 300, rows: CASES, measure });
