/** Places to encode a message into. Production uses the scratch space; the rest are its rivals. */
import { Buffer } from "node:buffer";
// Another copy of the package than production's, since `useBuffer` redirects all of a copy's encoders.
import { Encoder } from "npm:cbor-x@^1.6.9/encode";
import { type Arena, PLAIN_CBOR } from "../../codec/cbor_x.ts";
import { type Destination, encodeInto } from "../../codec/encode.ts";
import { inspect } from "../../codec/inspect.ts";
import { Scratch } from "../../codec/scratch.ts";
import { copyBytes } from "../../codec/slab.ts";

export interface Strategy {
  append(value: unknown): void;
  /** All that was appended, in one piece for the socket. It is good until `clear`. */
  gather(): Uint8Array;
  clear(): void;
}

/** A buffer for each message: of the exact size, or with `hint`, made before the size is known. */
class OwnBuffers implements Strategy, Destination {
  readonly #hint: number | undefined;
  readonly #write = new Scratch();
  #buffers: Uint8Array[] = [];
  #lengths: number[] = [];
  #buffer = new Uint8Array(0);
  #length = 0;

  constructor(hint?: number) {
    this.#hint = hint;
  }

  append(value: unknown): void {
    if (this.#hint) this.#buffer = new Uint8Array(this.#hint);
    this.#length = 0;
    encodeInto(value, this, this.#hint ?? Infinity);
    this.#buffers.push(this.#buffer);
    this.#lengths.push(this.#length);
  }

  reserve(size: number): void {
    if (!this.#hint) this.#buffer = new Uint8Array(size);
  }

  put(source: Uint8Array, start: number, end: number): void {
    copyBytes(source, start, end, this.#buffer, this.#length);
    this.#length += end - start;
  }

  gather(): Uint8Array {
    this.#buffers.forEach((buffer, i) => this.#write.put(buffer, 0, this.#lengths[i]));
    return this.#write.view();
  }

  clear(): void {
    this.#buffers = [];
    this.#lengths = [];
    this.#write.clear();
  }
}

/** cbor-x writes into its arena, and one copy moves the result to a pooled slab. */
class ReusedScratch implements Strategy {
  readonly #scratch = new Scratch();
  readonly #capacity: number;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  append(value: unknown): void {
    // A busy connection takes a large slab at once, and so never copies to grow.
    if (this.#scratch.length === 0) this.#scratch.reserve(this.#capacity);
    encodeInto(value, this.#scratch, Infinity);
  }

  gather(): Uint8Array {
    return this.#scratch.view();
  }

  clear(): void {
    this.#scratch.clear();
  }
}

const encoder = new Encoder({ ...PLAIN_CBOR }) as unknown as {
  encode(value: unknown, mode: number): Arena;
  useBuffer(buffer: Uint8Array): void;
};

/** Return the slab itself (512). cbor-x pads to 8 bytes if that is the only bit, so add a spare one. */
const NO_VIEW = 512 | 4096;
/** cbor-x leaves a buffer that has less than about 2 KiB to spare. */
const HEADROOM_BYTES = 4096;

/**
 * cbor-x writes straight into the slab. It has one write position for the whole process, so sessions
 * that send by turns must aim it for every message, and a lone session only for every batch.
 */
class StraightIntoSlab implements Strategy {
  readonly #slab: ArrayBuffer;
  readonly #aimEach: boolean;
  #length = 0;

  constructor(capacity: number, aimEach: boolean) {
    this.#slab = new ArrayBuffer(capacity + HEADROOM_BYTES);
    this.#aimEach = aimEach;
  }

  append(value: unknown): void {
    inspect(value);
    if (this.#aimEach || this.#length === 0) {
      encoder.useBuffer(Buffer.from(this.#slab, this.#length));
    }
    const { start, end } = encoder.encode(value, NO_VIEW);
    this.#length += end - start;
  }

  gather(): Uint8Array {
    return new Uint8Array(this.#slab, 0, this.#length);
  }

  clear(): void {
    this.#length = 0;
  }
}

/** Each is for up to `batch` messages of at most `messageBytes`. Production's is first. */
export const STRATEGIES: Record<string, (messageBytes: number, batch: number) => Strategy> = {
  "Reused scratch": (bytes, batch) => new ReusedScratch(bytes * batch),
  "Fresh buffer": () => new OwnBuffers(),
  "Pre-sized buffer": (bytes) => new OwnBuffers(bytes),
  "useBuffer per message": (bytes, batch) => new StraightIntoSlab(bytes * batch, true),
  "useBuffer per batch": (bytes, batch) => new StraightIntoSlab(bytes * batch, false),
};
