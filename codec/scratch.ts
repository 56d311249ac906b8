import { type Chunk, copyBytes, Slab } from "./slab.ts";

/** Bytes that are being put together. It borrows its space, and holds none while it is empty. */
export class Scratch {
  length = 0;
  #slab: Slab | undefined;

  /** Makes room for `size` more bytes, and returns the space that they go into at `length`. */
  reserve(size: number): Uint8Array {
    const old = this.#slab;
    if (old && this.length + size <= old.bytes.length) return old.bytes;
    this.#slab = Slab.take(Math.max(this.length + size, this.length * 2));
    if (old) {
      copyBytes(old.bytes, 0, this.length, this.#slab.bytes, 0);
      old.release();
    }
    return this.#slab.bytes;
  }

  put(source: Uint8Array, start: number = 0, end: number = source.length): void {
    copyBytes(source, start, end, this.reserve(end - start), this.length);
    this.length += end - start;
  }

  /** The contents, good until the next change. */
  view(): Uint8Array {
    return this.#slab ? this.#slab.view(0, this.length) : new Uint8Array(0);
  }

  /** The contents in a buffer of their own. */
  finish(): Uint8Array {
    const bytes = new Uint8Array(this.view());
    this.clear();
    return bytes;
  }

  /** Hands over the contents where they lie. There must be some. */
  toChunk(): Chunk {
    const chunk = { slab: this.#slab!, start: 0, end: this.length };
    this.#slab = undefined;
    this.length = 0;
    return chunk;
  }

  clear(): void {
    this.#slab?.release();
    this.#slab = undefined;
    this.length = 0;
  }
}

/** A copy of the bytes, for a link to write. */
export function chunkOf(bytes: Uint8Array): Chunk {
  const scratch = new Scratch();
  scratch.put(bytes);
  return scratch.toChunk();
}
