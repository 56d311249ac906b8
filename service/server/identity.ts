import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { EncodeError, messageOf } from "../../errors.ts";

/** Bytes that are equal for equal identities, whatever the order of their keys. */
export function encodeIdentity(identity: unknown): Uint8Array {
  try {
    return encode(withSortedKeys(decode(encode(identity))));
  } catch (cause) {
    throw new EncodeError(
      `authenticate must return plain data, to compare at a resume: ${messageOf(cause)}`,
      { cause },
    );
  }
}

function withSortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (
    typeof value !== "object" || value === null || Object.getPrototypeOf(value) !== Object.prototype
  ) return value;
  const entries = Object.entries(value).sort(([a], [b]) => a < b ? -1 : 1);
  return Object.fromEntries(entries.map(([key, field]) => [key, withSortedKeys(field)]));
}
