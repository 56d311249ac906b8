/** Three passes over the pipeline, since each instrument would disturb the other two. */
import { GCProfiler, getHeapStatistics } from "node:v8";
import { percentiles, quantile } from "../harness/statistics.ts";
import { type Meter, type Pipeline, type Stage, STAGES } from "./pipeline.ts";
import { InvalidMeasurement, Probe, type Tally } from "./probe.ts";

/** A value, and how many of it are sent together. */
export interface Load {
  value: unknown;
  batch: number;
}

export type ByStage<T> = Record<Stage, T>;

export interface Timing {
  perSecond: number;
  /** In µs, for a message that travels alone. */
  p50: number;
  p99: number;
}

const MIN_CLEAN_ROUNDS = 3;
/** Enough that the median round runs optimized code, as the timed ones do. */
const FLOOR_ROUNDS = 20_000;

const now = () => performance.now();

function byStage<T>(make: (stage: Stage) => T): ByStage<T> {
  return Object.fromEntries(STAGES.map((stage) => [stage, make(stage)])) as ByStage<T>;
}

/** Adds up how far a reading moves within each stage. */
class Gauge implements Meter {
  readonly #read: () => number;
  readonly #totals = new Float64Array(STAGES.length);
  readonly #entries = new Uint32Array(STAGES.length);
  #open = 0;

  constructor(read: () => number) {
    this.#read = read;
  }

  enter(stage: Stage): void {
    const open = this.#open = STAGES.indexOf(stage);
    this.#entries[open]++;
    this.#totals[open] -= this.#read();
  }

  leave(): void {
    const reading = this.#read();
    this.#totals[this.#open] += reading;
  }

  /** Returns a stage's total, less `overhead` for each time that it was entered, and starts again. */
  take(stage: Stage, overhead = 0): number {
    const index = STAGES.indexOf(stage);
    const total = this.#totals[index] - overhead * this.#entries[index];
    this.#totals[index] = this.#entries[index] = 0;
    return total;
  }
}

/** What the gauge reads for each stage when the stage has nothing to do. */
async function overheadOf(
  pipeline: Pipeline,
  gauge: Gauge,
  rounds: number,
): Promise<ByStage<number>> {
  const samples = byStage((): number[] => []);
  for (let i = 0; i < rounds; i++) {
    await pipeline.idle(gauge);
    for (const stage of ["hook", "encode", "middleware"] as const) {
      gauge.enter(stage);
      gauge.leave();
    }
    for (const stage of STAGES) samples[stage].push(gauge.take(stage));
  }
  return byStage((stage) => quantile(samples[stage], 0.5));
}

/** Buffers and copies, per message. */
export async function countBytes(
  pipeline: Pipeline,
  { value, batch }: Load,
  rounds: number,
): Promise<ByStage<Tally>> {
  using probe = new Probe<Stage>();
  for (let i = 0; i < rounds; i++) await pipeline.round(value, batch, probe);
  const messages = rounds * batch;
  return byStage((stage) => {
    const { buffers, bufferBytes, copiedBytes } = probe.tally(stage);
    return {
      buffers: buffers / messages,
      bufferBytes: bufferBytes / messages,
      copiedBytes: copiedBytes / messages,
    };
  });
}

/** Heap bytes per message, in the median of the rounds that no collection fell in. */
export async function countHeap(
  pipeline: Pipeline,
  { value, batch }: Load,
  rounds: number,
): Promise<ByStage<number>> {
  // Unlike `total_allocated_bytes`, this is exact to the byte, but only between collections.
  const gauge = new Gauge(() => getHeapStatistics().used_heap_size);
  const overhead = await overheadOf(pipeline, gauge, rounds);
  const clean: ByStage<number>[] = [];
  for (let i = 0; i < rounds; i++) {
    const profiler = new GCProfiler();
    profiler.start();
    await pipeline.round(value, batch, gauge);
    const collected = profiler.stop().statistics.length > 0;
    const sample = byStage((stage) => gauge.take(stage, overhead[stage]) / batch);
    if (!collected) clean.push(sample);
  }
  if (clean.length < MIN_CLEAN_ROUNDS) {
    throw new InvalidMeasurement(
      `a collection spoiled ${rounds - clean.length} of ${rounds} rounds of the heap count, ` +
        `and it needs ${MIN_CLEAN_ROUNDS} clean ones`,
    );
  }
  return byStage((stage) => Math.max(0, quantile(clean.map((sample) => sample[stage]), 0.5)));
}

/** Each round's milliseconds in each stage, for `ms` in all. */
export async function timeRounds(
  pipeline: Pipeline,
  { value, batch }: Load,
  ms: number,
): Promise<ByStage<number[]>> {
  const gauge = new Gauge(now);
  const samples = byStage((): number[] => []);
  const end = performance.now() + ms;
  do {
    await pipeline.round(value, batch, gauge);
    for (const stage of STAGES) samples[stage].push(gauge.take(stage));
  } while (performance.now() < end);
  return samples;
}

export async function time(pipeline: Pipeline, load: Load, ms: number): Promise<ByStage<Timing>> {
  const together = await timeRounds(pipeline, load, ms);
  const alone = await timeRounds(pipeline, { ...load, batch: 1 }, ms);
  return byStage((stage) => {
    const totalMs = together[stage].reduce((sum, sample) => sum + sample);
    const perSecond = together[stage].length * load.batch * 1000 / totalMs;
    return { perSecond, ...percentiles(alone[stage]) };
  });
}

/** In µs: one reading of the clock, and one step of a side that has nothing to do. */
export async function timeFloor(pipeline: Pipeline): Promise<{ clock: number; step: number }> {
  const { hook, write } = await overheadOf(pipeline, new Gauge(now), FLOOR_ROUNDS);
  return { clock: hook * 1000, step: write * 1000 };
}
