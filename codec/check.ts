/**
 * Walks a peer's CBOR before cbor-x sees it. Left alone, cbor-x obeys every tag it knows, and some
 * of those exhaust the heap or take quadratic time.
 */
import { count, ProtocolError } from "../errors.ts";
import { MAX_BIGINT_BYTES, MAX_DEPTH, MAX_ITEMS } from "../limits.ts";
import { losesMark, startsWithProto } from "./misread.ts";

const UNSIGNED = 0, NEGATIVE = 1, BYTES = 2, TEXT = 3, ARRAY = 4, MAP = 5, TAG = 6, SIMPLE = 7;
const INDEFINITE = 31;
const BREAK = 0xff;
const MAP_TAG = 259;
/** In the place of a tag: there is none, or the item is the key of an object. */
const NO_TAG = -1, KEY = -2;
const LONG_INTEGER_HEADS = [0x1b, 0x3b];
const TYPED_ARRAY_TAGS = [64, 68, 69, 70, 71, 72, 77, 78, 79, 85, 86];

/** The tags that are allowed, and the major types that each may stand before. */
const TAGS = new Map<number, number[]>([
  [0, [TEXT]],
  [1, [UNSIGNED, NEGATIVE, SIMPLE]],
  [2, [BYTES]],
  [3, [BYTES]],
  [258, [ARRAY]],
  [MAP_TAG, [MAP]],
  ...TYPED_ARRAY_TAGS.map((tag): [number, number[]] => [tag, [BYTES]]),
]);

let items = 0;
let hasBytes = false;
let misread: number[] | undefined;

/**
 * Returns where the value at `start` ends, or throws `ProtocolError`. It adds to `misreadAt` where
 * each item starts that cbor-x would get wrong.
 */
export function checkValue(bytes: Uint8Array, start: number, misreadAt?: number[]): number {
  items = 0;
  hasBytes = false;
  misread = misreadAt;
  const end = skip(bytes, start, 0, NO_TAG);
  if (end > bytes.length) throw truncated();
  return end;
}

/** How many items the value that was last checked has. */
export function checkedItems(): number {
  return items;
}

/** Whether the value that was last checked has a byte string. */
export function checkedHasBytes(): boolean {
  return hasBytes;
}

function truncated(): ProtocolError {
  return new ProtocolError("a CBOR value is cut short");
}

function tooManyItems(): ProtocolError {
  return new ProtocolError(`a message has over ${count(MAX_ITEMS)} items`);
}

function skip(bytes: Uint8Array, at: number, depth: number, tag: number): number {
  if (at >= bytes.length) throw truncated();
  const start = at++;
  const head = bytes[start];
  const major = head >> 5;
  const info = head & 31;
  let argument = info;
  if (info >= 24 && info < 28) {
    const end = at + (1 << (info - 24));
    if (end > bytes.length) throw truncated();
    if (major === SIMPLE) at = end;
    else for (argument = 0; at < end; at++) argument = argument * 256 + bytes[at];
  } else if (info >= 28 && (info !== INDEFINITE || (major !== ARRAY && major !== MAP))) {
    throw unsupportedHead(head);
  }
  if (major === TAG) return skipTagged(bytes, at, depth, argument);
  if (++items > MAX_ITEMS) throw tooManyItems();
  switch (major) {
    case TEXT:
      if (losesMark(bytes, at, argument) || (tag === KEY && startsWithProto(bytes, at, argument))) {
        misread?.push(start);
      }
      return at + argument;
    case BYTES:
      hasBytes = true;
      if (tag === 2 || tag === 3) countBignum(argument);
      return at + argument;
    case ARRAY:
    case MAP: {
      if (++depth > MAX_DEPTH) {
        throw new ProtocolError(`a message is nested over ${MAX_DEPTH} levels deep`);
      }
      const keyTag = tag === MAP_TAG ? NO_TAG : KEY;
      const isIndefinite = info === INDEFINITE;
      for (let left = argument; isIndefinite ? bytes[at] !== BREAK : left > 0; left--) {
        if (major === MAP) at = skip(bytes, at, depth, keyTag);
        at = skip(bytes, at, depth, NO_TAG);
      }
      return isIndefinite ? at + 1 : at;
    }
    case SIMPLE:
      if (info < 20 || info === 24) throw unsupportedHead(head);
      return at;
    default:
      return at;
  }
}

function unsupportedHead(head: number): ProtocolError {
  return new ProtocolError(`a CBOR item starts with the unsupported byte 0x${head.toString(16)}`);
}

function skipTagged(bytes: Uint8Array, at: number, depth: number, tag: number): number {
  const majors = TAGS.get(tag);
  if (!majors) throw new ProtocolError(`CBOR tag ${tag} is not allowed`);
  if (!majors.includes(bytes[at] >> 5)) {
    throw new ProtocolError(`CBOR tag ${tag} stands before the wrong type of item`);
  }
  if (tag === 1 && LONG_INTEGER_HEADS.includes(bytes[at])) misread?.push(at);
  return skip(bytes, at, depth, tag);
}

/** Each byte counts as an item, or one message could hold seconds' worth of bignums. */
function countBignum(length: number): void {
  if (length > MAX_BIGINT_BYTES) {
    const limit = count(MAX_BIGINT_BYTES);
    throw new ProtocolError(`a bignum is ${count(length)} bytes; the limit is ${limit}`);
  }
  items += length;
  if (items > MAX_ITEMS) throw tooManyItems();
}
