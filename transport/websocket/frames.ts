/**
 * WebSocket framing (RFC 6455, section 5) for a stream of bytes. Message boundaries mean nothing to
 * a link, so payload is passed on as it arrives and no message is ever held whole.
 */
import type { Scratch } from "../../codec/scratch.ts";
import { copyBytes } from "../../codec/slab.ts";
import type { Side } from "../link.ts";

export const OPCODE = { continuation: 0, text: 1, binary: 2, close: 8, ping: 9, pong: 10 } as const;
const MAX_HEADER_BYTES = 14;

const FINAL = 0x80;
const RESERVED = 0x70;
const MASKED = 0x80;
const MAX_CONTROL_BYTES = 125;
/** The values of the 7-bit length that announce a longer one. */
const LENGTH_16 = 126;
const LENGTH_64 = 127;

/** Adds one whole frame to `out`. Only a client masks it. */
export function encodeFrame(
  out: Scratch,
  side: Side,
  opcode: number,
  payload: Uint8Array,
  start: number = 0,
  end: number = payload.length,
): void {
  const length = end - start;
  const lengthBytes = length < LENGTH_16 ? 0 : length <= 0xffff ? 2 : 8;
  const into = out.reserve(MAX_HEADER_BYTES + length);
  const masked = side === "client" ? MASKED : 0;
  const key = masked && randomKey();
  let at = out.length;
  into[at++] = FINAL | opcode;
  into[at++] = masked | (lengthBytes === 0 ? length : lengthBytes === 2 ? LENGTH_16 : LENGTH_64);
  for (let left = lengthBytes; left > 0; left--) {
    into[at++] = left > 4 ? 0 : length >>> 8 * left - 8;
  }
  for (let shift = 0; masked && shift < 32; shift += 8) into[at++] = key >>> shift;
  copyBytes(payload, start, end, into, at);
  applyMask(into, at, out.length = at + length, key);
}

export class FrameDecoder {
  /** Whether the peer has sent its close frame. */
  closed = false;
  closeCode = 0;
  /** The payload of the latest ping, until the link answers it. */
  ping: Uint8Array | undefined;

  readonly #expectsMask: boolean;
  /** The header so far: how much of it has come, its first byte, and where its key starts. */
  #headerLength = 0;
  #first = 0;
  #keyAt = 0;
  /** What is still to come of the current frame's payload. */
  #remaining = 0;
  #key = 0;
  /** The payload so far, if the current frame is a control frame. */
  #control: number[] | undefined;
  #inMessage = false;

  constructor(side: Side) {
    this.#expectsMask = side === "server";
  }

  /** Leaves only the data of the first `length` bytes, at the start, and returns its size. */
  decode(bytes: Uint8Array, length: number): number {
    let kept = 0;
    for (let at = 0; at < length && !this.closed;) {
      if (this.#remaining === 0 || this.#headerLength > 0) {
        if (!this.#addToHeader(bytes[at++])) continue;
      } else {
        const size = Math.min(this.#remaining, length - at);
        this.#key = applyMask(bytes, at, at + size, this.#key);
        if (this.#control) this.#control.push(...bytes.subarray(at, at + size));
        else {
          if (kept < at) bytes.copyWithin(kept, at, at + size);
          kept += size;
        }
        at += size;
        this.#remaining -= size;
      }
      if (this.#remaining === 0 && this.#control) this.#finishControl(this.#control);
    }
    return kept;
  }

  /** Returns whether that byte completed the header. */
  #addToHeader(byte: number): boolean {
    const index = this.#headerLength++;
    if (index === 0) {
      this.#first = byte;
      this.#key = 0;
      return false;
    }
    if (index === 1) {
      if (byte >= MASKED !== this.#expectsMask) throw broken("is masked the wrong way");
      const short = byte & ~MASKED;
      this.#keyAt = short === LENGTH_64 ? 10 : short === LENGTH_16 ? 4 : 2;
      this.#remaining = this.#keyAt === 2 ? short : 0;
    } else if (index < this.#keyAt) this.#remaining = this.#remaining * 256 + byte;
    else this.#key |= byte << 8 * (index - this.#keyAt);
    if (this.#headerLength < this.#keyAt + (this.#expectsMask ? 4 : 0)) return false;
    this.#headerLength = 0;
    this.#begin(this.#first, this.#remaining);
    return true;
  }

  #begin(first: number, length: number): void {
    const final = (first & FINAL) !== 0;
    const opcode = first & 0x0f;
    if (first & RESERVED) throw broken("uses an extension that was not agreed");
    if (!Number.isSafeInteger(length)) throw broken("has an impossible length");
    switch (opcode) {
      case OPCODE.binary:
      case OPCODE.continuation:
        if (this.#inMessage !== (opcode === OPCODE.continuation)) {
          throw broken("is out of sequence");
        }
        this.#inMessage = !final;
        break;
      case OPCODE.close:
      case OPCODE.ping:
      case OPCODE.pong:
        if (!final || length > MAX_CONTROL_BYTES) throw broken("is a long or split control frame");
        this.#control = [];
        break;
      case OPCODE.text:
        throw new Error("the peer sent a text message");
      default:
        throw broken(`has the unknown opcode ${opcode}`);
    }
  }

  #finishControl(payload: number[]): void {
    if (this.#first === (FINAL | OPCODE.close)) {
      this.closed = true;
      this.closeCode = payload[0] << 8 | payload[1];
    }
    if (this.#first === (FINAL | OPCODE.ping)) this.ping = Uint8Array.from(payload);
    this.#control = undefined;
  }
}

function broken(fault: string): Error {
  return new Error(`the peer sent a WebSocket frame that ${fault}`);
}

/** The key's low byte goes first. Returns the key, turned to where the next byte needs it. */
function applyMask(bytes: Uint8Array, start: number, end: number, key: number): number {
  if (key === 0) return 0;
  // A view takes about as long to make as this many bytes take to mask one by one.
  if (end - start < 128) return maskBytes(bytes, start, end, key);
  const aligned = start + (-(bytes.byteOffset + start) & 3);
  key = maskBytes(bytes, start, aligned, key);
  const words = new Int32Array(bytes.buffer, bytes.byteOffset + aligned, (end - aligned) >> 4 << 2);
  // Words are little-endian wherever these runtimes run.
  for (let at = 0; at < words.length; at += 4) {
    words[at] ^= key;
    words[at + 1] ^= key;
    words[at + 2] ^= key;
    words[at + 3] ^= key;
  }
  return maskBytes(bytes, aligned + words.byteLength, end, key);
}

function maskBytes(bytes: Uint8Array, start: number, end: number, key: number): number {
  for (let at = start; at < end; at++) {
    bytes[at] ^= key;
    key = key >>> 8 | key << 24;
  }
  return key;
}

const keys = new Int32Array(256);
let keysLeft = 0;

function randomKey(): number {
  if (keysLeft === 0) keysLeft = crypto.getRandomValues(keys).length;
  return keys[--keysLeft];
}
