import { LOG_WRITE_BYTES, LOG_WRITE_MESSAGES, PENDING_WRITE_BYTES } from "../../server_limits.ts";
import type { Clock } from "../../session/clock.ts";
import { TimeSlice } from "../../endpoint/calls/time_slice.ts";
import { RESOLVED } from "../../endpoint/promises.ts";

export interface Pending<Result> {
  /** The bytes that it holds. */
  readonly size: number;
  resolve(result: Result): void;
  reject(error: unknown): void;
}

interface BatchWriter<Step, Result> {
  /** Whether a step can share the write that another starts. Unset, any can. */
  shares?(first: Step, step: Step): boolean;
  /** Resolves to what becomes of each step. If it throws, they all fail. */
  write(name: string, steps: Step[]): Promise<(Result | Error)[]>;
}

/** Writes each log's steps in order. Those that come during one write share the next. */
export class Batcher<Step extends Pending<Result>, Result> {
  /** About how much memory the steps that are not written yet take. */
  bytes = 0;
  readonly #writer: BatchWriter<Step, Result>;
  readonly #slice: TimeSlice;
  readonly #queues = new Map<string, Step[]>();
  readonly #bytesByName = new Map<string, number>();
  readonly #running = new Set<Promise<void>>();
  #isFinishing = false;

  constructor(clock: Clock, writer: BatchWriter<Step, Result>) {
    this.#writer = writer;
    this.#slice = TimeSlice.of(clock);
  }

  bytesOf(name: string): number {
    return this.#bytesByName.get(name) ?? 0;
  }

  add(name: string, step: Step): void {
    this.#count(name, PENDING_WRITE_BYTES + step.size);
    const queue = this.#queues.get(name);
    if (queue) return void queue.push(step);
    this.#queues.set(name, [step]);
    const running: Promise<void> = RESOLVED.then(async () => {
      await this.#writeAll(name);
      this.#running.delete(running);
    });
    this.#running.add(running);
  }

  /** Resolves once nothing is left to write. From now on it never rests, so it leaves no timer. */
  async finish(): Promise<void> {
    this.#isFinishing = true;
    while (this.#running.size > 0) await Promise.all(this.#running);
  }

  async #writeAll(name: string): Promise<void> {
    for (let queue; (queue = this.#queues.get(name)!).length > 0;) {
      this.#queues.set(name, []);
      for (let at = 0; at < queue.length;) {
        // A store in memory never waits, so a loop of writes would keep the links from being read.
        if (!this.#isFinishing && this.#slice.isUsedUp()) await this.#slice.next();
        const { steps, size } = this.#batchAt(queue, at);
        at += steps.length;
        try {
          const results = await this.#writer.write(name, steps);
          results.forEach((result, index) => {
            if (result instanceof Error) steps[index].reject(result);
            else steps[index].resolve(result);
          });
        } catch (error) {
          for (const step of steps) step.reject(error);
        }
        this.#count(name, -PENDING_WRITE_BYTES * steps.length - size);
      }
    }
    this.#queues.delete(name);
    this.#bytesByName.delete(name);
  }

  #count(name: string, bytes: number): void {
    this.bytes += bytes;
    this.#bytesByName.set(name, this.bytesOf(name) + bytes);
  }

  #batchAt(queue: Step[], start: number): { steps: Step[]; size: number } {
    const { shares } = this.#writer;
    const limit = Math.min(queue.length, start + LOG_WRITE_MESSAGES);
    let { size } = queue[start];
    let end = start + 1;
    while (end < limit && size < LOG_WRITE_BYTES && (shares?.(queue[start], queue[end]) ?? true)) {
      size += queue[end++].size;
    }
    return { steps: queue.slice(start, end), size };
  }
}
