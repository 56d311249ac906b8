import { type DataHeader, type RawFrame, readDataHeader } from "../../codec/frame.ts";
import { copyBytes, Slab } from "../../codec/slab.ts";
import { costOf, type LaneName, type Positions } from "../../session/lanes/lane.ts";
import { type Batch, NOTHING, Receiver, type ReceiverHost } from "../../session/lanes/receiver.ts";
import type { Journal, Recorded } from "./journal.ts";
import { RECEIVER_PREFIX, type ReceiverRecord } from "./records.ts";

/**
 * A receiver that acknowledges a message, and offers it to the application, once the store has it.
 * The message is finished when the application asks for the next, and only then does credit move.
 */
export class StoredReceiver extends Receiver implements Recorded {
  readonly log: string;
  /** Set once the session has forgotten the lane, so that the store does too. */
  forgotten = false;
  readonly #journal: Journal;
  #committed: Positions = { received: 0, acknowledged: 0, credit: 0 };
  #finishedPosition = 0;
  #finishedDropped = 0;
  /** A batch whose last message the application has and has not finished. */
  #lastBatch: Batch | undefined;
  /** Frames from here on are in the store alone. */
  #loadedTo = 0;
  #loading = false;
  /** The credit that the last checkpoint held. */
  #recordedCredit = 0;

  constructor(lane: number, name: LaneName, host: ReceiverHost & { journal: Journal }) {
    super(lane, name, host);
    this.log = RECEIVER_PREFIX + lane;
    this.#journal = host.journal;
  }

  override get finished(): boolean {
    return this.endArrived && this.#committed.credit === this.received;
  }

  /** Even after a close: the sender has let go of these, so nobody else has them. */
  override get hasUnread(): boolean {
    return this.position < this.arrived || (this.endArrived && !this.ended);
  }

  get hasUnfinished(): boolean {
    return this.#finishedPosition < this.arrived;
  }

  get isInMemory(): boolean {
    return this.#loadedTo === this.received;
  }

  /** The whole messages that have arrived. */
  get arrivedCount(): number {
    return this.arrived;
  }

  restore(record: ReceiverRecord): void {
    this.received = record.received;
    this.arrived = record.arrived;
    this.nextFirst = record.nextFirst;
    this.missing = record.missing;
    this.endArrived = record.endArrived;
    this.broken = record.broken;
    this.position = this.#finishedPosition = record.position;
    this.dropped = this.#finishedDropped = record.dropped;
    this.credit = this.#loadedTo = this.#recordedCredit = record.credit;
    this.hold(record.unread);
    this.assumeCommitted();
    this.ended = this.finished;
  }

  /** For a session's last words, which are held back until they are true. */
  assumeCommitted(): void {
    this.#committed = this.#positions();
  }

  checkpoint(): () => void {
    const { name, received, arrived, nextFirst, missing, endArrived, broken, credit, unread } =
      this;
    const record: ReceiverRecord = {
      name,
      received,
      arrived,
      nextFirst,
      missing,
      endArrived,
      broken,
      position: this.#finishedPosition,
      dropped: this.#finishedDropped,
      credit,
      unread,
    };
    this.#journal.record(this.log, this.forgotten ? undefined : record);
    if (credit > this.#recordedCredit) this.#journal.remove(this.log, this.#recordedCredit, credit);
    this.#recordedCredit = credit;
    const positions = this.#positions();
    return () => {
      if (this.forgotten || positions.received < this.#committed.received) return;
      this.#committed = positions;
      this.host.moved(this, true);
      this.onReadable?.();
    };
  }

  override announce(): Positions {
    return this.#committed;
  }

  /** Every commit is acknowledged at once anyway. */
  override want(): void {}

  override take(transform?: (value: unknown) => unknown): unknown {
    this.finishTaken();
    const value = super.take(transform);
    if (value === NOTHING) this.#loadPage();
    return value;
  }

  /** Marks the message that the application last took as finished. */
  finishTaken(): void {
    if (this.#finishedPosition === this.position) return;
    this.#finishedPosition = this.position;
    this.#finishedDropped = this.dropped;
    if (this.#lastBatch) super.finishBatch(this.#lastBatch);
    this.#lastBatch = undefined;
    const awaited = this.credit - this.#recordedCredit >= this.budget.agreed.windowBytes >> 3;
    this.#journal.touch(this, awaited || this.ended);
  }

  /** Offers the unfinished message again, decoded afresh from the store. */
  retake(): void {
    if (this.#finishedPosition === this.position) return;
    this.position = this.#finishedPosition;
    this.dropped = this.#finishedDropped;
    this.#lastBatch = undefined;
    this.#loadedTo = this.credit;
    this.clear();
  }

  /** Frees the memory of a session that has ended. What is unread is paged back in on demand. */
  unload(): void {
    this.rest();
    if (!this.hasUnread) return;
    this.#loadedTo = this.#lastBatch?.end ?? this.credit;
    this.clear();
  }

  override stop(): void {
    this.stopped = true;
    this.onReadable?.();
  }

  protected override accepted(header: DataHeader, frame: RawFrame, previous: number): void {
    const length = frame.end - frame.start;
    const copy = Slab.take(length);
    copyBytes(frame.bytes, frame.start, frame.end, copy.bytes, 0);
    this.#journal.append(this.log, header.offset, copy, 0, length);
    copy.release();
    this.#journal.touch(this, true);
    if (this.#loadedTo === previous) this.#enqueue(header, frame);
  }

  protected override advanced(): void {}

  protected override finishBatch(batch: Batch): void {
    this.#lastBatch = batch;
  }

  protected override isCommitted(offset: number): boolean {
    return offset <= this.#committed.received;
  }

  #positions(): Positions {
    return { received: this.received, acknowledged: this.arrived, credit: this.credit };
  }

  #enqueue(header: DataHeader, frame: RawFrame): void {
    this.#loadedTo = header.offset + costOf(frame);
    this.enqueue(header, frame);
    if (this.ended) this.#journal.touch(this, true);
  }

  #loadPage(): void {
    const from = this.#loadedTo;
    if (from >= this.#committed.received) return;
    if (this.endArrived && this.position === this.arrived && this.isCommitted(this.received)) {
      // Only the end is left. It needs no reading, and a session with nothing else may be erased.
      this.credit = this.#loadedTo = this.received;
      this.ended = true;
      return this.#journal.touch(this, true);
    }
    if (this.#loading) return;
    this.#loading = true;
    this.#journal.keeper.read(this.log, from, (entries) => {
      this.#loading = false;
      const needed = from === this.#loadedTo;
      for (const bytes of needed ? entries : []) {
        const frame = { bytes, start: 0, end: bytes.length };
        this.#enqueue(readDataHeader(frame), frame);
      }
      this.onReadable?.();
      return needed;
    });
  }
}
