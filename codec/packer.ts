import { PACKER_BYTES } from "../server_limits.ts";
import { type Destination, encodeInto } from "./encode.ts";
import { copyBytes } from "./slab.ts";

const NO_BYTES = new Uint8Array();

/**
 * Encodes values that are kept only for a moment. Small ones share a buffer, because making one for
 * each takes about as long as encoding it.
 */
export class Packer implements Destination {
  #buffer = new ArrayBuffer(0);
  #used = 0;
  #bytes = NO_BYTES;
  #filled = 0;

  /** Throws as `encodeInto` does. */
  encode(value: unknown, maxBytes: number, useToJSON?: boolean): Uint8Array {
    encodeInto(value, this, maxBytes, useToJSON);
    const bytes = this.#bytes;
    this.#bytes = NO_BYTES;
    return bytes;
  }

  reserve(size: number): void {
    this.#filled = 0;
    if (size > PACKER_BYTES / 8) return void (this.#bytes = new Uint8Array(size));
    if (this.#used + size > this.#buffer.byteLength) {
      this.#buffer = new ArrayBuffer(PACKER_BYTES);
      this.#used = 0;
    }
    this.#bytes = new Uint8Array(this.#buffer, this.#used, size);
    this.#used += size;
  }

  put(source: Uint8Array, start: number, end: number): void {
    copyBytes(source, start, end, this.#bytes, this.#filled);
    this.#filled += end - start;
  }
}
