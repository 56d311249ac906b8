/** cbor-x, set up to read and write plain RFC 8949. Nothing else imports the package. */
// The package's main entry reads the environment and loads native code. This one needs no permission.
import { Decoder, Encoder, Tag } from "npm:cbor-x@^1.6.9/index-no-eval";
import { MAX_ARENA_BYTES, MAX_COPIED_BYTES } from "../limits.ts";
import { copyBytes } from "./slab.ts";

/** cbor-x's working buffer, with the bounds of the value it last encoded. */
export type Arena = Uint8Array & { start: number; end: number };

/** The package's typings leave these out. */
interface ArenaEncoder {
  encode(value: unknown, mode: number): Arena;
  useBuffer(buffer: Uint8Array): void;
}

interface PrefixDecoder {
  decode(source: Uint8Array, end: number): unknown;
}

/** Return the arena itself (512), and write the next value over this one (1024). */
const REUSE_ARENA = 512 | 1024;
const FIRST_ARENA_BYTES = 8192;
const KEPT_VIEWS = 512;

export const PLAIN_CBOR = {
  useRecords: false,
  mapsAsObjects: true,
  tagUint8Array: false,
  variableMapSize: true,
} as const;

// The constructors write into their options. An Encoder would remember one peer's input for the next.
const encoder = new Encoder({ ...PLAIN_CBOR }) as unknown as ArenaEncoder;
const decoder: Decoder & PrefixDecoder = new Decoder({ ...PLAIN_CBOR });

/** The result is good until the next call. */
export function encodeToArena(value: unknown): Arena {
  const arena = encoder.encode(value, REUSE_ARENA);
  if (arena.length > MAX_ARENA_BYTES) {
    // cbor-x needs an arena of the class that it chose, which this form of `slice` keeps.
    encoder.useBuffer(Uint8Array.prototype.slice.call(arena, 0, FIRST_ARENA_BYTES));
  }
  return arena;
}

// cbor-x stores the end of a value on the arena. On Deno, the first string of 64 characters or more
// makes that a boxed number, which changes the arena's shape. If V8 has seen the old shape by then, it
// gives up on fast stores in `encode` for good, and every value takes seven times as long.
encodeToArena(" ".repeat(64));

let viewed: Arena | undefined;
let views: Uint8Array[] = [];

/** The value that the arena holds. Making a view takes longer than copying a small value. */
export function valueIn(arena: Arena): Uint8Array {
  const { start, end } = arena;
  if (start > 0 || end >= KEPT_VIEWS) {
    return new Uint8Array(arena.buffer, arena.byteOffset + start, end - start);
  }
  if (arena !== viewed) {
    viewed = arena;
    views = new Array(KEPT_VIEWS);
  }
  return views[end] ??= new Uint8Array(arena.buffer, arena.byteOffset, end);
}

/** Decodes values that stand end to end. Only for bytes that `checkValue` has passed. */
export function decodeChecked(bytes: Uint8Array): unknown[] {
  return decoder.decodeMultiple(bytes) as unknown[];
}

const copy = new Uint8Array(MAX_COPIED_BYTES);

/**
 * Decodes one checked value from a copy, so it must have no byte strings, which would be views of
 * that. cbor-x makes a `DataView` for each new array, which takes longer than the copying.
 */
export function decodeCopy(bytes: Uint8Array, start: number, end: number): unknown {
  copyBytes(bytes, start, end, copy, 0);
  return decoder.decode(copy, end - start);
}

export { Tag };
