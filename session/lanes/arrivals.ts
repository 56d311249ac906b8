import { type DataHeader, FrameType, LOSSY, messagesIn, type RawFrame } from "../../codec/frame.ts";
import { count } from "../../errors.ts";
import { MIN_PART_BYTES } from "../../limits.ts";
import { costOf, dataTypeOf, payloadBytes } from "./lane.ts";

/** How far a lane's frames have come, and so which frame may come next. */
export class Arrivals {
  /** The offset after the frames that have arrived, and the whole messages in them. */
  received = 0;
  arrived = 0;
  /** The `first` that the next frame has, unless messages were dropped. */
  nextFirst = 0;
  /** The bytes that a split message still lacks. */
  missing = 0;
  /** The size of the largest split message so far. */
  largest = 0;
  endArrived = false;
  /** Whether the sender said that its stream stopped short. */
  broken = false;

  /** Why this frame cannot be the next, if it cannot. */
  faultOf(header: DataHeader, frame: RawFrame): string | undefined {
    const { offset, first } = header;
    const type = dataTypeOf(header);
    if (this.endArrived) return "comes after the end";
    const skips = header.type & LOSSY && first > this.nextFirst && this.missing === 0 &&
      type !== FrameType.END;
    if (offset !== this.received && !(skips && offset > this.received)) {
      return `starts at offset ${count(offset)}, not ${count(this.received)}`;
    }
    if (first !== this.nextFirst && !skips) {
      return `has ${count(first)} as its "first", not ${count(this.nextFirst)}`;
    }
    if (type === FrameType.END && header.count > 1) return `ends it with a "count" over 1`;
    if (offset + costOf(frame) + header.count > Number.MAX_SAFE_INTEGER || first > offset) {
      return "has an impossible position";
    }
    if (!this.#hasLength(type, header.count, payloadBytes(frame))) return "has the wrong length";
  }

  add(header: DataHeader, frame: RawFrame): void {
    const type = dataTypeOf(header);
    const length = payloadBytes(frame);
    this.received = header.offset + costOf(frame);
    this.nextFirst = header.first + messagesIn(header, length);
    if (this.nextFirst > header.first) this.arrived = this.nextFirst;
    this.missing = type === FrameType.HEAD || type === FrameType.MORE ? header.count - length : 0;
    if (type === FrameType.HEAD) this.largest = Math.max(this.largest, header.count);
    this.endArrived = type === FrameType.END;
    this.broken = this.endArrived && header.count === 1;
  }

  #hasLength(type: number, declared: number, length: number): boolean {
    const { missing } = this;
    if (type === FrameType.MORE) {
      return missing > 0 && declared === missing && length <= missing &&
        length >= Math.min(missing, MIN_PART_BYTES);
    }
    if (missing > 0) return false;
    if (type === FrameType.HEAD) return length >= MIN_PART_BYTES && length < declared;
    return type === FrameType.END ? length === 0 : declared >= 1 && declared <= length;
  }
}
