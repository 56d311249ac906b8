import { DATA_HEADER_BYTES, FrameType, LOSSY, writeDataHeader } from "../../codec/frame.ts";
import { copyBytes, Slab } from "../../codec/slab.ts";
import { MAX_FRAMES_BYTES, MAX_PAYLOAD_BYTES, MAX_SLAB_BYTES } from "../../limits.ts";
import { costOf } from "./lane.ts";
import type { OutFrame } from "./out_frame.ts";
import { ProducerBuffer } from "./producer_buffer.ts";
import type { Sender } from "./sender.ts";

/** The window bounds a sender's frames, so its buffers never evict by themselves. */
const NO_EVICTION = 2 ** 30;

/**
 * The frames of a sender that has undelivered messages. Each is open, then queued, and then
 * transmitted until it is freed. Messages that are sent together share a frame, and a large one is
 * split over several. Frames lie end to end in pooled slabs, so that several can go to the socket in
 * one write with no further copy.
 */
export class Frames {
  open: OutFrame | undefined;
  /** The open frame does not grow past this point of its slab. */
  frameLimit = 0;
  /** Both are by offset. */
  readonly queued: ProducerBuffer<OutFrame> = new ProducerBuffer(NO_EVICTION);
  readonly transmitted: ProducerBuffer<OutFrame> = new ProducerBuffer(NO_EVICTION);
  transmittedBytes = 0;
  /** The offsets of the transmitted frames that this link has yet to carry, last first. */
  resend: number[] | undefined;
  readonly #sender: Sender;
  #slab: Slab | undefined;
  #slabEnd = 0;
  /** The bytes of a split message that are still to come. */
  #missing = 0;

  constructor(sender: Sender) {
    this.#sender = sender;
  }

  /** Starts a message, and returns its first frame. Messages share a frame up to `batchBytes`. */
  begin(size: number, batchBytes: number, run: number): OutFrame {
    let frame = this.open;
    if (frame && frame.end + size <= this.frameLimit) {
      const lastRun = frame.laterRuns ? frame.laterRuns.at(-1) : frame.run;
      if (run !== lastRun) (frame.laterRuns ??= []).push(frame.count, run);
      frame.count++;
    } else {
      this.seal();
      if (size > MAX_PAYLOAD_BYTES) {
        this.#missing = size;
        frame = this.#open(FrameType.HEAD, size, this.#sender.position, run, MAX_PAYLOAD_BYTES, 0);
      } else {frame = this.#open(
          FrameType.MESSAGES,
          1,
          this.#sender.position,
          run,
          size,
          batchBytes,
        );}
    }
    this.#sender.position++;
    return frame;
  }

  put(source: Uint8Array, start: number, end: number): void {
    if (this.#missing > 0) return this.#putSplit(source, start, end);
    const frame = this.open!;
    copyBytes(source, start, end, frame.bytes, frame.end);
    frame.end += end - start;
  }

  end(broken: boolean): void {
    this.seal();
    this.#open(FrameType.END, Number(broken), this.#sender.position, 0, 0, 0);
    this.seal();
  }

  seal(): void {
    const frame = this.open;
    if (!frame) return;
    this.sealToSend(frame);
    this.#sender.sealed(frame);
  }

  /** Seals the open frame for a caller that takes it at once, so it need not be queued. */
  sealToSend(frame: OutFrame): void {
    this.open = undefined;
    writeDataHeader(frame, frame);
    this.#sender.offset += costOf(frame);
    this.#slabEnd = frame.end;
  }

  /** Lets go of the oldest transmitted frame. */
  evict(frame: OutFrame): void {
    this.transmitted.evict();
    this.transmittedBytes -= costOf(frame);
    // Only a peer that acknowledges what it has not received takes frames off this list.
    if (this.resend?.at(-1) === frame.offset) this.resend.pop();
  }

  /** This link need not carry the frames before this offset after all. */
  skipTo(received: number): void {
    while (this.resend?.length && this.resend.at(-1)! < received) this.resend.pop();
  }

  /** Whether the offset is inside a transmitted frame. */
  isInside(offset: number): boolean {
    if (this.transmitted.get(offset)) return false;
    for (const frame of this.transmitted) {
      if (offset < frame.offset + costOf(frame)) return offset > frame.offset;
    }
    return false;
  }

  /** A new link has to carry the transmitted frames from this offset on. */
  rewind(received: number): void {
    this.resend = Array.from(this.transmitted, ({ offset }) => offset).reverse();
    this.skipTo(received);
  }

  /** Gives the current slab back. No frame may be open. */
  rest(): void {
    if (!this.#slab) return;
    this.#sender.slabHint = this.#slabEnd;
    this.#sender.budget.addSpare(-this.#slab.bytes.length);
    this.#slab.release();
    this.#slab = undefined;
  }

  #putSplit(source: Uint8Array, start: number, end: number): void {
    while (start < end) {
      const frame = this.open!;
      const length = Math.min(end - start, this.frameLimit - frame.end);
      copyBytes(source, start, start += length, frame.bytes, frame.end);
      frame.end += length;
      this.#missing -= length;
      if (frame.end < this.frameLimit) return;
      this.seal();
      if (this.#missing === 0) return;
      const size = Math.min(this.#missing, MAX_PAYLOAD_BYTES);
      this.#open(FrameType.MORE, this.#missing, frame.first, frame.run, size, 0);
    }
  }

  #open(
    type: number,
    count: number,
    first: number,
    run: number,
    size: number,
    batchBytes: number,
  ): OutFrame {
    const slab = this.#slabFor(DATA_HEADER_BYTES + size);
    const start = this.#slabEnd;
    const end = start + DATA_HEADER_BYTES;
    this.frameLimit = Math.min(
      slab.bytes.length,
      MAX_FRAMES_BYTES,
      end + Math.max(size, batchBytes),
    );
    return this.open = {
      type: this.#sender.lossy ? type | LOSSY : type,
      lane: this.#sender.lane,
      offset: this.#sender.offset,
      first,
      count,
      bytes: slab.bytes,
      start,
      end,
      slab: slab.retain(),
      run,
      laterRuns: undefined,
    };
  }

  #slabFor(size: number): Slab {
    const old = this.#slab;
    if (old && this.#slabEnd + size <= Math.min(old.bytes.length, MAX_FRAMES_BYTES)) return old;
    const hint = old ? old.bytes.length + 1 : this.#sender.slabHint;
    this.rest();
    this.#slabEnd = 0;
    this.#slab = Slab.take(Math.max(size, Math.min(hint, MAX_SLAB_BYTES)));
    this.#sender.budget.addSpare(this.#slab.bytes.length);
    return this.#slab;
  }
}
