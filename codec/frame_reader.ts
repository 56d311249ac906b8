import { count, ProtocolError } from "../errors.ts";
import { MAX_HANDSHAKE_BYTES, MAX_PAYLOAD_BYTES, MAX_SLAB_BYTES, SLAB_BYTES } from "../limits.ts";
import { DATA_HEADER_BYTES, MAGIC, type RawFrame, readUint32 } from "./frame.ts";
import { copyBytes, Slab } from "./slab.ts";

const SHOWN_BYTES = 16;

/**
 * Splits one link's stream into frames, however the reads fall. Its scratch space grows while reads
 * fill it, and shrinks when they do not.
 */
export class FrameReader {
  #slab = Slab.take(0);
  /** The bytes that have been read and not yet returned. */
  #start = 0;
  #end = 0;
  /** The largest recent read. It fades, so that the short end of a burst does not shrink the space. */
  #recentRead = 0;
  /** The size of the frame at `#start`, once that is known. */
  #frameBytes = 0;
  #maxFrameBytes = MAX_HANDSHAKE_BYTES;
  #sawMagic = false;
  readonly #frame: RawFrame = { bytes: this.#slab.bytes, start: 0, end: 0 };

  /** Where the next read goes. This ends the life of the frames returned so far. */
  space(): Uint8Array {
    const old = this.#slab;
    const size = old.bytes.length;
    const needed = Math.max(this.#frameBytes, this.#end - this.#start + 1);
    let wanted = size;
    if (this.#end === size) wanted = Math.min(size + 1, MAX_SLAB_BYTES);
    else if (size > SLAB_BYTES[0] && Math.max(this.#recentRead, needed) * 32 < size) wanted /= 5;
    if (wanted !== size || needed > size) {
      this.#slab = Slab.take(Math.max(wanted, needed));
      copyBytes(old.bytes, this.#start, this.#end, this.#slab.bytes, 0);
      old.release();
    } else if (this.#start > 0 && this.#start < this.#end) {
      old.bytes.copyWithin(0, this.#start, this.#end);
    }
    this.#end -= this.#start;
    this.#start = 0;
    const { bytes } = this.#slab;
    return this.#end === 0 ? bytes : this.#slab.view(this.#end, bytes.length);
  }

  /** Says how much of `space` the read filled. */
  filled(length: number): void {
    this.#end += length;
    this.#recentRead = Math.max(length, this.#recentRead >> 2);
  }

  /** The next whole frame, good until the next call. Throws `ProtocolError` on a bad stream. */
  next(): RawFrame | undefined {
    if (!this.#sawMagic && !this.#readMagic()) return;
    const available = this.#end - this.#start;
    if (available < 4) return;
    const size = 4 + readUint32(this.#slab.bytes, this.#start);
    if (size === 4 || size > this.#maxFrameBytes) {
      const limit = count(this.#maxFrameBytes);
      throw new ProtocolError(`a frame declares ${count(size)} bytes; it must be 5 to ${limit}`);
    }
    this.#frameBytes = available < size ? size : 0;
    if (available < size) return;
    // Only the first frame is a handshake.
    this.#maxFrameBytes = DATA_HEADER_BYTES + MAX_PAYLOAD_BYTES;
    const frame = this.#frame;
    frame.bytes = this.#slab.bytes;
    frame.start = this.#start;
    frame.end = this.#start += size;
    return frame;
  }

  /** Gives the scratch space back. No read may be pending. */
  release(): void {
    this.#slab.release();
  }

  #readMagic(): boolean {
    const seen = this.#slab.view(0, Math.min(this.#end, SHOWN_BYTES));
    if (seen.some((byte, index) => index < MAGIC.length && byte !== MAGIC[index])) {
      // What follows the ? of an HTTP request may be a secret.
      const text = String.fromCharCode(...seen).replace(/[^ -~]/g, ".").replace(/\?.*/, "?…");
      throw new ProtocolError(`the peer does not speak Holdfast: it sent "${text}"`);
    }
    this.#sawMagic = seen.length >= MAGIC.length;
    if (this.#sawMagic) this.#start = MAGIC.length;
    return this.#sawMagic;
  }
}
