/** The process's pool of scratch space. A slab's bytes must never reach the application. */
import { POOL_BYTES, SLAB_BYTES } from "../limits.ts";

const SHARED = SLAB_BYTES.length + 1;
const pools: Slab[][] = SLAB_BYTES.map(() => []);

/** A buffer that goes back to the pool when its last user lets go. It arrives dirty. */
export class Slab {
  readonly bytes: Uint8Array;
  readonly #buffer: ArrayBuffer;
  readonly #sizeClass: number;
  #users = 0;

  private constructor(size: number, sizeClass: number) {
    this.#buffer = new ArrayBuffer(size);
    this.bytes = new Uint8Array(this.#buffer);
    this.#sizeClass = sizeClass;
  }

  /** A slab of at least `size` bytes, with the caller as its one user. */
  static take(size: number): Slab {
    let sizeClass = 0;
    while (sizeClass < SLAB_BYTES.length && SLAB_BYTES[sizeClass] < size) sizeClass++;
    const slab = pools[sizeClass]?.pop() ?? new Slab(SLAB_BYTES[sizeClass] ?? size, sizeClass);
    return slab.retain();
  }

  /** A slab of just this size, for the frames of many sessions. It never joins the pool. */
  static shared(size: number): Slab {
    return new Slab(size, SHARED);
  }

  get isShared(): boolean {
    return this.#sizeClass === SHARED;
  }

  view(start: number, end: number): Uint8Array {
    return new Uint8Array(this.#buffer, start, end - start);
  }

  retain(): this {
    this.#users++;
    return this;
  }

  release(): void {
    if (--this.#users > 0) return;
    const pool = pools[this.#sizeClass];
    if (pool && pool.length * this.bytes.length < POOL_BYTES[this.#sizeClass]) pool.push(this);
  }
}

/** Bytes on their way to a socket. Whoever has the chunk is a user of its slab, and releases it. */
export interface Chunk {
  slab: Slab;
  start: number;
  end: number;
}

/** What a call of `set` costs, and what it costs with a view made for it, in bytes moved by a loop. */
const SET_COST = 22;
const VIEW_COST = 80;

export function copyBytes(
  source: Uint8Array,
  start: number,
  end: number,
  target: Uint8Array,
  at: number,
): void {
  const length = end - start;
  if (length >= SET_COST && length === source.length) target.set(source, at);
  else if (length < VIEW_COST) {
    while (start < end) target[at++] = source[start++];
  } else target.set(new Uint8Array(source.buffer, source.byteOffset + start, length), at);
}
