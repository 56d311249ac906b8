/** CBOR to values. Byte strings come back as views of the input, so they change if it does. */
import { messageOf, ProtocolError } from "../errors.ts";
import { DECODE_AHEAD_BYTES, MAX_COPIED_BYTES } from "../limits.ts";
import { decodeChecked, decodeCopy } from "./cbor_x.ts";
import { checkedHasBytes, checkedItems, checkValue } from "./check.ts";
import { decodeMisread } from "./misread.ts";

const NO_VALUES: unknown[] = [];

/** Decodes exactly one value, or throws `ProtocolError`. */
export function decode(bytes: Uint8Array): unknown {
  const reader = new ValueReader(bytes);
  const value = reader.next();
  if (!reader.done) throw new ProtocolError("there are bytes after the end of a CBOR value");
  return value;
}

/** Reads values that stand end to end, as the application asks for them. */
export class ValueReader {
  /** The encoded size of the value that `next` last returned. */
  lastSize = 0;
  readonly #bytes: Uint8Array;
  readonly #buffer: ArrayBufferLike;
  readonly #byteOffset: number;
  readonly #length: number;
  #at = 0;
  // cbor-x is much faster over a run of values, but decoded values are too large to keep many of.
  #ahead = NO_VALUES;
  /** For each value, where it ends and how many items it has. */
  #aheadSizes = NO_VALUES as number[];
  #aheadIndex = 0;

  constructor(bytes: Uint8Array) {
    this.#bytes = bytes;
    this.#buffer = bytes.buffer;
    this.#byteOffset = bytes.byteOffset;
    this.#length = bytes.length;
  }

  get done(): boolean {
    return this.#at === this.#length;
  }

  /** The encoded size of the values that it has returned. */
  get consumed(): number {
    return this.#at;
  }

  /** How many items the value that `next` last returned has, unless that was a byte string. */
  get lastItems(): number {
    return this.#aheadSizes[2 * this.#aheadIndex - 1];
  }

  /** Throws `ProtocolError` if the bytes are not an acceptable value. */
  next(): unknown {
    if (this.#aheadIndex === this.#ahead.length) {
      const head = this.#bytes[this.#at];
      if (head >= 0x40 && head <= 0x5a) return this.#nextByteString(head & 31);
      this.#decodeAhead();
    }
    this.#advance(this.#aheadSizes[2 * this.#aheadIndex]);
    return this.#ahead[this.#aheadIndex++];
  }

  /** Adds up to `count` more values to `values`, or throws as `next` does. */
  readInto(values: unknown[], count: number): void {
    while (count-- > 0 && !this.done) values.push(this.next());
  }

  #advance(end: number): void {
    this.lastSize = end - this.#at;
    this.#at = end;
  }

  #nextByteString(info: number): Uint8Array {
    let start = this.#at + 1;
    let length = info;
    if (info >= 24) {
      const headEnd = start + (1 << (info - 24));
      for (length = 0; start < headEnd; start++) length = length * 256 + this.#bytes[start];
    }
    // Negated, because a head that is cut short gives NaN.
    if (!(start + length <= this.#length)) throw new ProtocolError("a CBOR value is cut short");
    this.#advance(start + length);
    return new Uint8Array(this.#buffer, this.#byteOffset + start, length);
  }

  #decodeAhead(): void {
    if (this.#bytes.length < this.#length) {
      throw new ProtocolError("the application transferred a buffer that held unread messages");
    }
    const stop = Math.min(this.#length, this.#at + DECODE_AHEAD_BYTES);
    const misreadAt: number[] = [];
    let end = checkValue(this.#bytes, this.#at, misreadAt);
    // A frame often holds one value, and an array that has never grown is cheaper.
    const sizes = [end, checkedItems()];
    while (end < stop) sizes.push(end = checkValue(this.#bytes, end, misreadAt), checkedItems());
    try {
      const at = this.#at;
      if (misreadAt.length > 0) {
        this.#ahead = decodeMisread(this.#bytes, at, end, misreadAt);
      } else if (sizes.length === 2 && end - at <= MAX_COPIED_BYTES && !checkedHasBytes()) {
        this.#ahead = [decodeCopy(this.#bytes, at, end)];
      } else {
        this.#ahead = decodeChecked(new Uint8Array(this.#buffer, this.#byteOffset + at, end - at));
      }
    } catch (cause) {
      throw new ProtocolError(`a CBOR value is malformed: ${messageOf(cause)}`, { cause });
    }
    this.#aheadSizes = sizes;
    this.#aheadIndex = 0;
  }
}
