import { copyTail, DATA_HEADER_BYTES, type RawFrame } from "../../codec/frame.ts";
import { copyBytes } from "../../codec/slab.ts";
import { MAX_RECEIVE_BUFFER_BYTES } from "../../limits.ts";
import type { Budget } from "./budget.ts";

/** A message that the application keeps pins its buffer, so a buffer holds only so many. */
const FRAMES_PER_BUFFER = 16;
const MESSAGES_PER_BUFFER = 256;

/**
 * Gives one lane's frames a home that is never reused, since the application gets views of it. The
 * collector's work goes by the number of buffers, so the frames of a busy lane share them.
 */
export class ReceiveBuffer {
  #bytes: Uint8Array | undefined;
  #buffer: ArrayBuffer | undefined;
  #used = 0;
  /** What the lane has received since it was last quiet. */
  #recentBytes = 0;
  readonly #budget: Budget;
  #size = 0;

  constructor(budget: Budget) {
    this.#budget = budget;
  }

  /** Copies a frame's payload, which holds this many messages. */
  keep(frame: RawFrame, messages: number): Uint8Array {
    const start = frame.start + DATA_HEADER_BYTES;
    const length = frame.end - start;
    this.#recentBytes = Math.min(this.#recentBytes + length, MAX_RECEIVE_BUFFER_BYTES);
    // The length is 0 if the application has transferred the buffer.
    if (!this.#bytes || this.#used + length > this.#bytes.length) {
      const most = Math.min(FRAMES_PER_BUFFER, MESSAGES_PER_BUFFER / messages);
      const expected = Math.min(this.#recentBytes, this.#budget.agreed.windowBytes / 4) / length;
      const frames = Math.floor(Math.min(most, expected));
      if (frames < 2) return copyTail(frame, DATA_HEADER_BYTES);
      this.#bytes = new Uint8Array(this.#buffer = new ArrayBuffer(frames * length));
      this.#used = 0;
      this.#budget.addSpare(frames * length - this.#size);
      this.#size = frames * length;
    }
    copyBytes(frame.bytes, start, frame.end, this.#bytes, this.#used);
    return new Uint8Array(this.#buffer!, (this.#used += length) - length, length);
  }

  /** Stops counting the buffer. Call it once, and keep no frame after it. */
  release(): void {
    this.#budget.addSpare(-this.#size);
  }
}
