import { type DataHeader, frameOf, type RawFrame, readDataHeader } from "../codec/frame.ts";
import { copyBytes, Slab } from "../codec/slab.ts";
import { costOf, type Positions } from "../session/lanes/lane.ts";
import type { ReceiverLog } from "../session/lanes/logs.ts";
import type { Receiver } from "../session/lanes/receiver.ts";
import type { Recorded } from "./journal.ts";
import type { LaneLogs } from "./lane_logs.ts";
import { RECEIVER_PREFIX } from "./records.ts";
import { saveReceiver } from "./saved_lanes.ts";

/**
 * A receiver's record and frames in the store. A message is acknowledged, and offered to the
 * application, once it is committed. Credit moves only when the application has finished with it.
 *
 * A channel's loop has finished a message when it asks for the next. Leaving the loop does not finish
 * it, since that may be a throw.
 */
export class InLog implements ReceiverLog, Recorded {
  readonly name: string;
  readonly receiver: Receiver;
  /** Whether a channel's loop is working on a message. */
  isWorking = false;
  /** Set once the session has forgotten the lane, so that the store does too. */
  forgotten = false;
  committed: Positions;
  readonly #logs: LaneLogs;
  /** The receiver's `position` and `dropped` after the last message that was finished. */
  #position: number;
  #dropped: number;
  /** The same, just before the message that the loop has. */
  #beforeTaken: { position: number; dropped: number } | undefined;
  /** Frames from here on are in the store alone. */
  #loadedTo: number;
  #loading = false;
  /** The credit that the last checkpoint held. */
  #recordedCredit: number;

  constructor(receiver: Receiver, logs: LaneLogs) {
    this.name = RECEIVER_PREFIX + receiver.lane;
    this.receiver = receiver;
    this.#logs = logs;
    this.committed = this.positions();
    this.#position = receiver.position;
    this.#dropped = receiver.dropped;
    this.#loadedTo = this.#recordedCredit = receiver.credit;
  }

  get isOpen(): boolean {
    return this.#logs.committer.active;
  }

  get isPaused(): boolean {
    return this.receiver.kind === "channel" && this.#logs.onLoopRested !== undefined;
  }

  get hasUnfinished(): boolean {
    return this.#position < this.receiver.arrivals.arrived;
  }

  /** The first message that is not finished. */
  get position(): number {
    return this.#position;
  }

  get bytesInStoreOnly(): number {
    return Math.min(this.receiver.unreadBytes, this.receiver.arrivals.received - this.#loadedTo);
  }

  get isInMemory(): boolean {
    return this.#loadedTo === this.receiver.arrivals.received;
  }

  /** Where the lane will stand once the next commit has succeeded. */
  positions(): Positions {
    const { arrivals: { received, arrived }, credit } = this.receiver;
    return { received, acknowledged: arrived, credit };
  }

  add(header: DataHeader, frame: RawFrame, previous: number): void {
    const length = frame.end - frame.start;
    const copy = Slab.take(length);
    copyBytes(frame.bytes, frame.start, frame.end, copy.bytes, 0);
    this.#logs.committer.journal.append(this.name, header.offset, copy, 0, length);
    copy.release();
    this.changed(true);
    if (this.#loadedTo === previous) this.#enqueue(header, frame);
  }

  took(): void {
    const { kind, position, dropped } = this.receiver;
    if (kind !== "channel") return;
    this.#beforeTaken = { position: position - 1, dropped };
    this.isWorking = true;
  }

  left(): void {
    this.isWorking = false;
    this.#logs.onLoopRested?.();
  }

  /** Leaves the loop's message unfinished. */
  putBack(): void {
    this.#beforeTaken = undefined;
    this.left();
  }

  finishAll(): void {
    this.putBack();
    this.finishTaken();
  }

  finishTaken(): void {
    const { receiver } = this;
    const { position, dropped } = this.#beforeTaken ?? receiver;
    if (this.#position === position) return;
    this.#position = position;
    this.#dropped = dropped;
    receiver.finishUpTo(position);
    // The sender may be waiting for an eighth of a window.
    const { windowBytes } = this.#logs.life.lanes.budget.agreed;
    this.changed(receiver.credit - this.#recordedCredit >= windowBytes >> 3 || receiver.ended);
  }

  /** Offers the unfinished messages again, decoded afresh from the store. */
  retake(): void {
    this.putBack();
    if (this.#position === this.receiver.position) return;
    this.#loadedTo = this.receiver.rewind(this.#position, this.#dropped);
  }

  /** Frees the memory of a session that has ended. What is unread is read back on demand. */
  unload(): void {
    this.receiver.rest();
    if (this.receiver.hasUnread) this.#loadedTo = this.receiver.unload();
  }

  loadMore(): void {
    const { receiver, committed } = this;
    const { received, arrived, endArrived } = receiver.arrivals;
    const from = this.#loadedTo;
    if (from >= committed.received) return;
    if (endArrived && this.#position === arrived && received === committed.received) {
      // Only the end is left. It needs no reading, and a session with nothing else may be erased.
      receiver.credit = this.#loadedTo = received;
      receiver.ended = true;
      return this.changed(true);
    }
    if (this.#loading) return;
    this.#loading = true;
    this.#logs.committer.read(this.name, from, this.#logs.pageBytes, (entries) => {
      this.#loading = false;
      const needed = from === this.#loadedTo;
      if (needed) {
        for (const frame of entries.map(frameOf)) this.#enqueue(readDataHeader(frame), frame);
      }
      receiver.reader?.poll();
      return needed;
    });
  }

  changed(urgent: boolean): void {
    this.#logs.committer.journal.touch(this, urgent);
  }

  checkpoint(): () => void {
    const { receiver, name } = this;
    const { life, committer: { journal } } = this.#logs;
    const positions = this.positions();
    const { credit } = positions;
    const saved = { ...saveReceiver(receiver), position: this.#position, dropped: this.#dropped };
    journal.record(name, this.forgotten ? undefined : saved);
    if (credit > this.#recordedCredit) journal.remove(name, this.#recordedCredit, credit);
    this.#recordedCredit = credit;
    return () => {
      // The end of the session may have put the positions ahead of this commit.
      if (this.forgotten || positions.received < this.committed.received) return;
      this.committed = positions;
      life.lanes.moved(receiver, true);
      receiver.reader?.poll();
    };
  }

  #enqueue(header: DataHeader, frame: RawFrame): void {
    this.#loadedTo = header.offset + costOf(frame);
    this.receiver.enqueue(header, frame);
    if (this.receiver.ended) this.changed(true);
  }
}
