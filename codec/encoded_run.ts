import { BYTE_STRING_HEAD_BYTES, encodeBytesAt, encodeInto, isBytePayload } from "./encode.ts";
import { Scratch } from "./scratch.ts";

/** Values that are encoded end to end. */
export interface Run {
  /** Where each value ends. */
  readonly ends: readonly number[];
  readonly length: number;
  readonly largest: number;
  view(): Uint8Array;
}

/** A run in borrowed space. */
export class EncodedRun extends Scratch implements Run {
  readonly ends: number[] = [];
  largest = 0;

  /** Throws as `encodeInto` does. */
  add(value: unknown, maxBytes: number, useToJSON?: boolean): void {
    const start = this.length;
    if (isBytePayload(value) && value.length + BYTE_STRING_HEAD_BYTES <= maxBytes) {
      const bytes = this.reserve(value.length + BYTE_STRING_HEAD_BYTES);
      this.length += encodeBytesAt(value, bytes, start);
    } else encodeInto(value, this, maxBytes, useToJSON);
    this.ends.push(this.length);
    if (this.length - start > this.largest) this.largest = this.length - start;
  }
}
