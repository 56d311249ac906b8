import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { EncodeError, messageOf } from "../../errors.ts";
import { type Rejection, sameBytes } from "../../session/handshake.ts";
import { isPlainObject } from "../api/checks.ts";

/** What a client has to show to get a session back. */
export interface Proof {
  secret: Uint8Array;
  identity: Uint8Array;
}

export const UNKNOWN_SESSION: Rejection = {
  reason: "unknown-session",
  message: "it does not know this session, so it has restarted or the session expired long ago",
};

export function checkProof(known: Proof, shown: Proof): Rejection | undefined {
  // The same answer as for an ID that does not exist, so that IDs cannot be probed.
  if (!sameBytes(known.secret, shown.secret)) return UNKNOWN_SESSION;
  if (sameIdentity(known.identity, shown.identity)) return;
  // The session stays, for its rightful owner.
  return { reason: "refused", message: "the session belongs to another identity" };
}

/** Bytes that are equal for equal identities, whatever the order of their keys. */
export function encodeIdentity(identity: unknown): Uint8Array {
  try {
    return encode(withSortedKeys(decode(encode(identity, Infinity, false))));
  } catch (cause) {
    throw new EncodeError(
      `authenticate must return plain data, to compare at a resume: ${messageOf(cause)}`,
      { cause },
    );
  }
}

/** Stores hold the bytes, which keep the order of a `Set` or `Map`. That order does not count. */
function sameIdentity(a: Uint8Array, b: Uint8Array): boolean {
  return sameBytes(a, b) || describe(decode(a)) === describe(decode(b));
}

/** Text that is equal for deeply equal values. */
function describe(value: unknown): string {
  const unordered = (items: Iterable<unknown>): string => Array.from(items, describe).sort().join();
  if (Array.isArray(value)) return `[${value.map(describe).join()}]`;
  if (value instanceof Set) return `Set(${unordered(value)})`;
  if (value instanceof Map) return `Map(${unordered(value)})`;
  return isPlainObject(value) ? `{${unordered(Object.entries(value!))}}` : `<${encode(value)}>`;
}

function withSortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (!isPlainObject(value)) return value;
  const entries = Object.entries(value!).sort(([a], [b]) => a < b ? -1 : 1);
  return Object.fromEntries(entries.map(([key, field]) => [key, withSortedKeys(field)]));
}
