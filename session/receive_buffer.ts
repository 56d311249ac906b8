import { copyTail, DATA_HEADER_BYTES, type RawFrame } from "../codec/frame.ts";
import { copyBytes } from "../codec/slab.ts";
import { SHARED_RECEIVE_BYTES } from "../limits.ts";
import { payloadBytes } from "./lane.ts";

/** A frame that would take more than this part of a shared buffer gets one of its own. */
const LARGEST_SHARE = 1 / 8;

/**
 * Gives one lane's frames a home that is never reused, since the application gets views of it. Making
 * a buffer costs more than filling a small one, so the small frames of a busy lane share them.
 */
export class ReceiveBuffer {
  #bytes: Uint8Array | undefined;
  #buffer: ArrayBuffer | undefined;
  #used = 0;
  /** What the lane has received since it was last quiet, which is as large as a buffer gets. */
  #recentBytes = 0;

  /** Copies a frame's payload. */
  keep(frame: RawFrame): Uint8Array {
    const length = payloadBytes(frame);
    this.#recentBytes = Math.min(this.#recentBytes + length, SHARED_RECEIVE_BYTES);
    if (length > this.#recentBytes * LARGEST_SHARE) return copyTail(frame, DATA_HEADER_BYTES);
    // The length is 0 if the application has transferred the buffer.
    if (!this.#bytes || this.#used + length > this.#bytes.length) {
      this.#bytes = new Uint8Array(this.#buffer = new ArrayBuffer(this.#recentBytes));
      this.#used = 0;
    }
    copyBytes(frame.bytes, frame.end - length, frame.end, this.#bytes, this.#used);
    this.#used += length;
    return new Uint8Array(this.#buffer!, this.#used - length, length);
  }

  rest(): void {
    this.#bytes = this.#buffer = undefined;
    this.#recentBytes = 0;
  }
}
