import { ValueReader } from "../../codec/decode.ts";
import {
  DATA_HEADER_BYTES,
  type DataHeader,
  FrameType,
  LOSSY,
  messagesIn,
  type RawFrame,
} from "../../codec/frame.ts";
import { copyBytes } from "../../codec/slab.ts";
import { count, ProtocolError } from "../../errors.ts";
import { MIN_PART_BYTES, STREAM_WINDOW_BYTES } from "../../limits.ts";
import { type Budget, sessionBytes } from "./budget.ts";
import { chargeOf, costOf, kindOf, type LaneName, payloadBytes, type Positions } from "./lane.ts";
import { ReceiveBuffer } from "./receive_buffer.ts";

/** What `take` returns when no message is ready, since `undefined` is a message. */
export const NOTHING: unique symbol = Symbol("nothing");

export interface ReceiverHost {
  readonly budget: Budget;
  readonly peerStopped: boolean;
  /** The lane's positions have moved. It is urgent if the sender waits to hear so. */
  moved(receiver: Receiver, urgent: boolean): void;
}

/** A frame's messages, or one split message, or the lane's end. */
export interface Batch {
  first: number;
  count: number;
  bytes: Uint8Array | undefined;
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
  /** Messages handed to the application, plus the dropped ones before them. */
  position = 0;
  dropped = 0;
  /** Whether there will be nothing more to take. */
  ended = false;
  /** Whether the sender said that its stream stopped short. */
  broken = false;
  /** Whether it is in the scheduler's queue. */
  scheduled = false;
  /** On the calls lane, how many items the message that `take` last returned has. */
  lastItems = 0;
  /** Called when `take` may have something new to say. */
  onReadable: (() => void) | undefined;

  protected readonly host: ReceiverHost;
  protected readonly budget: Budget;
  /** The offset after the frames that have arrived, and the whole messages in them. */
  protected received = 0;
  protected arrived = 0;
  /** The `first` that the next frame has, unless messages were dropped. */
  protected nextFirst = 0;
  /** The bytes that a split message still lacks. */
  protected missing = 0;
  protected endArrived = false;
  protected credit = 0;
  protected stopped = false;
  /** The window's share of the frames past `credit`. */
  protected unread = 0;
  /** The sender waits to hear that this many messages have been taken. */
  #wanted = Infinity;
  #announcedCredit = 0;
  readonly #buffer = new ReceiveBuffer();
  readonly #reader = new ValueReader();
  #current: Batch | undefined;
  #oldest: Batch | undefined;
  #newest: Batch | undefined;
  #joining: Batch | undefined;

  constructor(lane: number, name: LaneName, host: ReceiverHost) {
    this.lane = lane;
    this.name = name;
    this.host = host;
    this.budget = host.budget;
  }

  /** Whether the sender may be told that the lane has been read to its end. */
  get finished(): boolean {
    return this.endArrived && this.credit === this.received;
  }

  get hasUnread(): boolean {
    return this.position < this.arrived && !this.stopped;
  }

  /** The encoded size of the message that `take` last returned. */
  get lastSize(): number {
    return this.#reader.lastSize;
  }

  /** The positions, for an acknowledgement that is about to be sent. */
  announce(): Positions {
    this.#announcedCredit = this.credit;
    return { received: this.received, acknowledged: this.position, credit: this.credit };
  }

  want(position: number): void {
    this.#wanted = position;
    if (this.scheduled) this.advanced();
  }

  /** Takes a data frame from the link, and returns whether it was new. */
  accept(header: DataHeader, frame: RawFrame): boolean {
    if (header.offset < this.received || this.stopped) return false;
    this.#check(header, frame);
    const kind = kindOf(header);
    const length = payloadBytes(frame);
    const previous = this.received;
    this.hold(chargeOf(header, frame));
    this.received = header.offset + costOf(frame);
    this.nextFirst = header.first + messagesIn(header, length);
    if (this.nextFirst > header.first) this.arrived = this.nextFirst;
    this.missing = kind === FrameType.HEAD || kind === FrameType.MORE ? header.count - length : 0;
    this.endArrived = kind === FrameType.END;
    this.broken = this.endArrived && header.count === 1;
    this.accepted(header, frame, previous);
    return true;
  }

