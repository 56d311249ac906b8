/** Version 1 frames, from `docs/protocol.md`. Sharing the library's would let both drift as one. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";

export const MAGIC = Buffer.from("HOLDFAST");

const TYPES = [
  ...["", "HELLO", "WELCOME", "REJECT", "OPEN", "ACK", "SYNC", "WANT", "RECEIPT", "PING", "PONG"],
  ...["CLOSING", "DONE", "BYE", "PACE", "", "MESSAGES", "HEAD", "MORE", "END"],
];

export const isData = (frame) => (frame[4] & ~0b1100011) === 16;
export const isLossy = (frame) => isData(frame) && (frame[4] & 32) > 0;
export const isUnhurried = (frame) => isData(frame) && (frame[4] & 64) > 0;
export const numberAt = (frame, index) => Number(frame.readBigUInt64BE(5 + 8 * index));

export function setNumber(frame, index, value) {
  frame.writeBigUInt64BE(BigInt(value), 5 + 8 * index);
}

export function typeOf(frame) {
  if (frame[4] >= 128) return "OPTIONAL";
  const type = TYPES[isData(frame) ? frame[4] & 31 : frame[4]];
  assert.ok(type, `version 1 has no frame of type ${frame[4]}`);
  return type;
}

/** The frames that a socket brings, until it ends or breaks. */
export async function* framesOf(conn) {
  const chunk = Buffer.alloc(65_536);
  let bytes = Buffer.alloc(0);
  let at = MAGIC.length;
  for (let length; (length = await conn.read(chunk).catch(() => null)) !== null;) {
    bytes = Buffer.concat([bytes, chunk.subarray(0, length)]);
    while (at + 4 <= bytes.length && at + 4 + bytes.readUInt32BE(at) <= bytes.length) {
      assert.deepEqual(bytes.subarray(0, MAGIC.length), MAGIC);
      yield bytes.subarray(at, at += 4 + bytes.readUInt32BE(at));
    }
  }
}

export async function write(conn, bytes) {
  for (let at = 0; at < bytes.length;) at += await conn.write(bytes.subarray(at));
}

/** A recording is a list of links, each a list of `{ side, frame }` in the order that they passed. */
export function formatRecording(links) {
  const line = ({ side, frame }) => `${side} ${typeOf(frame)} ${frame.toString("base64")}\n`;
  return links.map((link) => link.map(line).join("")).join("\n");
}

export function parseRecording(text) {
  return text.trim().split(/\r?\n\r?\n/).map((link) =>
    link.split(/\r?\n/).map((line) => {
      const [side, , bytes] = line.split(" ");
      return { side, frame: Buffer.from(bytes, "base64") };
    })
  );
}
