/** Values to CBOR. */
import { count, EncodeError, messageOf, MessageTooLargeError } from "../errors.ts";
import { type Arena, encodeToArena, valueIn } from "./cbor_x.ts";
import { inspect, inspectedBytes, inspectedItems } from "./inspect.ts";
import { review } from "./review.ts";
import { Scratch } from "./scratch.ts";
import { hasToJSON } from "./to_json.ts";

/** The caller's scratch space. */
export interface Destination {
  /** Comes before any bytes, with their total. It may throw to refuse them. */
  reserve(size: number): void;
  /** Copies the next part. `source` is good only during the call. */
  put(source: Uint8Array, start: number, end: number): void;
}

/** A value that has been encoded already, so that it can wait or go to many sessions. */
export class Encoded {
  readonly bytes: Uint8Array;

  constructor(bytes: Uint8Array) {
    this.bytes = bytes;
  }
}

const byteStringHead = new Uint8Array(5);
let encoding = false;

/** Encodes a value into a buffer of its own, of exactly the right size. */
export function encode(
  value: unknown,
  maxBytes: number = Infinity,
  useToJSON?: boolean,
): Uint8Array {
  const scratch = new Scratch();
  encodeInto(value, scratch, maxBytes, useToJSON);
  return scratch.finish();
}

/**
 * If this throws `EncodeError` or `MessageTooLargeError`, `destination` has not been touched.
 * An object that has a `toJSON` is sent as what that returns, unless `useToJSON` is false.
 */
export function encodeInto(
  value: unknown,
  destination: Destination,
  maxBytes: number,
  useToJSON?: boolean,
): void {
  if (isBytePayload(value)) {
    // cbor-x would copy the payload through its arena, and takes ten times as long over 64 bytes.
    const headLength = writeByteStringHead(value.length, byteStringHead, 0);
    destination.reserve(checkSize(headLength + value.length, maxBytes));
    destination.put(byteStringHead, 0, headLength);
    destination.put(value, 0, value.length);
  } else if (value instanceof Encoded) {
    destination.reserve(checkSize(value.bytes.length, maxBytes));
    destination.put(value.bytes, 0, value.bytes.length);
  } else {
    const bytes = valueIn(encodeStructure(value, maxBytes, useToJSON));
    destination.reserve(checkSize(bytes.length, maxBytes));
    destination.put(bytes, 0, bytes.length);
  }
}

/** Whether a value is sent as its own bytes, whatever the options. */
export function isBytePayload(value: unknown): value is Uint8Array {
  // The first test of `toJSON` sees only byte arrays, which makes it far quicker than the second.
  return value instanceof Uint8Array &&
    ((value as { toJSON?: unknown }).toJSON === undefined || !hasToJSON(value));
}

function encodeStructure(value: unknown, maxBytes: number, useToJSON?: boolean): Arena {
  // cbor-x is not re-entrant: the inner value would silently corrupt the outer one.
  if (encoding) {
    throw new EncodeError("cannot send from a getter or toJSON of a value that is being sent");
  }
  encoding = true;
  try {
    const sent = inspect(value, useToJSON);
    checkSize(inspectedBytes(), maxBytes, "at least ");
    const arena = encodeToArena(sent);
    review(arena, inspectedItems());
    return arena;
  } catch (cause) {
    if (cause instanceof EncodeError || cause instanceof MessageTooLargeError) throw cause;
    throw new EncodeError(`cannot send value: ${messageOf(cause)}`, { cause });
  } finally {
    encoding = false;
  }
}

function checkSize(size: number, maxBytes: number, qualifier = ""): number {
  if (size <= maxBytes) return size;
  throw tooLarge(size, maxBytes, qualifier);
}

/** Apart from `checkSize`, which is then small enough to be inlined. */
function tooLarge(size: number, maxBytes: number, qualifier: string): MessageTooLargeError {
  return new MessageTooLargeError(
    `message is ${qualifier}${count(size)} bytes; the limit is ${count(maxBytes)} ` +
      "(raise maxMessageBytes on both sides)",
  );
}

/** The most that CBOR adds to a byte payload. */
export const BYTE_STRING_HEAD_BYTES = 5;

/** Encodes a byte payload where the caller knows that it fits, and returns its encoded size. */
export function encodeBytesAt(payload: Uint8Array, target: Uint8Array, at: number): number {
  const headLength = writeByteStringHead(payload.length, target, at);
  target.set(payload, at + headLength);
  return headLength + payload.length;
}

function writeByteStringHead(length: number, target: Uint8Array, at: number): number {
  if (length < 24) {
    target[at] = 0x40 | length;
    return 1;
  }
  const width = length < 0x100 ? 1 : length < 0x10000 ? 2 : 4;
  target[at] = 0x58 + (width >> 1);
  for (let index = width; index > 0; index--, length >>>= 8) target[at + index] = length;
  return 1 + width;
}
