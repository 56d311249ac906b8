import { STREAM_WINDOW_BYTES } from "../../limits.ts";
import type { Clock } from "../clock.ts";
import type { Budget } from "./budget.ts";

/** Over 1, so that a window which holds its reader back grows. */
const GAIN = 3;

/**
 * One stream's part of what a session's streams may hold together. It may run as far ahead as its
 * reader takes in a few round trips. So a long link is kept full, and a stream that has never been
 * read fast stays cheap.
 */
export class StreamShare {
  /** How far the stream may run ahead of its reader, if the session has room. */
  #windowBytes = STREAM_WINDOW_BYTES;
  readonly #budget: Budget;
  #bytes = 0;
  /** The part of that which it holds because its window has grown. One large item is not growth. */
  #grownBytes = 0;
  /** When the reader's pace began to be measured, and the offset that it had read to. */
  #since: number | undefined;
  #credit = 0;

  constructor(budget: Budget) {
    this.#budget = budget;
  }

  get hasRoom(): boolean {
    const { agreed, streamBytes, grownStreamBytes, sessionBytes } = this.#budget;
    // Streams cannot refuse an item, so when there are many they go one item at a time.
    if (streamBytes - grownStreamBytes > sessionBytes / 2) return this.#bytes === 0;
    // Growth is counted apart, so streams that grew and then stalled cost the others no room.
    const window = grownStreamBytes < sessionBytes / 3 ? this.#windowBytes : STREAM_WINDOW_BYTES;
    return this.#bytes < Math.min(agreed.windowBytes, window);
  }

  /** Sizes the window for a reader that has read to the offset `credit`. */
  follow(credit: number, clock: Clock, roundTripMs: number = 0): void {
    const read = credit - this.#credit;
    if (read === 0) return;
    const now = clock.now();
    const elapsedMs = now - (this.#since ??= now);
    const inOneTrip = elapsedMs > roundTripMs ? read * roundTripMs / elapsedMs : read;
    const wanted = Math.max(STREAM_WINDOW_BYTES, Math.floor(GAIN * inOneTrip));
    // Part of a round trip can show that the window is too small, but not that it is too large.
    if (elapsedMs < roundTripMs) this.#windowBytes = Math.max(this.#windowBytes, wanted);
    else {
      this.#windowBytes = wanted;
      this.#since = now;
      this.#credit = credit;
    }
  }

  hold(bytes: number): void {
    const mostGrown = Math.max(this.#windowBytes - STREAM_WINDOW_BYTES, this.#grownBytes);
    this.#bytes += bytes;
    const grown = Math.max(0, Math.min(this.#bytes - STREAM_WINDOW_BYTES, mostGrown));
    this.#budget.streamBytes += bytes;
    this.#budget.grownStreamBytes += grown - this.#grownBytes;
    this.#grownBytes = grown;
  }
}
