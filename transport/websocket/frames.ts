/**
 * WebSocket framing (RFC 6455, section 5) for a stream of bytes. Message boundaries mean nothing to
 * a link, so payload is passed on as it arrives and no message is ever held whole.
 */
import type { Side } from "../link.ts";

export const OPCODE = { continuation: 0, text: 1, binary: 2, close: 8, ping: 9, pong: 10 } as const;
export const MAX_HEADER_BYTES = 14;

const FINAL = 0x80;
const RESERVED = 0x70;
const MASKED = 0x80;
const MAX_CONTROL_BYTES = 125;
/** The values of the 7-bit length that announce a longer one. */
const LENGTH_16 = 126;
const LENGTH_64 = 127;

/** Writes one whole frame at the start of `into`, and returns its size. Only a client masks it. */
export function encodeFrame(
  into: Uint8Array,
  opcode: number,
  payload: Uint8Array,
  side: Side,
): number {
  const { length } = payload;
  const lengthBytes = length < LENGTH_16 ? 0 : length <= 0xffff ? 2 : 8;
  into[0] = FINAL | opcode;
  into[1] = lengthBytes === 0 ? length : lengthBytes === 2 ? LENGTH_16 : LENGTH_64;
  let start = 2 + lengthBytes;
  for (let at = start - 1, rest = length; at >= 2; at--, rest >>>= 8) into[at] = rest;
  let key = 0;
  if (side === "client") {
    into[1] |= MASKED;
    key = randomKey();
    for (let shift = 0; shift < 32; shift += 8) into[start++] = key >>> shift;
  }
  into.set(payload, start);
  applyMask(into, start, start + length, key);
  return start + length;
}

export class FrameDecoder {
  /** Whether the peer has sent its close frame. */
  closed = false;
  /** The payload of the latest ping that has no answer yet. */
  ping: Uint8Array | undefined;

  readonly #expectsMask: boolean;
  readonly #header = new Uint8Array(MAX_HEADER_BYTES);
  #headerLength = 0;
  #opcode = 0;
  /** What is still to come of the current frame's payload. */
  #remaining = 0;
  #key = 0;
  #control: number[] = [];
  #inMessage = false;

  constructor(side: Side) {
    this.#expectsMask = side === "server";
  }

  /** Leaves only the data of the first `length` bytes, at the start, and returns its size. */
  decode(bytes: Uint8Array, length: number): number {
    let kept = 0;
    for (let at = 0; at < length && !this.closed;) {
      if (this.#remaining === 0) {
        if (!this.#addToHeader(bytes[at++])) continue;
      } else {
        const size = Math.min(this.#remaining, length - at);
        this.#key = applyMask(bytes, at, at + size, this.#key);
        if (this.#opcode >= OPCODE.close) this.#control.push(...bytes.subarray(at, at + size));
        else {
          if (kept < at) bytes.copyWithin(kept, at, at + size);
          kept += size;
        }
        at += size;
        this.#remaining -= size;
      }
      if (this.#remaining === 0 && this.#opcode >= OPCODE.close) this.#finishControl();
    }
    return kept;
  }

  /** Returns whether that byte completed the header. */
  #addToHeader(byte: number): boolean {
    const header = this.#header;
    header[this.#headerLength++] = byte;
    if (this.#headerLength < 2) return false;
    const masked = (header[1] & MASKED) !== 0;
    if (masked !== this.#expectsMask) throw broken("is masked the wrong way");
    const short = header[1] & ~MASKED;
    const keyAt = short === LENGTH_64 ? 10 : short === LENGTH_16 ? 4 : 2;
    if (this.#headerLength < keyAt + (masked ? 4 : 0)) return false;

    let length = keyAt === 2 ? short : 0;
    for (let at = 2; at < keyAt; at++) length = length * 256 + header[at];
    this.#key = 0;
    for (let at = this.#headerLength - 1; at >= keyAt; at--) {
      this.#key = this.#key << 8 | header[at];
    }
    this.#headerLength = 0;
    this.#begin(header[0], length);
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
        break;
      case OPCODE.text:
        throw new Error("the peer sent a text message");
      default:
        throw broken(`has the unknown opcode ${opcode}`);
    }
    this.#opcode = opcode;
    this.#remaining = length;
  }

  #finishControl(): void {
    if (this.#opcode === OPCODE.close) this.closed = true;
    if (this.#opcode === OPCODE.ping) this.ping = Uint8Array.from(this.#control);
    this.#control = [];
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
