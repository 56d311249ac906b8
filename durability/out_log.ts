import { readDataHeader } from "../codec/frame.ts";
import { Slab } from "../codec/slab.ts";
import { markLossy, type OutFrame } from "../session/lanes/out_frame.ts";
import { costOf } from "../session/lanes/lane.ts";
import type { SenderLog } from "../session/lanes/logs.ts";
import type { Sender } from "../session/lanes/sender.ts";
import type { Recorded } from "./journal.ts";
import type { LaneLogs } from "./lane_logs.ts";
import { SENDER_PREFIX } from "./records.ts";
import { saveSender } from "./saved_lanes.ts";

/** A sender's record and frames in the store. It reads them back a page at a time. */
export class OutLog implements SenderLog, Recorded {
  readonly name: string;
  sendableTo = 0;
  /** Set once the session has forgotten the lane, so that the store does too. */
  forgotten = false;
  readonly #sender: Sender;
  readonly #logs: LaneLogs;
  /** The offsets after the frames that it has been given, that are committed, and that were read. */
  #addedTo = 0;
  #committedTo = 0;
  #loadedTo = 0;
  #loading = false;
  /** The latest commit that it has asked for urgently. */
  #urgentCommit = 0;

  constructor(sender: Sender, logs: LaneLogs) {
    this.name = SENDER_PREFIX + sender.lane;
    this.#sender = sender;
    this.#logs = logs;
    this.#addedTo = this.#committedTo = sender.offset;
    this.#loadedTo = sender.buffered === 0 ? sender.offset : 0;
    this.sendableTo = sender.exposedOffset;
  }

  get nextCommit(): number {
    return this.#logs.committer.journal.next;
  }

  get lastCommit(): number {
    return this.#logs.committer.journal.commitsDone;
  }

  get isInMemory(): boolean {
    return this.#loadedTo === this.#addedTo;
  }

  get bytesInStoreOnly(): number {
    return Math.min(this.#sender.buffered, this.#addedTo - this.#loadedTo);
  }

  get spools(): boolean {
    const { life: { state, outcome, lanes }, spoolBytes } = this.#logs;
    const awaitsLink = outcome ? outcome.reason === "suspended" : state !== "connected";
    return awaitsLink && this.#sender.kind === "channel" && lanes.budget.sending < spoolBytes;
  }

  admits(size: number): boolean {
    const { life, committer, spoolBytes } = this.#logs;
    const { sending, sessionBytes } = life.lanes.budget;
    if (this.#sender.lossy && lossyBytes(life.lanes.channelSenders) + size > sessionBytes) {
      return false;
    }
    return committer.journal.uncommittedBytes + size <= sessionBytes &&
      sending + size <= spoolBytes + sessionBytes;
  }

  changed(urgent: boolean): void {
    const { journal } = this.#logs.committer;
    if (this.#urgentCommit === journal.next) return;
    if (urgent) this.#urgentCommit = journal.next;
    journal.touch(this, urgent);
  }

  add(frame: OutFrame, fits: boolean): boolean {
    const { offset, slab, start, end } = frame;
    const stays = fits && this.isInMemory && (this.#sender.lossy || this.#sessionHasRoom);
    this.#logs.committer.journal.append(this.name, offset, slab, start, end);
    this.#addedTo = offset + costOf(frame);
    if (stays) this.#loadedTo = this.#addedTo;
    return stays;
  }

  remove(from: number, to: number): void {
    this.#logs.committer.journal.remove(this.name, from, to);
    this.#loadedTo = Math.max(this.#loadedTo, to);
    this.changed(false);
  }

  loadMore(): void {
    if (this.#loading || this.#loadedTo >= this.#committedTo) return;
    this.#loading = true;
    const { committer, pageBytes } = this.#logs;
    committer.read(this.name, this.#loadedTo, pageBytes, (entries) => {
      this.#loading = false;
      if (this.#sender.finished) return false;
      if (entries.length === 0) return true;
      this.load(entries);
      this.#wake();
      return true;
    });
  }

  checkpoint(): () => void {
    const { life, committer } = this.#logs;
    const sender = this.#sender;
    const saved = saveSender(sender);
    if (!this.isInMemory) sender.rest();
    // A restart never drops a frame that the peer may have seen. With a link, that is any of them.
    // With none, a lossy lane records how far it has really gone, and goes no further until it has
    // recorded more.
    if (!saved.lossy || life.state === "connected") saved.exposedOffset = saved.offset;
    this.sendableTo = Math.min(this.sendableTo, saved.exposedOffset);
    committer.journal.record(this.name, this.forgotten ? undefined : saved);
    return () => {
      this.#committedTo = saved.offset;
      this.sendableTo = saved.exposedOffset;
      this.#wake();
    };
  }

  /** With no link, nothing is gained by keeping more than a window of all its lanes in memory. */
  get #sessionHasRoom(): boolean {
    const { state, lanes: { budget: { sending, sessionBytes, agreed } } } = this.#logs.life;
    return sending <= (state === "connected" ? sessionBytes : agreed.windowBytes);
  }

  #wake(): void {
    const sender = this.#sender;
    const { lanes } = this.#logs.life;
    if (sender.buffered > 0) lanes.sendable(sender, 0);
    if (sender.wanted > sender.acknowledged) lanes.wanting(sender);
    sender.writer?.progressed();
  }

  /** Gives the sender the next frames from the store. */
  load(entries: Uint8Array[]): void {
    const sender = this.#sender;
    const slab = Slab.take(entries.reduce((sum, entry) => sum + entry.length, 0));
    let start = 0;
    for (const entry of entries) {
      slab.bytes.set(entry, start);
      const raw = { bytes: slab.bytes, start, end: start += entry.length };
      const header = readDataHeader(raw);
      this.#loadedTo = header.offset + costOf(raw);
      const frame = { ...header, ...raw, slab: slab.retain(), run: 0, laterRuns: undefined };
      if (sender.lossy) markLossy(frame);
      sender.frames.queued.push(frame.offset, frame);
      // What an earlier process may have transmitted must not be dropped.
      if (sender.lossy && frame.offset < sender.exposedOffset) sender.expose(frame);
    }
    slab.release();
  }
}

/** A lossy lane drops from memory, so it has all of its frames there. */
function lossyBytes(senders: Sender[]): number {
  return senders.reduce((sum, { lossy, buffered }) => sum + (lossy ? buffered : 0), 0);
}
