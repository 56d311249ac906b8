/**
 * cbor-x reads three valid things wrongly: it drops the U+FEFF that starts a long string, it throws
 * on a date whose seconds are an 8-byte integer, and it renames the key `__proto__`. Its hooks are
 * shared with any other user of the package, so it is given a copy of the bytes with those items
 * spelt in a way that it gets right.
 */
import { decodeChecked } from "./cbor_x.ts";

const MARK = [0xef, 0xbb, 0xbf];
/** Every key that starts with this gets a second copy in front, so no two keys become the same. */
const PROTO = "__proto__";
const PROTO_BYTES = Array.from(PROTO, (letter) => letter.charCodeAt(0));
/** cbor-x gives longer strings to a `TextDecoder`, which takes U+FEFF for a byte order mark. */
const SHORT_TEXT_BYTES = 64;
const NEGATIVE_64 = 0x3b, TEXT_8 = 0x78, TEXT_32 = 0x7a, FLOAT_64 = 0xfb;
/** A second copy of a text's start, and a head that goes from one byte to five. */
const MOST_GROWTH = PROTO.length + 4;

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

export function startsWithProto(bytes: Uint8Array, at: number, length: number): boolean {
  if (length < PROTO.length) return false;
  for (let index = 0; index < PROTO.length; index++) {
    if (bytes[at + index] !== PROTO_BYTES[index]) return false;
  }
  return true;
}

/** Decodes the values from `start` to `end`, of which `checkValue` listed some items in `misreadAt`. */
export function decodeMisread(
  bytes: Uint8Array,
  start: number,
  end: number,
  misreadAt: number[],
): unknown[] {
  const source = new DataView(bytes.buffer, bytes.byteOffset);
  const copy = new Uint8Array(end - start + MOST_GROWTH * misreadAt.length);
  const target = new DataView(copy.buffer);
  let length = 0;
  let hasKeys = false;
  for (const at of misreadAt) {
    const info = bytes[at] & 31;
    copy.set(bytes.subarray(start, at), length);
    length += at - start;
    start = at + 1 + (info < 24 ? 0 : 1 << (info - 24));
    if (bytes[at] <= NEGATIVE_64) {
      const seconds = Number(source.getBigUint64(at + 1));
      copy[length] = FLOAT_64;
      target.setFloat64(length + 1, bytes[at] === NEGATIVE_64 ? -1 - seconds : seconds);
      length += 9;
    } else {
      const textBytes = info < 24
        ? info
        : bytes.subarray(at + 1, start).reduce((sum, byte) => sum * 256 + byte, 0);
      const repeated = bytes[start] === MARK[0] ? MARK : PROTO_BYTES;
      hasKeys ||= repeated === PROTO_BYTES;
      copy[length] = TEXT_32;
      target.setUint32(length + 1, repeated.length + textBytes);
      copy.set(repeated, length + 5);
      length += 5 + repeated.length;
    }
  }
  copy.set(bytes.subarray(start, end), length);
  const values = decodeChecked(copy.subarray(0, length + end - start));
  return hasKeys ? values.map(withKeysRestored) : values;
}

/** `Object.fromEntries` makes `__proto__` an own property, as `JSON.parse` does. */
function withKeysRestored(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withKeysRestored);
  if (value instanceof Set) return new Set([...value].map(withKeysRestored));
  if (value instanceof Map) return new Map(withKeysRestored([...value]) as [unknown, unknown][]);
  if (!value || Object.getPrototypeOf(value) !== Object.prototype) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, field]) => [
      key.startsWith(PROTO) ? key.slice(PROTO.length) : key,
      withKeysRestored(field),
    ]),
  );
}
