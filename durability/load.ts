import { frameOf, readDataHeader } from "../codec/frame.ts";
import { PAGE_BYTES } from "../server_limits.ts";
import { costOf } from "../session/lanes/lane.ts";
import type { SavedLanes, SavedReceiver, SavedSender } from "./saved_lanes.ts";
import type { Claim } from "../store/store.ts";
import type { Committer } from "./committer.ts";
import { LANES_RECORD, readLanes, readRecord, RECEIVER_PREFIX } from "./records.ts";
import { SENDER_PREFIX, SESSION_RECORD, type SessionRecord } from "./records.ts";

/** All that it takes to build a session with no more waiting. */
export interface SavedSession {
  record: SessionRecord;
  lanes: SavedLanes;
  /** `pages` has the frames that must be in memory from the start. */
  senders: { lane: number; saved: SavedSender; pages: Uint8Array[][] }[];
  receivers: [number, SavedReceiver][];
}

/** Reads the session that a key holds. If there is none, or it cannot be read, the key is let go of. */
export async function load(committer: Committer): Promise<SavedSession | undefined> {
  const { claim, claim: { records } } = committer;
  try {
    const record = readRecord<SessionRecord>(records, SESSION_RECORD);
    if (!record) return void await committer.stop("erase");
    const senders = [];
    for (const [lane, saved] of readLanes<SavedSender>(records, SENDER_PREFIX)) {
      // A lossy lane drops from memory, so it has to have all of its frames there.
      const end = saved.lossy && saved.buffered > 0 ? saved.offset : 0;
      senders.push({ lane, saved, pages: await readPages(claim, SENDER_PREFIX + lane, end) });
    }
    committer.throwIfFailed();
    const lanes = readRecord<SavedLanes>(records, LANES_RECORD)!;
    return { record, lanes, senders, receivers: readLanes(records, RECEIVER_PREFIX) };
  } catch (error) {
    await committer.stop("release");
    throw error;
  }
}

async function readPages(claim: Claim, log: string, end: number): Promise<Uint8Array[][]> {
  const pages = [];
  for (let from = 0; from < end;) {
    const page = await claim.read(log, from, PAGE_BYTES);
    if (page.length === 0) break;
    pages.push(page);
    const last = frameOf(page.at(-1)!);
    from = readDataHeader(last).offset + costOf(last);
  }
  return pages;
}
