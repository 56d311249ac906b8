import { frameOf, readDataHeader } from "../../codec/frame.ts";
import { PAGE_BYTES } from "../../limits.ts";
import { costOf } from "../../session/lanes/lane.ts";
import type { SavedSender } from "../../session/lanes/logs.ts";
import type { Claim } from "../../store/store.ts";
import type { Committer } from "./committer.ts";
import { readPrefixed, readRecord, SENDER_PREFIX } from "./records.ts";
import { SESSION_RECORD, type SessionRecord } from "./records.ts";

/** All that it takes to build a session with no more waiting. */
export interface SavedSession {
  record: SessionRecord;
  /** The frames that have to be in memory from the start, by log. Absent for a new session. */
  pages?: Map<string, Uint8Array[][]>;
}

/** Reads the session that a key holds. If there is none, or it cannot be read, the key is let go of. */
export async function load(committer: Committer): Promise<SavedSession | undefined> {
  try {
    const record = readRecord<SessionRecord>(committer.claim.records, SESSION_RECORD);
    if (!record) return void await committer.stop("erase");
    const pages = await readLossyFrames(committer.claim);
    committer.throwIfFailed();
    return { record, pages };
  } catch (error) {
    await committer.stop("release");
    throw error;
  }
}

/** A lossy lane drops from memory, so it has to have all of its frames there before it is used. */
async function readLossyFrames(claim: Claim): Promise<Map<string, Uint8Array[][]>> {
  const logs = new Map<string, Uint8Array[][]>();
  for (const [lane, saved] of readPrefixed<SavedSender>(claim.records, SENDER_PREFIX)) {
    if (!saved.lossy || saved.buffered === 0) continue;
    const pages: Uint8Array[][] = [];
    logs.set(SENDER_PREFIX + lane, pages);
    for (let from = 0; from < saved.offset;) {
      const page = await claim.read(SENDER_PREFIX + lane, from, PAGE_BYTES);
      if (page.length === 0) break;
      pages.push(page);
      const last = frameOf(page.at(-1)!);
      from = readDataHeader(last).offset + costOf(last);
    }
  }
  return logs;
}
