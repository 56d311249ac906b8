import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

/** The harness starts processes with `--expose-gc`. */
declare function gc(): void;

/** JavaScript memory that survives collection: the heap, and the contents of buffers. */
export async function liveBytes(): Promise<number> {
  // Buffers are freed in the background, some time after the collection that finds them dead.
  for (let pass = 0; pass < 3; pass++) {
    gc();
    await sleep(20);
  }
  const { heapUsed, external } = process.memoryUsage();
  return heapUsed + external;
}
