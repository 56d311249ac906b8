import { type Rejection, sameBytes } from "../../session/handshake.ts";
import { sameIdentity } from "./identity.ts";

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
