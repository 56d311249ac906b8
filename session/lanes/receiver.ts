import { ValueReader } from "../../codec/decode.ts";
import { DATA_HEADER_BYTES, type DataHeader, FrameType, type RawFrame } from "../../codec/frame.ts";
import { copyBytes } from "../../codec/slab.ts";
import { count, ProtocolError } from "../../errors.ts";
import {
  FRAME_COST,
  MAX_PAYLOAD_BYTES,
  REJECTION_BYTES,
  STREAM_WINDOW_BYTES,
} from "../../limits.ts";
import { Arrivals } from "./arrivals.ts";
import { type Budget, sessionBytes } from "./budget.ts";
import { chargeOf, costOf, dataTypeOf, kindOfLane, payloadBytes } from "./lane.ts";
import type { LaneKind, LaneName, Positions } from "./lane.ts";
import type { Lanes } from "./lanes.ts";
import type { ReceiverLog } from "./logs.ts";
import { ReceiveBuffer } from "./receive_buffer.ts";
import { Recycler } from "./recycler.ts";

/** What `take` returns when no message is ready, since `undefined` is a message. */
export const NOTHING: unique symbol = Symbol("nothing");

/** What a transform returns for a message that counts as taken, and that no loop gets. */
export const SKIP: unique symbol = Symbol("skip");

/** A frame's messages, or one split message, or the lane's end. */
interface Batch {
  first: number;
  count: number;
  bytes: Uint8Array | undefined;
  /** The whole buffer that they are in, if that may be used again. */
  buffer: Uint8Array | undefined;
  charge: number;
  /** The offset after it. */
  end: number;
  next: Batch | undefined;
}

/**
 * The receiving end of a lane. Messages wait as bytes, which are what the window counts, and are
 * decoded when the application takes them.
 */
export class Receiver {
  readonly lane: number;
  readonly name: LaneName;
  readonly kind: LaneKind;
  readonly arrivals: Arrivals = new Arrivals();
  /** Present if the session has a store. A message is then finished when the next is asked for. */
  log: ReceiverLog | undefined;
  /** The offset that the application has read to. */
  credit = 0;
  /** The window's share of the frames past `credit`. Only `hold` changes it. */
  unreadBytes = 0;
  /** Messages handed to the application, plus the dropped ones before them. */
  position = 0;
  dropped = 0;
  /** Whether there will be nothing more to take. */
  ended = false;
  /** Whether it is in the scheduler's queue. */
  scheduled = false;
  /** Of the message that `take` last returned: its encoded size, and on the calls lane its items. */
  lastSize = 0;
  lastItems = 0;
  /** Is told when `take` may have something new to say. */
  reader: { poll(): void } | undefined;

  /** Present while its loop lets the memory of payloads be used again. */
  #recycler: Recycler | undefined;
  readonly #lanes: Lanes;
  readonly #budget: Budget;
  #stopped = false;
  /** The sender waits to hear that this many messages have been taken. */
  #wanted: number | undefined;
  #announcedCredit = 0;
  /** The offset after the last frame that was not marked `UNHURRIED`. */
  #hurriedTo = 0;
  /** Up to this position, taking a message needs no check and is news to nobody. */
  #plainUntil = 0;
  /** Present from a frame's arrival until the lane is quiet. */
  #buffer: ReceiveBuffer | undefined;
  /** The batch that is being taken, and its values. */
  #current: Batch | undefined;
  #values: ValueReader | undefined;
  #oldest: Batch | undefined;
  #newest: Batch | undefined;
  #joining: Batch | undefined;
  /** With a log, the batches that have been taken to their ends and are not finished. */
  #taken: Batch[] | undefined;

  constructor(lane: number, name: LaneName, lanes: Lanes) {
    this.lane = lane;
    this.name = name;
    this.kind = kindOfLane(name);
    this.#lanes = lanes;
    this.#budget = lanes.budget;
  }

  /** Whether the sender may be told that the lane has been read to its end. */
  get finished(): boolean {
    const { endArrived, received } = this.arrivals;
    return endArrived && (this.log?.committed ?? this).credit === received;
  }

