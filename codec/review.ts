/**
 * A last look at what cbor-x wrote, for two things that are too slow to rule out beforehand.
 *
 * In a short string it writes a lone surrogate as three bytes that are not UTF-8, and these are
 * replaced in place. And it reads each field again after `inspect.ts`, so a getter can give it
 * something that was never inspected, and that the peer would end the session for.
 */
import { messageOf } from "../errors.ts";
import { MAX_ARENA_BYTES, MAX_ITEMS } from "../limits.ts";
import type { Arena } from "./cbor_x.ts";
import { checkValue } from "./check.ts";

const BYTES = 2, TEXT = 3, TAG = 6;
/** What cbor-x writes before an `Error` or a `RegExp`. */
const TAG_8 = 0xd8, OBJECT_TAG = 27;
const BIGNUM_HEADS = [0xc2, 0xc3];
const SURROGATE_LEAD = 0xed;
const REPLACEMENT = [0xef, 0xbf, 0xbd];
/** cbor-x leaves strings of 64 code units or more to the runtime, which gets them right. */
const SHORT_TEXT_BYTES = 3 * 63;
/** With larger items than this, stepping over them is quicker than searching every byte. */
const SEARCHED_BYTES_PER_ITEM = 8;

const LOW_BITS = 0x01010101, TOP_BITS = 0x80808080 | 0;
const SURROGATE_LEADS = SURROGATE_LEAD * LOW_BITS | 0, TAG_8S = TAG_8 * LOW_BITS | 0;
/** By an item's first byte, how long its head is. */
const HEAD_BYTES = Uint8Array.from({ length: 256 }, (_, head) => {
  const info = head & 31;
  return info >= 24 && info < 28 ? 1 + (1 << (info - 24)) : 1;
});

// A view of the arena is too slow to make for each message.
let searched: Arena | undefined;
let words: Int32Array;

/** `items` is how many were inspected. Throws if the peer would refuse the value in `arena`. */
export function review(arena: Arena, items: number): void {
  const { start, end } = arena;
  const searchable = end - start <= Math.min(SEARCHED_BYTES_PER_ITEM * items, MAX_ITEMS) &&
    arena.length <= MAX_ARENA_BYTES;
  if (searchable && !looksSuspect(arena, start, end)) return;
  if (mendAndCount(arena, start, end) !== items) checkChanged(arena);
}

function checkChanged(arena: Arena): void {
  try {
    checkValue(arena, arena.start);
  } catch (cause) {
    throw new Error(`it changed while it was being read (${messageOf(cause)})`, { cause });
  }
}

/** Returns how many items there are, or `NaN` if one has a tag that needs the full check. */
function mendAndCount(bytes: Uint8Array, at: number, end: number): number {
  let items = 0;
  while (at < end) {
    const head = bytes[at];
    const major = head >> 5;
    const headEnd = at + HEAD_BYTES[head];
    if (major !== TAG) items++;
    else if (startsObjectTag(bytes, at) || BIGNUM_HEADS.includes(head)) items = NaN;
    if (major !== BYTES && major !== TEXT) {
      at = headEnd;
      continue;
    }
    let length = head & 31;
    if (++at < headEnd) { for (length = 0; at < headEnd; at++) length = length * 256 + bytes[at]; }
    if (major === TEXT && length <= SHORT_TEXT_BYTES) {
      for (let index = at; index < at + length; index++) {
        if (startsSurrogate(bytes, index)) bytes.set(REPLACEMENT, index);
      }
    }
    at += length;
  }
  return items;
}

function startsSurrogate(bytes: Uint8Array, at: number): boolean {
  return bytes[at] === SURROGATE_LEAD && bytes[at + 1] >> 5 === 0b101;
}

function startsObjectTag(bytes: Uint8Array, at: number): boolean {
  return bytes[at] === TAG_8 && bytes[at + 1] === OBJECT_TAG;
}

/** Searches four bytes at a time for the first byte of either. Any other can give a false alarm. */
function looksSuspect(arena: Arena, start: number, end: number): boolean {
  if (arena !== searched) {
    searched = arena;
    words = new Int32Array(arena.buffer, 0, arena.byteOffset === 0 ? arena.length >> 2 : 0);
  }
  const view = words;
  const stop = (end + 3) >> 2;
  if (stop > view.length) return true;
  let found = 0;
  for (let at = start >> 2; at < stop; at++) {
    const leads = view[at] ^ SURROGATE_LEADS, tags = view[at] ^ TAG_8S;
    // Only a byte of 0 gains its top bit when 1 is taken from it.
    found |= (leads - LOW_BITS) & ~leads | (tags - LOW_BITS) & ~tags;
  }
  return (found & TOP_BITS) !== 0;
}
