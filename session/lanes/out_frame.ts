import { checkValue } from "../../codec/check.ts";
import {
  DATA_HEADER_BYTES,
  type DataHeader,
  FrameType,
  LOSSY,
  type RawFrame,
  writeDataHeader,
} from "../../codec/frame.ts";
import type { Slab } from "../../codec/slab.ts";
import { dataTypeOf } from "./lane.ts";

/** A data frame on the sending side, where it lies ready for the wire. */
export interface OutFrame extends DataHeader, RawFrame {
  slab: Slab;
  /** The session's `run` at the first message, and pairs of message index and `run` after that. */
  run: number;
  laterRuns: number[] | undefined;
}

/** The position after the last message that a frame has any part of. */
export function lastOf(header: DataHeader): number {
  const type = dataTypeOf(header);
  if (type === FrameType.MESSAGES) return header.first + header.count;
  return type === FrameType.END ? header.first : header.first + 1;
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