  /** Whether there is more to wait for, now that `take` has nothing. */
  get hasUnread(): boolean {
    const { arrived, endArrived } = this.arrivals;
    if (!this.log) return this.position < arrived && !this.#stopped;
    // Stored messages are offered even after a close, because the sender has let go of them.
    return this.log.isOpen && (this.position < arrived || (endArrived && !this.ended));
  }

  /** Whether all that it has yet to acknowledge may wait for a heartbeat. */
  get isUnhurried(): boolean {
    return this.#announcedCredit >= this.#hurriedTo;
  }

  /** In a transform, a copy of its message's bytes. */
  copyLast(): Uint8Array {
    const { consumed, lastSize } = this.#values!;
    return this.#current!.bytes!.slice(consumed - lastSize, consumed);
  }

  /** The positions, for an acknowledgement that is about to be sent. */
  announce(): Positions {
    const credit = this.#announcedCredit = this.credit;
    this.endPlainRun();
    const { received } = this.arrivals;
    return this.log?.committed ?? { received, acknowledged: this.position, credit };
  }

  want(position: number): void {
    this.#wanted = position;
    this.endPlainRun();
    if (this.scheduled) this.#advanced();
  }

  /** Takes a data frame from the link, and returns whether it was new. */
  accept(header: DataHeader, frame: RawFrame, isHurried: boolean): boolean {
    const previous = this.arrivals.received;
    if (header.offset + costOf(frame) <= previous || this.#stopped) return false;
    this.#check(header, frame);
    this.hold(chargeOf(header, frame));
    this.arrivals.add(header, frame);
    if (isHurried) this.#hurriedTo = this.arrivals.received;
    if (this.log) this.log.add(header, frame, previous);
    else {
      this.enqueue(header, frame);
      this.#advanced();
      this.reader?.poll();
    }
    return true;
  }

  /**
   * Hands over the next message. If this throws `ProtocolError` for its bytes, the message is not
   * acknowledged and the lane must be stopped.
   */
  take(transform?: (value: unknown) => unknown): unknown {
    this.log?.finishTaken();
    const batch = this.#current ?? this.#startBatch();
    if (!batch) return NOTHING;
    const reader = this.#values!;
    let value = reader.next();
    const last = reader.done;
    if (last !== (this.position + 1 === batch.first + batch.count)) throw this.#miscounted();
    const budget = this.#budget;
    if (reader.lastSize > budget.own.maxMessageBytes && this.kind !== "calls") {
      this.#checkSize(reader.lastSize);
    }
    if (transform) {
      value = transform(value);
      // The transform may have closed the session.
      if (this.#current !== batch) return NOTHING;
    }
    this.position++;
    budget.receivedMessages++;
    budget.receivedBytes += reader.lastSize;
    this.lastSize = reader.lastSize;
    if (this.kind === "calls") this.lastItems = reader.lastItems;
    if (last) this.#endBatch(batch);
    const wanted = this.#wanted ?? Infinity;
    if (last || !this.scheduled || this.position >= wanted || this.#lanes.life.peerClosing) {
      this.#advanced();
    }
    if (this.#current === batch && this.#isPlain(batch)) {
      this.#plainUntil = Math.min(batch.first + batch.count, this.#wanted ?? Infinity) - 1;
    }
    return value;
  }

  /** Like `take` in the middle of a frame, with fewer steps. Elsewhere it returns `NOTHING`. */
  takePlain(): unknown {
    if (this.position >= this.#plainUntil) return NOTHING;
    const reader = this.#values!;
    const value = reader.next();
    if (reader.done) throw this.#miscounted();
    this.position++;
    this.#budget.receivedMessages++;
    this.#budget.receivedBytes += reader.lastSize;
    return value;
  }

  /**
   * Adds the messages that are ready to `taken`, as `take` would give them, until it has `most` or
   * has added about `mostBytes`, or a `SKIP`. Returns the bytes that it added.
   */
  takeMore(
    taken: unknown[],
    most: number,
    mostBytes: number,
    { transform, signal }: { transform?: (value: unknown) => unknown; signal?: AbortSignal },
  ): number {
    const budget = this.#budget;
    const start = budget.receivedBytes;
    const stop = start + mostBytes;
    while (taken.length < most && budget.receivedBytes < stop && !signal?.aborted) {
      const plain = Math.min(this.#plainUntil - this.position, most - taken.length - 1);
      if (plain > 0 && !transform) {
        const reader = this.#values!;
        const before = { length: taken.length, bytes: reader.consumed };
        try {
          reader.readInto(taken, plain);
        } finally {
          this.position += taken.length - before.length;
          budget.receivedMessages += taken.length - before.length;
          budget.receivedBytes += reader.consumed - before.bytes;
        }
        if (reader.done) throw this.#miscounted();
      }
      const value = this.take(transform);
      if (value === NOTHING) break;
      taken.push(value);
      if (value === SKIP) break;
    }
    return budget.receivedBytes - start;
  }

  /** With a log: the application has finished with this many messages. */
  finishUpTo(position: number): void {
    for (let batch; (batch = this.#taken?.[0]) && batch.first + batch.count <= position;) {
      this.#finishBatch(this.#taken!.shift()!);
    }
  }

  /** The next message goes through `take`, which checks it and tells the peer. */
  endPlainRun(): void {
    this.#plainUntil = 0;
  }

  /** Lets go of spare space. */
  rest(): void {
    this.#buffer?.release();
    this.#buffer = undefined;
    this.#recycler?.rest();
  }

  /** Whether the messages that are taken from now on may be written over, after `reuseTaken`. */
  setReuse(mayReuse: boolean): void {
    this.keepTaken();
    this.#recycler?.rest();
    this.#recycler = mayReuse ? new Recycler(this.#budget) : undefined;
  }

  /** The application may keep what has been taken so far. */
  keepTaken(): void {
    if (this.#current) this.#current.buffer = undefined;
    if (this.#recycler) this.#recycler.spent = [];
  }

  /** The application has done with what has been taken. A finished lane keeps no spare space. */
  reuseTaken(): void {
    if (!this.finished) this.#recycler?.release();
  }

  /** Reads no more. What is not taken or stored stays unacknowledged, so the sender gets it back. */
  stop(): void {
    this.#stopped = true;
    if (!this.log) {
      this.ended = true;
      this.unload();
      this.hold(-this.unreadBytes);
      this.#lanes.moved(this, true);
    }
    this.reader?.poll();
  }

  /** Forgets the messages in memory, and returns the offset of the first frame that it needs back. */
  unload(): number {
    this.#current = this.#values = this.#joining = undefined;
    this.endPlainRun();
    this.#oldest = this.#newest = undefined;
    return this.#taken?.at(-1)?.end ?? this.credit;
  }

  /** Goes back to a message that has not been finished. Returns what `unload` does. */
  rewind(position: number, dropped: number): number {
    this.position = position;
    this.dropped = dropped;
    this.#taken = undefined;
    return this.unload();
  }

  /** Copies a frame out of the link's scratch space. That is the only copy that it gets. */
  enqueue(header: DataHeader, frame: RawFrame): void {
    const type = dataTypeOf(header);
    const batch = this.#joining ?? this.#newBatch(header, frame);
    batch.end = header.offset + costOf(frame);
    if (type === FrameType.HEAD || type === FrameType.MORE) {
      const whole = batch.bytes!;
      const start = frame.start + DATA_HEADER_BYTES;
      copyBytes(frame.bytes, start, frame.end, whole, whole.length - header.count);
      this.#joining = header.count > payloadBytes(frame) ? batch : undefined;
      if (this.#joining) return;
    }
    if (this.#newest) this.#newest.next = batch;
    else this.#oldest = batch;
    this.#newest = batch;
    this.#reachEnd();
  }

  #isPlain({ bytes }: Batch): boolean {
    return !this.log && this.scheduled && !this.#lanes.life.peerClosing &&
      bytes!.length <= this.#budget.own.maxMessageBytes;
  }

  #endBatch(batch: Batch): void {
    this.#current = this.#values = undefined;
    if (batch.buffer) this.#recycler?.spent.push(batch.buffer);
    if (!this.log) return this.#finishBatch(batch);
    batch.bytes = batch.buffer = batch.next = undefined;
    (this.#taken ??= []).push(batch);
  }

  /** Gives a batch's share of the window back. */
  #finishBatch(batch: Batch): void {
    this.hold(-batch.charge);
    this.credit = batch.end;
    this.#reachEnd();
  }

  #advanced(): void {
    // A log acknowledges at each commit, and at no other time.
    if (this.log) return;
    const { windowBytes } = this.#budget.agreed;
    const window = this.kind === "stream"
      ? Math.min(windowBytes, STREAM_WINDOW_BYTES)
      : windowBytes;
    const awaited = this.position >= (this.#wanted ?? Infinity);
    if (awaited) this.#wanted = undefined;
    // Each quarter of a window is reported at once, so a sender whose window is full need not ask.
    const freed = this.credit - this.#announcedCredit >= window / 4;
    this.#lanes.moved(this, awaited || this.finished || freed);
  }

  /** Passes the lane's end, if that is all that is left. */
  #reachEnd(): void {
    const batch = this.#oldest;
    if (this.#current || this.#taken?.length || !batch || batch.bytes) return;
    this.#oldest = this.#newest = undefined;
    this.credit = batch.end;
    this.ended = true;
  }

  #newBatch(header: DataHeader, frame: RawFrame): Batch {
    const type = dataTypeOf(header);
    const charge = chargeOf(header, frame);
    const length = type === FrameType.HEAD ? header.count : payloadBytes(frame);
    const buffer = this.#recycler?.take(length);
    let bytes = buffer?.subarray(0, length);
    if (type === FrameType.HEAD) bytes ??= new Uint8Array(length);
    else if (bytes) copyBytes(frame.bytes, frame.end - length, frame.end, bytes, 0);
    else if (type === FrameType.MESSAGES) {
      bytes = (this.#buffer ??= new ReceiveBuffer(this.#budget)).keep(frame, header.count);
    }
    const messages = type === FrameType.MESSAGES ? header.count : 1;
    return { first: header.first, count: messages, bytes, buffer, charge, end: 0, next: undefined };
  }

  #startBatch(): Batch | undefined {
    const batch = this.#oldest;
    if (!batch?.bytes || (this.log && batch.end > this.log.committed.received)) {
      this.log?.loadMore();
      return;
    }
    this.#oldest = batch.next;
    if (!batch.next) this.#newest = undefined;
    const reader = this.#values = new ValueReader(batch.bytes);
    // After a restart, the application may have finished with part of the frame.
    for (let skip = this.position - batch.first; skip > 0; skip--) reader.next();
    this.dropped += Math.max(0, batch.first - this.position);
    this.position = Math.max(batch.first, this.position);
    return this.#current = batch;
  }

  hold(bytes: number): void {
    this.unreadBytes += bytes;
    this.#budget.addUnread(bytes);
  }

  #check(header: DataHeader, frame: RawFrame): void {
    const type = dataTypeOf(header);
    if (type === FrameType.END && this.kind === "calls") {
      throw this.#violation("ends the calls lane");
    }
    const fault = this.arrivals.faultOf(header, frame);
    if (fault) throw this.#violation(fault);
    if (type === FrameType.HEAD) this.#checkSize(header.count);
    const { own, unread } = this.#budget;
    const charge = chargeOf(header, frame);
    if (charge === 0) return;
    if (this.unreadBytes > 0 && this.unreadBytes + charge > own.windowBytes) {
      throw this.#violation("is outside the window");
    }
    // After a resume the sender can undercount split messages, though never by as much again.
    const limit = sessionBytes(own);
    if (unread + charge > limit + Math.max(limit, FRAME_COST + MAX_PAYLOAD_BYTES)) {
      throw this.#violation(`is over the session's ${count(limit)} bytes (maxSessionBytes)`);
    }
  }

  #checkSize(size: number): void {
    const limit = this.#budget.own.maxMessageBytes;
    if (size > limit + (this.kind === "calls" ? REJECTION_BYTES : 0)) {
      throw this.#violation(`has a message of ${count(size)} bytes; the limit is ${count(limit)}`);
    }
  }

  #miscounted(): ProtocolError {
    return this.#violation("holds another number of messages than it says");
  }

  #violation(what: string): ProtocolError {
    return new ProtocolError(`a frame on lane ${this.lane} ${what}`);
  }
}
