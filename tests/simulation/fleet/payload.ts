/** The padding of a fleet's messages, which shows any damage on the way. */
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";

const PATTERN = Uint8Array.from(
  { length: 100_000 },
  (_, index) => Math.imul(index, 2654435761) >>> 24,
);

export function padding(index, size) {
  return PATTERN.subarray(index, index + size);
}

export function checkPadding(bytes, index, size, what) {
  assert.ok(Buffer.compare(bytes, padding(index, size)) === 0, `${what} is damaged`);
}
