import { lastOf, type OutFrame } from "./frame_writer.ts";
import { costOf } from "./lane.ts";
import { ProducerBuffer } from "./producer_buffer.ts";

/** The window bounds a sender's frames, so its buffers never evict by themselves. */
const NO_EVICTION = Number.MAX_SAFE_INTEGER;

/** A sender's sealed frames, by offset. Each is queued, and then transmitted until it is freed. */
export class KeptFrames {
  readonly queued: ProducerBuffer<OutFrame> = new ProducerBuffer(NO_EVICTION);
  readonly transmitted: ProducerBuffer<OutFrame> = new ProducerBuffer(NO_EVICTION);
  transmittedBytes = 0;
  /** The messages of which the peer may have seen any part, and the offset after their frames. */
  exposed = 0;
  exposedOffset = 0;
  /** The offsets of the transmitted frames that this link has yet to carry, last first. */
  resend: number[] = [];

  /** Makes a frame a transmitted one. It is the oldest queued, or one that was never queued. */
  expose(frame: OutFrame): void {
    if (this.queued.size > 0) this.queued.evict();
    this.transmitted.push(frame.offset, frame);
    this.transmittedBytes += costOf(frame);
    this.exposedOffset = Math.max(this.exposedOffset, frame.offset + costOf(frame));
    this.exposed = Math.max(this.exposed, lastOf(frame));
  }

  /** Lets go of the oldest transmitted frame. */
  evict(frame: OutFrame): void {
    this.transmitted.evict();
    this.transmittedBytes -= costOf(frame);
    // Only a peer that acknowledges what it has not received takes frames off this list.
    if (this.resend.at(-1) === frame.offset) this.resend.pop();
  }

  /** This link need not carry the frames before this offset after all. */
  skipTo(received: number): void {
    while (this.resend.length > 0 && this.resend.at(-1)! < received) this.resend.pop();
  }

  splitsFrame(offset: number): boolean {
    if (offset === this.exposedOffset || this.transmitted.get(offset)) return false;
    for (const frame of this.transmitted) {
      if (offset < frame.offset + costOf(frame)) return offset > frame.offset;
    }
    return false;
  }

  /** A new link has to carry the transmitted frames from this offset on. */
  rewind(received: number): void {
    const offsets = Array.from(this.transmitted, ({ offset }) => offset);
    this.resend = offsets.filter((offset) => offset >= received).reverse();
  }
}
