/** The layout of frames. `docs/protocol.md` says what each one means. */
import { ProtocolError } from "../errors.ts";
import { encodeInto } from "./encode.ts";
import type { Scratch } from "./scratch.ts";

/** What each side sends before its first frame: "HOLDFAST". */
export const MAGIC: Uint8Array = Uint8Array.of(0x48, 0x4f, 0x4c, 0x44, 0x46, 0x41, 0x53, 0x54);

export const FrameType = {
  HELLO: 1,
  WELCOME: 2,
  REJECT: 3,
  OPEN: 4,
  ACK: 5,
  SYNC: 6,
  WANT: 7,
  RECEIPT: 8,
  PING: 9,
  PONG: 10,
  CLOSING: 11,
  DONE: 12,
  BYE: 13,
  PACE: 14,
  MESSAGES: 16,
  HEAD: 17,
  MORE: 18,
  END: 19,
} as const;

/** Set in the type of a data frame whose predecessors may have been dropped. */
export const LOSSY = 0x20;
/** Set in the type of a `MESSAGES` frame whose acknowledgement may wait for a heartbeat. */
export const UNHURRIED = 0x40;
/** Frames from this type up are skipped by a side that does not know them. */
export const FIRST_OPTIONAL_TYPE = 0x80;

/** The length of the rest of the frame (4 bytes), and its type (1). */
export const HEADER_BYTES = 5;
/** A data frame goes on with its lane (8), offset (8), first message (8) and count (4). */
export const DATA_HEADER_BYTES = HEADER_BYTES + 28;

/** A frame among other bytes, which may be overwritten once its reader returns. */
export interface RawFrame {
  bytes: Uint8Array;
  start: number;
  end: number;
}

export interface DataHeader {
  /** `MESSAGES`, `HEAD`, `MORE` or `END`, perhaps with `LOSSY`. */
  type: number;
  lane: number;
  /** Where the frame starts in its lane. It is the frame's ID. */
  offset: number;
  /** How many messages come before it in its lane. */
  first: number;
  /** `MESSAGES`: how many. `HEAD`, `MORE`: the message's bytes from here on. `END`: 1 if broken. */
  count: number;
}

export function isData(type: number): boolean {
  const kind = type & ~LOSSY;
  return (kind >= FrameType.MESSAGES && kind <= FrameType.END) ||
    kind === (FrameType.MESSAGES | UNHURRIED);
}

/** How many messages a data frame completes. */
export function messagesIn(header: DataHeader, payloadBytes: number): number {
  const kind = header.type & ~LOSSY;
  if (kind === FrameType.MESSAGES) return header.count;
  return kind === FrameType.MORE && header.count === payloadBytes ? 1 : 0;
}

export function typeOf(frame: RawFrame): number {
  return frame.bytes[frame.start + 4];
}

export function readUint32(bytes: Uint8Array, at: number): number {
  return (bytes[at] << 24 | bytes[at + 1] << 16 | bytes[at + 2] << 8 | bytes[at + 3]) >>> 0;
}

function writeUint32(bytes: Uint8Array, at: number, value: number): void {
  bytes[at] = value >>> 24;
  bytes[at + 1] = value >>> 16;
  bytes[at + 2] = value >>> 8;
  bytes[at + 3] = value;
}

function writeUint64(bytes: Uint8Array, at: number, value: number): void {
  writeUint32(bytes, at, value / 2 ** 32);
  writeUint32(bytes, at + 4, value);
}

function needBody(frame: RawFrame, length: number): void {
  if (frame.start + HEADER_BYTES + length <= frame.end) return;
  throw new ProtocolError(`a frame of type ${typeOf(frame)} is too short`);
}

/** Reads one of the 8-byte numbers that a frame starts with. */
export function readField(frame: RawFrame, index: number): number {
  needBody(frame, 8 * index + 8);
  const at = frame.start + HEADER_BYTES + 8 * index;
  const high = readUint32(frame.bytes, at);
  if (high >= 2 ** 21) throw new ProtocolError("a number in a frame is 2^53 or more");
  const low = readUint32(frame.bytes, at + 4);
  return high === 0 ? low : high * 2 ** 32 + low;
}

export function readDataHeader(frame: RawFrame): DataHeader {
  needBody(frame, DATA_HEADER_BYTES - HEADER_BYTES);
  return {
    type: typeOf(frame),
    lane: readField(frame, 0),
    offset: readField(frame, 1),
    first: readField(frame, 2),
    count: readUint32(frame.bytes, frame.start + DATA_HEADER_BYTES - 4),
  };
}

/** A copy of what follows the first `skip` bytes of a frame. */
export function copyTail({ bytes, start, end }: RawFrame, skip: number): Uint8Array {
  // Unlike `slice`, this does not fill the new buffer with zeros first.
  return new Uint8Array(bytes.subarray(start + skip, end));
}

export function writeDataHeader({ bytes, start, end }: RawFrame, header: DataHeader): void {
  writeUint32(bytes, start, end - start - 4);
  bytes[start + 4] = header.type;
  writeUint64(bytes, start + 5, header.lane);
  writeUint64(bytes, start + 13, header.offset);
  writeUint64(bytes, start + 21, header.first);
  writeUint32(bytes, start + 29, header.count);
}

/** Writes a control frame: its numbers, then its CBOR value if it has one. */
export function writeFrame(
  out: Scratch,
  type: number,
  fields: number[],
  value?: unknown,
  useToJSON?: boolean,
): void {
  const start = out.length;
  const bytes = out.reserve(HEADER_BYTES + 8 * fields.length);
  bytes[start + 4] = type;
  out.length += HEADER_BYTES;
  for (let index = 0; index < fields.length; index++, out.length += 8) {
    writeUint64(bytes, out.length, fields[index]);
  }
  if (value !== undefined) encodeInto(value, out, Infinity, useToJSON);
  // Encoding may have moved the contents to a larger slab.
  writeUint32(out.reserve(0), start, out.length - start - 4);
}

/** The frame that these bytes are the whole of. */
export function frameOf(bytes: Uint8Array): RawFrame {
  return { bytes, start: 0, end: bytes.length };
}
