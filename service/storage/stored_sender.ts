import { readDataHeader } from "../../codec/frame.ts";
import { Slab } from "../../codec/slab.ts";
import { markLossy, type OutFrame } from "../../session/lanes/frame_writer.ts";
import { costOf, type LaneName, type Positions } from "../../session/lanes/lane.ts";
import { Sender, type SenderHost } from "../../session/lanes/sender.ts";
import type { Journal, Recorded } from "./journal.ts";
import { SENDER_PREFIX, type SenderRecord } from "./records.ts";

export interface StoredSenderHost extends SenderHost {
  readonly journal: Journal;
  /** Whether a link may be carrying frames, or is about to. */
  readonly linked: boolean;
  /** How much the session may hold on disk while it has no link. */
  readonly spoolBytes: number;
}

/**
 * A sender whose frames go to the store before they go to the peer. It keeps a window of them in
 * memory, and reads the rest back a page at a time as the link needs them.
 */
export class StoredSender extends Sender implements Recorded {
  readonly log: string;
  /** Set once the session has forgotten the lane, so that the store does too. */
  forgotten = false;
  readonly #host: StoredSenderHost;
  readonly #journal: Journal;
  #commitPoint = 0;
  #committedOffset = 0;
  /** Frames from here on are in the store alone. */
  #loadedTo = 0;
  #loading = false;
  #dropsLater = false;
  /** After a restart, how far a lossy lane may have transmitted. */
  #pinnedTo = 0;

  constructor(lane: number, name: LaneName, host: StoredSenderHost) {
    super(lane, name, host);
    this.log = SENDER_PREFIX + lane;
    this.#host = host;
    this.#journal = host.journal;
  }

  override get commitPoint(): number {
    return this.#commitPoint;
  }

  override get commitsDone(): number {
    return this.#journal.commitsDone;
  }

  override get hasRoom(): boolean {
    if (super.hasRoom) return true;
    return !this.#host.linked && typeof this.name === "string" &&
      this.budget.sending.bytes < this.#host.spoolBytes;
  }

  restore(record: SenderRecord): void {
    const { writer } = this;
    writer.position = this.exposed = record.position;
    writer.offset = this.#committedOffset = record.offset;
    writer.lossy = record.lossy;
    this.exposedOffset = this.#pinnedTo = record.exposedOffset;
    this.acknowledged = record.acknowledged;
    this.largest = record.largest;
    this.dropped = record.dropped;
    this.gaps = record.gaps;
    this.ended = record.ended;
    this.finished = record.finished;
    this.hold(record.buffered);
    this.#loadedTo = record.buffered === 0 ? record.offset : 0;
  }

  get isInMemory(): boolean {
    return this.#loadedTo === this.writer.offset;
  }

  /** A lossy lane drops from memory, so it has to have all of its frames there. */
  get needsLoading(): boolean {
    return this.lossy && this.#loadedTo < this.#committedOffset;
  }

  /** Frees the memory of a session that has ended. Its messages are handed back from the store. */
  unload(): void {
    this.writer.rest();
    this.queued.clear();
    this.transmitted.clear();
    this.lastFrame = undefined;
  }

  loadPage(then?: () => void): void {
    this.#loading = true;
    this.#journal.keeper.read(this.log, this.#loadedTo, (entries) => {
      this.#loading = false;
      if (this.finished || entries.length === 0) return !this.finished;
      this.#load(entries);
      then?.();
      this.host.sendable(this, 0);
      this.onProgress?.();
      return true;
    });
  }

  checkpoint(): () => void {
    this.writer.seal();
    const { position, offset } = this.writer;
    const { name, acknowledged, buffered, largest, lossy, dropped, gaps, ended, finished } = this;
    // With a link, any committed frame may leave before the next commit can say so.
    const exposedOffset = this.#host.linked || !lossy ? offset : this.exposedOffset;
    const record: SenderRecord = {
      name,
      position,
      offset,
      acknowledged,
      exposedOffset,
      buffered,
      largest,
      lossy,
      dropped,
      gaps,
      ended,
      finished,
    };
    this.#journal.record(this.log, this.forgotten ? undefined : record);
    return () => {
      this.#committedOffset = offset;
      if (this.buffered > 0) this.host.sendable(this, 0);
      if (this.wanted > this.acknowledged) this.host.wanting(this);
      this.onProgress?.();
    };
  }

  override append(value: unknown, maxBytes?: number): number {
    const size = super.append(value, maxBytes);
    if (this.#commitPoint !== this.#journal.next) this.#journal.touch(this, true);
    this.#commitPoint = this.#journal.next;
    return size;
  }

  /** A backlog that is on disk alone was accepted to be kept, so the change waits until it has gone. */
  override dropOldest(): void {
    this.#dropsLater = !this.isInMemory;
    if (this.#dropsLater) return;
    super.dropOldest();
    this.#journal.touch(this, true);
  }

  override end(broken?: boolean): void {
    if (!this.ended) this.#journal.touch(this, true);
    super.end(broken);
  }

  override mayRewrite(position: number): boolean {
    const { open } = this.writer;
    return open !== undefined && position >= open.first;
  }

  override acknowledge(positions: Positions): boolean {
    const moved = super.acknowledge(positions);
    if (this.finished && this.buffered > 0) {
      // The peer had finished before a restart, so these frames need not be read back.
      this.hold(-this.buffered);
      this.#journal.remove(this.log, 0, this.#loadedTo = this.writer.offset);
      this.queued.clear();
    }
    if (this.#dropsLater) this.dropOldest();
    if (moved) this.#journal.touch(this, false);
    return moved;
  }

  protected override admit(size: number): void {
    const { sending, sessionBytes } = this.budget;
    const fits = this.#journal.uncommittedBytes + size <= sessionBytes &&
      sending.bytes + size <= this.#host.spoolBytes + sessionBytes;
    if (!fits) super.admit(size);
  }

  protected override sealed(frame: OutFrame): void {
    this.#journal.append(this.log, frame.offset, frame.slab, frame.start, frame.end);
    const inMemory = frame.offset - (this.queued.oldest ?? frame).offset;
    if (
      this.#loadedTo === frame.offset && (this.lossy || inMemory < this.budget.agreed.windowBytes)
    ) {
      this.#loadedTo += costOf(frame);
      super.sealed(frame);
    } else frame.slab.release();
  }

  protected override nextQueued(): OutFrame | undefined {
    if (this.skipReceived()) this.freeAcknowledged();
    const frame = this.queued.oldest;
    if (!frame && !this.#loading && this.#loadedTo < this.#committedOffset) this.loadPage();
    return frame && frame.offset < this.#committedOffset ? frame : undefined;
  }

  protected override free(frame: OutFrame): void {
    this.#journal.remove(this.log, frame.offset, frame.offset + costOf(frame));
    this.#journal.touch(this, false);
    super.free(frame);
  }

  #load(entries: Uint8Array[]): void {
    const slab = Slab.take(entries.reduce((sum, entry) => sum + entry.length, 0));
    let start = 0;
    for (const entry of entries) {
      slab.bytes.set(entry, start);
      const raw = { bytes: slab.bytes, start, end: start += entry.length };
      const frame: OutFrame = {
        ...readDataHeader(raw),
        ...raw,
        slab: slab.retain(),
        turn: 0,
        laterTurns: undefined,
      };
      if (this.lossy) markLossy(frame);
      this.queued.push(frame.offset, frame);
      this.#loadedTo = frame.offset + costOf(frame);
      if (this.lossy && frame.offset < this.#pinnedTo) this.expose(frame);
    }
    slab.release();
  }
}
