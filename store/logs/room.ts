/**
 * How feeds, or mailboxes, share a limit. The nearer they are to it, the less each may hold, so the
 * last of the room goes to those that hold little. The Valkey script for mail has the same rule.
 */
import { KEPT_FREE_FACTOR, KEPT_FREE_SHARE } from "../../server_limits.ts";

/** How much of the limit has to stay free when one that holds this much is added to. */
export function keptFree(ownBytes: number, limit: number): number {
  return Math.min(KEPT_FREE_FACTOR * ownBytes, KEPT_FREE_SHARE * limit);
}
