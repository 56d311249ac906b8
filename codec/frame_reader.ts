import { count, ProtocolError } from "../errors.ts";
import { MAX_HANDSHAKE_BYTES, MAX_PAYLOAD_BYTES } from "../limits.ts";
import { DATA_HEADER_BYTES, MAGIC, type RawFrame, readUint32 } from "./frame.ts";
import { Scratch } from "./scratch.ts";

const SHOWN_BYTES = 16;
const LENGTH_BYTES = 4;

/**
 * Splits one link's stream into frames, however the reads fall. A frame is read where it lies, unless
 * it spans reads. Between frames this holds no memory.
 */
export class FrameReader {
  #magicSeen = 0;
  #maxFrameBytes = MAX_HANDSHAKE_BYTES;
  /** The start of a frame whose end has not come. */
  #partial: Scratch | undefined;

  /** Each frame is good until `take` returns. Throws `ProtocolError` on a bad stream. */
  read(bytes: Uint8Array, end: number, reader: { take(frame: RawFrame): void }): void {
    let at = this.#magicSeen < MAGIC.length ? this.#readMagic(bytes, end) : 0;
    while (at < end) {
      const held = this.#partial?.length ?? 0;
      const size = held > 0
        ? this.#sizeAt(this.#partial!.reserve(0), 0, held)
        : this.#sizeAt(bytes, at, end);
      if (held === 0 && at + size <= end) {
        this.#pass(bytes, at, at += size, reader);
        continue;
      }
      const partial = this.#partial ??= new Scratch();
      const whole = partial.reserve(size - held);
      partial.put(bytes, at, at = Math.min(end, at + size - held));
      if (partial.length < size || size === LENGTH_BYTES) continue;
      this.#partial = undefined;
      this.#pass(whole, 0, size, reader);
      partial.clear();
    }
  }

  #pass(bytes: Uint8Array, start: number, end: number, to: { take(frame: RawFrame): void }): void {
    // Only the first frame is a handshake.
    this.#maxFrameBytes = DATA_HEADER_BYTES + MAX_PAYLOAD_BYTES;
    to.take({ bytes, start, end });
  }

  /** The size of the frame that starts here, or of its length field if that is not whole yet. */
  #sizeAt(bytes: Uint8Array, start: number, end: number): number {
    if (end - start < LENGTH_BYTES) return LENGTH_BYTES;
    const size = LENGTH_BYTES + readUint32(bytes, start);
    if (size > LENGTH_BYTES && size <= this.#maxFrameBytes) return size;
    const limit = count(this.#maxFrameBytes);
    throw new ProtocolError(`a frame declares ${count(size)} bytes; it must be 5 to ${limit}`);
  }

  /** Returns how many of the bytes it took. */
  #readMagic(bytes: Uint8Array, end: number): number {
    const before = MAGIC.subarray(0, this.#magicSeen);
    let at = 0;
    while (at < end && this.#magicSeen < MAGIC.length) {
      if (bytes[at++] === MAGIC[this.#magicSeen++]) continue;
      const seen = [...before, ...bytes.subarray(0, Math.min(end, SHOWN_BYTES - before.length))];
      // What follows the ? of an HTTP request may be a secret.
      const text = String.fromCharCode(...seen).replace(/[^ -~]/g, ".").replace(/\?.*/, "?…");
      throw new ProtocolError(`the peer does not speak Holdfast: it sent "${text}"`);
    }
    return at;
  }
}
