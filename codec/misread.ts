/**
 * cbor-x reads two valid things wrongly: it drops the U+FEFF that starts a long string, and it
 * throws on a date whose seconds are an 8-byte integer. Its hooks are shared with any other user of
 * the package, so it is given a copy of the bytes with those items spelt in a way that it gets right.
 */
import { decodeChecked } from "./cbor_x.ts";

const MARK = [0xef, 0xbb, 0xbf];
/** cbor-x gives longer strings to a `TextDecoder`, which takes U+FEFF for a byte order mark. */
const SHORT_TEXT_BYTES = 64;
const NEGATIVE_64 = 0x3b, TEXT_8 = 0x78, TEXT_32 = 0x7a, FLOAT_64 = 0xfb;
/** A second mark, and a length that goes from one byte to four. */
const MOST_GROWTH = MARK.length + 3;

// The package's version is a range, and one that kept the mark would be left with two.
const dropsMark = decodeChecked(
  Uint8Array.of(
    TEXT_8,
    SHORT_TEXT_BYTES + MARK.length,
    ...MARK,
    ...new Uint8Array(SHORT_TEXT_BYTES),
  ),
).join("").length === SHORT_TEXT_BYTES;

/** Whether cbor-x would drop the first character of the UTF-8 at `at`. */
export function losesMark(bytes: Uint8Array, at: number, length: number): boolean {
  return length > SHORT_TEXT_BYTES && bytes[at] === MARK[0] && bytes[at + 1] === MARK[1] &&
    bytes[at + 2] === MARK[2] && dropsMark;
}

/** A copy from `start` to `end`, with the items that `checkValue` listed in `misreadAt` rewritten. */
export function respell(
  bytes: Uint8Array,
  start: number,
  end: number,
  misreadAt: number[],
): Uint8Array {
  const source = new DataView(bytes.buffer, bytes.byteOffset);
  const copy = new Uint8Array(end - start + MOST_GROWTH * misreadAt.length);
  const target = new DataView(copy.buffer);
  let length = 0;
  for (const at of misreadAt) {
    copy.set(bytes.subarray(start, at), length);
    length += at - start;
    start = at + 1 + (1 << ((bytes[at] & 31) - 24));
    if (bytes[at] < TEXT_8) {
      const seconds = Number(source.getBigUint64(at + 1));
      copy[length] = FLOAT_64;
      target.setFloat64(length + 1, bytes[at] === NEGATIVE_64 ? -1 - seconds : seconds);
      length += 9;
    } else {
      const textBytes = bytes.subarray(at + 1, start).reduce((sum, byte) => sum * 256 + byte, 0);
      copy[length] = TEXT_32;
      target.setUint32(length + 1, MARK.length + textBytes);
      copy.set(MARK, length + 5);
      length += 5 + MARK.length;
    }
  }
  copy.set(bytes.subarray(start, end), length);
  return copy.subarray(0, length + end - start);
}
