import { DATA_HEADER_BYTES, FrameType, LOSSY, writeDataHeader } from "../../codec/frame.ts";
import { copyBytes, Slab } from "../../codec/slab.ts";
import { FRAME_COST, MAX_FRAMES_BYTES, MAX_PAYLOAD_BYTES, MAX_SLAB_BYTES } from "../../limits.ts";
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
  transmittedBytes = 0;
  /** The offsets of the transmitted frames that this link has yet to carry, last first. */
  resend: number[] | undefined;
  readonly #sender: Sender;
  #queued: ProducerBuffer<OutFrame> | undefined;
  /**
   * The slabs of the broadcasts that were transmitted after `#last`, in the same run. They become
   * frames again only when one is looked for: a frame for each would be most of a broadcast's cost.
   */
  #shared: Slab[] = [];
  #sharedRun: number | undefined;
  #last: OutFrame | undefined;
  readonly #transmitted = new ProducerBuffer<OutFrame>(NO_EVICTION);
  #slab: Slab | undefined;
  #slabEnd = 0;
  /** The bytes of a split message that are still to come. */
  #missing = 0;

  constructor(sender: Sender) {
    this.#sender = sender;
  }

  /** By offset, like `transmitted`. */
  get queued(): ProducerBuffer<OutFrame> {
    return this.#queued ??= new ProducerBuffer(NO_EVICTION);
  }

  /** Reading this turns `#shared` into frames. */
  get transmitted(): ProducerBuffer<OutFrame> {
    if (this.#shared.length === 0) return this.#transmitted;
    for (const slab of this.#shared.splice(0)) {
      const last = this.#last!, { bytes } = slab;
      const offset = last.offset + costOf(last);
      this.#last = { ...last, offset, first: last.first + 1, slab, bytes, end: bytes.length };
      this.#transmitted.push(offset, this.#last);
    }
    return this.#transmitted;
  }

  /** The oldest frame that has never been transmitted. */
  get next(): OutFrame | undefined {
    return this.#queued?.oldest ?? this.open;
  }

  /** Starts a message, and returns its first frame. Messages share a frame up to `batchBytes`. */
  begin(size: number, batchBytes: number, run: number): OutFrame {
    let frame = this.open;
    if (frame && frame.end + size <= this.frameLimit) {
      const lastRun = frame.laterRuns ? frame.laterRuns.at(-1) : frame.run;
      if (run !== lastRun) (frame.laterRuns ??= []).push(frame.count, run);
      frame.count++;
    } else if (size > MAX_PAYLOAD_BYTES) {
      frame = this.#open(FrameType.HEAD, this.#missing = size, run, MAX_PAYLOAD_BYTES);
    } else frame = this.#open(FrameType.MESSAGES, 1, run, size, batchBytes);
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
    this.#open(FrameType.END, Number(broken), 0, 0);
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
    this.#sender.offset += costOf(frame);
    // Its header is written each time that it is sent.
    if (frame.slab.isShared) return;
    writeDataHeader(frame, frame);
    this.#slabEnd = frame.end;
  }

  /** Makes a frame a transmitted one. It is the oldest queued, or one that was never queued. */
  transmit(frame: OutFrame): void {
    if (this.#queued?.size) this.#queued.evict();
    this.transmittedBytes += costOf(frame);
    // A lossy lane has gaps between its frames.
    const run = frame.slab.isShared && !(frame.type & LOSSY) ? frame.run : undefined;
    if (run !== undefined && run === this.#sharedRun) return void this.#shared.push(frame.slab);
    this.transmitted.push(frame.offset, frame);
    this.#last = frame;
    this.#sharedRun = run;
  }

  /** Every transmitted frame is acknowledged, so `#shared` need not become frames. Returns their cost. */
  forgetShared(): number {
    let cost = 0;
    for (const { bytes } of this.#shared) cost += FRAME_COST + bytes.length - DATA_HEADER_BYTES;
    this.transmittedBytes -= cost;
    this.#shared = [];
    this.#sharedRun = undefined;
    return cost;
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
      if (this.#missing === 0) return this.seal();
      const nextPart = Math.min(this.#missing, MAX_PAYLOAD_BYTES);
      this.#open(FrameType.MORE, this.#missing, frame.run, nextPart);
    }
  }

  #open(type: number, count: number, run: number, size: number, batchBytes = 0): OutFrame {
    this.seal();
    const slab = this.#slabFor(DATA_HEADER_BYTES + size);
    const limit = this.#slabEnd + DATA_HEADER_BYTES + Math.max(size, batchBytes);
    this.frameLimit = Math.min(slab.bytes.length, MAX_FRAMES_BYTES, limit);
    return this.openAt(slab, this.#slabEnd, type, count, run);
  }

  /** Opens a frame with nothing in it yet. None may be open. */
  openAt(slab: Slab, start: number, type: number, count: number, run: number): OutFrame {
    const { lossy, lane, offset, position } = this.#sender;
    return this.open = {
      type: lossy ? type | LOSSY : type,
      lane,
      offset,
      first: type === FrameType.MORE ? position - 1 : position,
      count,
      bytes: slab.bytes,
      start,
      end: start + DATA_HEADER_BYTES,
      slab: slab.retain(),
      run,
      laterRuns: undefined,
    };
  }

  #slabFor(size: number): Slab {
    const old = this.#slab;
    if (old && this.#slabEnd + size <= Math.min(old.bytes.length, MAX_FRAMES_BYTES)) return old;
    const hint = old ? 4 * old.bytes.length : this.#sender.slabHint;
    this.rest();
    this.#slabEnd = 0;
    this.#slab = Slab.take(Math.max(size, Math.min(hint, MAX_SLAB_BYTES)));
    this.#sender.budget.addSpare(this.#slab.bytes.length);
    return this.#slab;
  }
}
