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

/** Resolves to what becomes of each item. If it throws, they all fail. */
type Write<Item, Result> = (name: string, items: Item[]) => Promise<(Result | Error)[]>;
/** Whether an item can share the write that another starts. */
type CanBatch<Item> = (first: Item, item: Item) => boolean;

/** One log's items that are not written yet. */
interface Queue<Item> {
  waiting: Item[];
  bytes: number;
  written: Promise<void>;
}

/** Writes each log's items in order. Those that come during one write share the next. */
export class Batcher<Item extends Pending<Result>, Result> {
  /** About how much memory the items that are not written yet take. */
  bytes = 0;
  readonly #write: Write<Item, Result>;
  readonly #canBatch: CanBatch<Item>;
  readonly #slice: TimeSlice;
  readonly #queues = new Map<string, Queue<Item>>();
  #isFinishing = false;

  constructor(clock: Clock, write: Write<Item, Result>, canBatch: CanBatch<Item> = () => true) {
    this.#write = write;
    this.#canBatch = canBatch;
    this.#slice = TimeSlice.of(clock);
  }

  bytesOf(name: string): number {
    return this.#queues.get(name)?.bytes ?? 0;
  }

  add(name: string, item: Item): void {
    let queue = this.#queues.get(name);
    if (!queue) {
      queue = { waiting: [], bytes: 0, written: RESOLVED.then(() => this.#writeAll(name)) };
      this.#queues.set(name, queue);
    }
    queue.waiting.push(item);
    this.#count(queue, PENDING_WRITE_BYTES + item.size);
  }

  /** Resolves once nothing is left to write. From now on it never rests, so it leaves no timer. */
  async finish(): Promise<void> {
    this.#isFinishing = true;
    for (const { written } of this.#queues.values()) await written;
  }

  async #writeAll(name: string): Promise<void> {
    const queue = this.#queues.get(name)!;
    for (let { waiting } = queue; waiting.length > 0; waiting = queue.waiting) {
      queue.waiting = [];
      for (let at = 0; at < waiting.length;) {
        // A store in memory never waits, so a loop of writes would keep the links from being read.
        if (!this.#isFinishing && this.#slice.isUsedUp()) await this.#slice.next();
        const { items, size } = this.#batchAt(waiting, at);
        at += items.length;
        try {
          const results = await this.#write(name, items);
          results.forEach((result, index) => {
            if (result instanceof Error) items[index].reject(result);
            else items[index].resolve(result);
          });
        } catch (error) {
          for (const item of items) item.reject(error);
        }
        this.#count(queue, -PENDING_WRITE_BYTES * items.length - size);
      }
    }
    this.#queues.delete(name);
  }

  #count(queue: Queue<Item>, bytes: number): void {
    this.bytes += bytes;
    queue.bytes += bytes;
  }

  #batchAt(waiting: Item[], start: number): { items: Item[]; size: number } {
    const limit = Math.min(waiting.length, start + LOG_WRITE_MESSAGES);
    let { size } = waiting[start];
    let end = start + 1;
    while (end < limit && size < LOG_WRITE_BYTES && this.#canBatch(waiting[start], waiting[end])) {
      size += waiting[end++].size;
    }
    return { items: waiting.slice(start, end), size };
  }
}
