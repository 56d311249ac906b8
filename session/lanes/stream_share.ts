import { STREAM_WINDOW_BYTES } from "../../limits.ts";
import type { Budget } from "./budget.ts";

/** One stream's part of what a session's streams may hold together. */
export class StreamShare {
  /** How far the stream may run ahead of its reader, if the session has room. */
  windowBytes: number = STREAM_WINDOW_BYTES;
  readonly #budget: Budget;
  #bytes = 0;
  /** The part of that which it holds because its window has grown. One large item is not growth. */
  #grownBytes = 0;

  constructor(budget: Budget) {
    this.#budget = budget;
  }

  get hasRoom(): boolean {
    const { agreed, streamBytes, grownStreamBytes, sessionBytes } = this.#budget;
    // Streams cannot refuse an item, so when there are many they go one item at a time.
    if (streamBytes - grownStreamBytes > sessionBytes / 2) return this.#bytes === 0;
    // Growth is counted apart, so streams that grew and then stalled cost the others no room.
    const window = grownStreamBytes < sessionBytes / 3 ? this.windowBytes : STREAM_WINDOW_BYTES;
    return this.#bytes < Math.min(agreed.windowBytes, window);
  }

  hold(bytes: number): void {
    const mostGrown = Math.max(this.windowBytes - STREAM_WINDOW_BYTES, this.#grownBytes);
    this.#bytes += bytes;
    const grown = Math.max(0, Math.min(this.#bytes - STREAM_WINDOW_BYTES, mostGrown));
    this.#budget.streamBytes += bytes;
    this.#budget.grownStreamBytes += grown - this.#grownBytes;
    this.#grownBytes = grown;
  }
}
