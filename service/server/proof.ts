import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { EncodeError, messageOf } from "../../errors.ts";
import { type Rejection, sameBytes } from "../../session/handshake.ts";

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
  if (sameBytes(known.identity, shown.identity)) return;
  // The session stays, for its rightful owner.
  return { reason: "refused", message: "the session belongs to another identity" };
}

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
