import type { SessionHost } from "../endpoint/session_host.ts";
import { type Rejection, sameBytes } from "../session/handshake.ts";

/** What a client has to show to get a session back. */
export interface Proof {
  secret: Uint8Array;
  identity: Uint8Array;
}

export const UNKNOWN_SESSION: Rejection = {
  reason: "unknown-session",
  message: "it does not know this session, so it has restarted or the session expired long ago",
};

export const ANOTHER_IDENTITY: Rejection = {
  reason: "refused",
  message: "the session belongs to another identity",
  final: true,
};

export function proofOf({ secret, identityBytes }: SessionHost): Proof {
  return { secret, identity: identityBytes! };
}

/** A wrong secret gets the same answer as an ID that does not exist, so that IDs cannot be probed. */
export function checkSecret(known: Proof, shown: Proof): Rejection | undefined {
  return sameBytes(known.secret, shown.secret) ? undefined : UNKNOWN_SESSION;
}