  /**
   * Hands over the next message. If this throws, whether `ProtocolError` for its bytes or from
   * `transform`, the message is not acknowledged and the lane must be stopped.
   */
  take(transform?: (value: unknown) => unknown): unknown {
    const batch = this.#current ?? this.#startBatch();
    if (!batch) return NOTHING;
    const reader = this.#reader;
    let value = reader.next();
    const last = reader.done;
    if (last !== (this.position + 1 === batch.first + batch.count)) {
      throw this.#violation("holds another number of messages than it says");
    }
    const { budget } = this;
    if (reader.lastSize > budget.own.maxMessageBytes && this.name !== null) {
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
    if (this.name === null) this.lastItems = reader.lastItems;
    if (last) this.finishBatch(batch);
    if (last || !this.scheduled || this.position >= this.#wanted || this.host.peerStopped) {
      this.advanced();
    }
    return value;
  }

  /** Lets go of spare space. */
  rest(): void {
    this.#buffer.rest();
  }

  /** Reads no more. What has not been taken stays unacknowledged, so the sender gets it back. */
  stop(): void {
    this.stopped = this.ended = true;
    this.clear();
    this.hold(-this.unread);
    this.host.moved(this, true);
    this.onReadable?.();
  }

  /** `_previous` is where the lane stood before this frame. */
  protected accepted(header: DataHeader, frame: RawFrame, _previous: number): void {
    this.enqueue(header, frame);
    this.advanced();
    this.onReadable?.();
  }

  protected advanced(): void {
    const { windowBytes } = this.budget.agreed;
    const window = typeof this.name === "number"
      ? Math.min(windowBytes, STREAM_WINDOW_BYTES)
      : windowBytes;
    const awaited = this.position >= this.#wanted;
    if (awaited) this.#wanted = Infinity;
    // A sender with a full window never has to ask, because a quarter of it is always news.
    this.host.moved(
      this,
      awaited || this.finished || this.credit - this.#announcedCredit >= window / 4,
    );
  }

  /** Copies a frame out of the link's scratch space. That is the only copy that it gets. */
  protected enqueue(header: DataHeader, frame: RawFrame): void {
    const kind = kindOf(header);
    const batch = this.#joining ?? this.#newBatch(header, frame);
    batch.end = header.offset + costOf(frame);
    if (kind === FrameType.HEAD || kind === FrameType.MORE) {
      const whole = batch.bytes!;
      copyBytes(
        frame.bytes,
        frame.start + DATA_HEADER_BYTES,
        frame.end,
        whole,
        whole.length - header.count,
      );
      this.#joining = header.count > payloadBytes(frame) ? batch : undefined;
      if (this.#joining) return;
    }
    if (this.#newest) this.#newest.next = batch;
    else this.#oldest = batch;
    this.#newest = batch;
    this.#reachEnd();
  }

  /** Passes the lane's end, if that is all that is left. */
  #reachEnd(): void {
    const batch = this.#oldest;
    if (this.#current || !batch || batch.bytes) return;
    this.#oldest = this.#newest = undefined;
    this.credit = batch.end;
    this.ended = true;
  }

  /** Whether the application may have the messages before this offset. */
  protected isCommitted(_offset: number): boolean {
    return true;
  }

  protected clear(): void {
    this.#current =
      this.#oldest =
      this.#newest =
      this.#joining =
        undefined;
    this.#reader.load();
  }

  #newBatch(header: DataHeader, frame: RawFrame): Batch {
    const kind = kindOf(header);
    const charge = chargeOf(header, frame);
    let bytes: Uint8Array | undefined;
    if (kind === FrameType.MESSAGES) {
      bytes = this.#buffer.keep(frame, header.count, this.budget.agreed.windowBytes);
    } else if (kind === FrameType.HEAD) bytes = new Uint8Array(header.count);
    const messages = kind === FrameType.MESSAGES ? header.count : 1;
    return { first: header.first, count: messages, bytes, charge, end: 0, next: undefined };
  }

  #startBatch(): Batch | undefined {
    const batch = this.#oldest;
    if (!batch?.bytes || !this.isCommitted(batch.end)) return;
    this.#oldest = batch.next;
    if (!batch.next) this.#newest = undefined;
    this.#reader.load(batch.bytes);
    // After a restart, the application may have finished with part of the frame.
    for (let skip = this.position - batch.first; skip > 0; skip--) this.#reader.next();
    this.dropped += Math.max(0, batch.first - this.position);
    this.position = Math.max(batch.first, this.position);
    return this.#current = batch;
  }

  protected finishBatch(batch: Batch): void {
    this.#current = undefined;
    this.#reader.load();
    this.hold(-batch.charge);
    this.credit = batch.end;
    this.#reachEnd();
  }

  protected hold(bytes: number): void {
    this.unread += bytes;
    this.budget.unread.add(bytes);
  }

  #check(header: DataHeader, frame: RawFrame): void {
    const kind = kindOf(header);
    const length = payloadBytes(frame);
    if (this.endArrived) throw this.#violation("comes after the end");
    if (kind === FrameType.END && this.name === null) throw this.#violation("ends the calls lane");
    const follows = header.offset === this.received && header.first === this.nextFirst;
    const skips = header.type & LOSSY && header.first > this.nextFirst && this.missing === 0 &&
      kind !== FrameType.END;
    if (!follows && !skips) {
      throw this.#violation(
        `starts at offset ${count(header.offset)}, not ${count(this.received)}`,
      );
    }
    if (
      header.offset + costOf(frame) + header.count > Number.MAX_SAFE_INTEGER ||
      header.first > header.offset
    ) {
      throw this.#violation("has an impossible position");
    }
    if (!isWellFormed(kind, header.count, length, this.missing)) {
      throw this.#violation("has the wrong length");
    }
    if (kind === FrameType.HEAD) this.#checkSize(header.count);
    const { own, unread } = this.budget;
    const charge = chargeOf(header, frame);
    if (charge === 0) return;
    if (this.unread > 0 && this.unread + charge > own.windowBytes) {
      throw this.#violation("is outside the window");
    }
    // After a resume the sender can undercount split messages, though never by as much again.
    if (unread.bytes + charge > 2 * sessionBytes(own)) {
      throw this.#violation("is over the session's limit");
    }
  }

  #checkSize(size: number): void {
    const limit = this.budget.own.maxMessageBytes;
    if (size > limit) {
      throw this.#violation(`has a message of ${count(size)} bytes; the limit is ${count(limit)}`);
    }
  }

  #violation(what: string): ProtocolError {
    return new ProtocolError(`a frame on lane ${this.lane} ${what}`);
  }
}

function isWellFormed(kind: number, declared: number, length: number, missing: number): boolean {
  if (kind === FrameType.MORE) {
    return missing > 0 && declared === missing && length <= missing &&
      length >= Math.min(missing, MIN_PART_BYTES);
  }
  if (missing > 0) return false;
  if (kind === FrameType.HEAD) return length >= MIN_PART_BYTES && length < declared;
  return kind === FrameType.END ? length === 0 : declared >= 1 && declared <= length;
}
