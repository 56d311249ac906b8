/** A client's queued calls, each a record under a key that goes with the client's name. */
import type { CallStore } from "../client/queue/call_queue.ts";
import type { SavedCall } from "../client/queue/queued_call.ts";
import { encode } from "../codec/encode.ts";
import type { Claim } from "../store/store.ts";
import { readPrefixed, type Records } from "./records.ts";

const RECORD_PREFIX = "call:";
/** Ends that key, in the place of a session's ID. */
export const CALLS_KEY = "/calls";

export function callsIn(records: Records): SavedCall[] {
  return readPrefixed<SavedCall>(records, RECORD_PREFIX).map(([, saved]) => saved)
    .sort((a, b) => a.order - b.order);
}

/** A commit that is refused leaves the claim as it was, so the next may succeed. */
export function callStoreOn(claim: Claim): CallStore {
  const saved = callsIn(claim.records);
  (claim.records as Map<string, Uint8Array>).clear();
  return {
    saved,
    write: (calls) =>
      claim.commit({
        records: calls.map(([id, call]) => [RECORD_PREFIX + id, call && encode(call)]),
        append: [],
        remove: [],
      }),
  };
}
