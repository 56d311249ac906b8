import { checkValue } from "../../codec/check.ts";
import {
  DATA_HEADER_BYTES,
  type DataHeader,
  FrameType,
  LOSSY,
  type RawFrame,
  writeDataHeader,
} from "../../codec/frame.ts";
import { copyBytes, Slab } from "../../codec/slab.ts";
import { MAX_PAYLOAD_BYTES, MAX_SLAB_BYTES } from "../../limits.ts";
import type { Usage } from "./budget.ts";
import { costOf, dataTypeOf } from "./lane.ts";

/** A data frame on the sending side, where it lies ready for the wire. */
export interface OutFrame extends DataHeader, RawFrame {
  slab: Slab;
  /** The session's `run` at the first message, and pairs of message index and `run` after that. */
  run: number;
  laterRuns: number[] | undefined;
}

/** The position after the last message that a frame has any part of. */
export function lastOf(frame: OutFrame): number {
  return frame.first +
    (dataTypeOf(frame) === FrameType.MESSAGES
      ? frame.count
      : Number(dataTypeOf(frame) !== FrameType.END));
}

/** The messages that start in a frame: where each does, and the size of the whole of it. */
export function* messagesOf(frame: OutFrame): Generator<{ start: number; size: number }> {
  let start = frame.start + DATA_HEADER_BYTES;
  if (dataTypeOf(frame) === FrameType.HEAD) yield { start, size: frame.count };
  while (dataTypeOf(frame) === FrameType.MESSAGES && start < frame.end) {
    const size = checkValue(frame.bytes, start) - start;
    yield { start, size };
    start += size;
  }
}

/** Lets a sealed frame follow a gap. */
export function markLossy(frame: OutFrame): void {
  frame.type |= LOSSY;
  writeDataHeader(frame, frame);
}

/**
 * Packs one lane's messages into frames, and splits those that are too large for one. Frames lie end
 * to end in pooled slabs, so that several can go to the socket in one write with no further copy.
 */
export class FrameWriter {
  /** Messages so far. */
  position = 0;
  /** Where the open frame starts in the lane, or else where the next one will. */
  offset = 0;
  open: OutFrame | undefined;
  /** The open frame does not grow past this point of its slab. */
  frameLimit = 0;
  lossy = false;
  readonly #lane: number;
  readonly #spare: Usage;
  readonly #onSeal: (frame: OutFrame) => void;
  #slab: Slab | undefined;
  #slabEnd = 0;
  /** The bytes of a split message that are still to come. */
  #missing = 0;
  /** A lane that sends a lot gets large slabs, and a quiet one small ones. */
  #slabHint = 0;

  constructor(lane: number, spare: Usage, onSeal: (frame: OutFrame) => void) {
    this.#lane = lane;
    this.#spare = spare;
    this.#onSeal = onSeal;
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
        frame = this.#open(FrameType.HEAD, size, this.position, run, MAX_PAYLOAD_BYTES, 0);
      } else frame = this.#open(FrameType.MESSAGES, 1, this.position, run, size, batchBytes);
    }
    this.position++;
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
    this.#open(FrameType.END, Number(broken), this.position, 0, 0, 0);
    this.seal();
  }

  seal(): void {
    const frame = this.open;
    if (!frame) return;
    this.sealToSend(frame);
    this.#onSeal(frame);
  }

  /** Seals the open frame for a caller that takes it at once, so it need not be queued. */
  sealToSend(frame: OutFrame): void {
    this.open = undefined;
    writeDataHeader(frame, frame);
    this.offset += costOf(frame);
    this.#slabEnd = frame.end;
  }

  /** Gives the current slab back. No frame may be open. */
  rest(): void {
    if (!this.#slab) return;
    this.#slabHint = this.#slabEnd;
    this.#spare.add(-this.#slab.bytes.length);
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
    this.frameLimit = Math.min(slab.bytes.length, end + Math.max(size, batchBytes));
    return this.open = {
      type: this.lossy ? type | LOSSY : type,
      lane: this.#lane,
      offset: this.offset,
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
    if (old && this.#slabEnd + size <= old.bytes.length) return old;
    const hint = old ? old.bytes.length + 1 : this.#slabHint;
    this.rest();
    this.#slabEnd = 0;
    this.#slab = Slab.take(Math.max(size, Math.min(hint, MAX_SLAB_BYTES)));
    this.#spare.add(this.#slab.bytes.length);
    return this.#slab;
  }
}
