import {
  BYTE_STRING_HEAD_BYTES,
  type Destination,
  encodeBytesAt,
  encodeInto,
} from "../../codec/encode.ts";
import { FrameType } from "../../codec/frame.ts";
import { BufferFullError, count, ProtocolError } from "../../errors.ts";
import { FRAME_COST, MAX_PAYLOAD_BYTES, STREAM_WINDOW_BYTES } from "../../limits.ts";
import type { Budget } from "./budget.ts";
import { FrameWriter, lastOf, markLossy, type OutFrame } from "./frame_writer.ts";
import { costOf, kindOf, type LaneName, type Positions } from "./lane.ts";
import { PeerWindow } from "./peer_window.ts";
import { ProducerBuffer } from "./producer_buffer.ts";

/** The window bounds a sender's frames, so its buffers never evict by themselves. */
const NO_EVICTION = Number.MAX_SAFE_INTEGER;

export interface SenderHost {
  readonly budget: Budget;
  /** The lane has `bytes` more to transmit, or may now transmit what it held back. */
  sendable(sender: Sender, bytes: number): void;
  /** The lane's `wanted` has moved. */
  wanting(sender: Sender): void;
}

/**
 * The sending end of a lane. A frame is open, then queued, then transmitted, and is freed when its
 * last message is acknowledged.
 */
export class Sender implements Destination {
  readonly lane: number;
  readonly name: LaneName;
  /** Messages that the peer has acknowledged. Like every position, it counts dropped ones too. */
  acknowledged = 0;
  /** Messages of which the peer may have seen any part. */
  exposed = 0;
  /** Someone waits for this many messages to be acknowledged. */
  wanted = 0;
  dropped = 0;
  /** The cost of the frames that it keeps. */
  buffered = 0;
  /** No message that it keeps is larger. */
  largest = 0;
  ended = false;
  /** Whether the peer has read everything, the end included. */
  finished = false;
  /** Whether it is in the scheduler's queue. */
  scheduled = false;
  /** Where the latest message starts, for a caller that may have to take it back. */
  lastFrame: OutFrame | undefined;
  lastStart = 0;
  /** Called when `hasRoom`, `acknowledged` or `finished` may have changed. */
  onProgress: (() => void) | undefined;

  protected readonly host: SenderHost;
  protected readonly budget: Budget;
  protected readonly writer: FrameWriter;
  protected readonly queued: ProducerBuffer<OutFrame> = new ProducerBuffer(NO_EVICTION);
  protected readonly transmitted: ProducerBuffer<OutFrame> = new ProducerBuffer(NO_EVICTION);
  /** The offset after the last frame that the peer may have seen. */
  protected exposedOffset = 0;
  /** Runs of dropped messages that the acknowledgements have not passed: first, and last plus one. */
  protected gaps: [number, number][] = [];
  /** The IDs of the transmitted frames that this link has yet to carry, last first. */
  #resend: number[] = [];
  #transmittedBytes = 0;
  #untoldBytes = 0;
  #received = 0;
  readonly #peerWindow: PeerWindow;

  constructor(lane: number, name: LaneName, host: SenderHost) {
    this.lane = lane;
    this.name = name;
    this.host = host;
    this.budget = host.budget;
    // Calls stay outside the session's total, so that stalled channels cannot stop them.
    this.#peerWindow = new PeerWindow(name === null ? undefined : host.budget);
    this.writer = new FrameWriter(lane, (frame) => {
      if (kindOf(frame) !== FrameType.MESSAGES) this.hold(FRAME_COST);
      this.sealed(frame);
    });
  }

  /** Messages that it has accepted. */
  get position(): number {
    return this.writer.position;
  }

  /** Messages that it would hand back. */
  get undelivered(): number {
    const dropped = this.gaps.reduce((sum, [first, last]) => sum + last - first, 0);
    return this.position - this.acknowledged - dropped;
  }

  /** The commit that will hold the latest message. Without a store there is none to wait for. */
  get commitPoint(): number {
    return 0;
  }

  get commitsDone(): number {
    return 0;
  }

  get lossy(): boolean {
    return this.writer.lossy;
  }

  get hasRoom(): boolean {
    const { agreed, streamBytes, sessionBytes } = this.budget;
    if (typeof this.name !== "number") return this.buffered < agreed.windowBytes || this.lossy;
    // Streams cannot refuse an item, so when there are many they go one item at a time.
    if (streamBytes > sessionBytes / 2) return this.buffered === 0;
    return this.buffered < Math.min(agreed.windowBytes, STREAM_WINDOW_BYTES);
  }

  /** From now on, a full window drops the oldest messages that have not been transmitted. */
  dropOldest(): void {
    this.writer.seal();
    this.writer.lossy = true;
    for (const frame of this.queued) markLossy(frame);
  }

  /** Accepts a message and returns its encoded size, or throws and changes nothing. */
  append(value: unknown, maxBytes: number = this.budget.agreed.maxMessageBytes): number {
    const { budget, writer } = this;
    const frame = writer.open;
    const before = budget.sentBytes;
    encodeInto(value, this, maxBytes);
    const size = budget.sentBytes - before;
    if (writer.lossy) this.#shed();
    this.#untoldBytes += size;
    if (!frame || frame !== writer.open || isRound(frame.count)) this.#tell();
    return size;
  }

  /**
   * Accepts a byte payload if it joins a channel's open frame and leaves room in the window, or else
   * returns false. It does nothing that `append` would not, with fewer steps.
   */
  appendBytes(value: unknown): boolean {
    const { budget, writer } = this;
    const frame = writer.open;
    if (frame === undefined || !(value instanceof Uint8Array)) return false;
    const most = value.length + BYTE_STRING_HEAD_BYTES;
    const { windowBytes, maxMessageBytes } = budget.agreed;
    if (
      frame.end + most > writer.frameLimit || this.buffered + most >= windowBytes ||
      most > maxMessageBytes
    ) return false;
    if (budget.lastLane !== this.lane || budget.sending.bytes + most > budget.sessionBytes) {
      return false;
    }
    const size = encodeBytesAt(value, frame.bytes, frame.end);
    frame.end += size;
    writer.position++;
    this.#count(size, size);
    this.#untoldBytes += size;
    if (isRound(++frame.count)) this.#tell();
    return true;
  }

  /** Whether the message at this position may still be changed where it lies. */
  mayRewrite(position: number): boolean {
    return position >= this.exposed;
  }

  /** The messages that the peer may ever see, now that the session has ended or been suspended. */
  mayRunBefore(suspended: boolean): number {
    return suspended ? this.position : this.exposed;
  }

  reserve(size: number): void {
    const { budget, writer } = this;
    // Calls and streams wait for room before they append, and have no way to report a refusal.
    if (
      budget.sending.bytes - budget.streamBytes + size > budget.sessionBytes &&
      typeof this.name === "string"
    ) {
      this.admit(size);
    }
    if (budget.lastLane !== this.lane && typeof this.name === "string") {
      budget.lastLane = this.lane;
      budget.turn++;
    }
    // Several frames to a window, so that credit comes back and drops happen in small steps.
    const batchBytes = Math.min(MAX_PAYLOAD_BYTES, budget.agreed.windowBytes >> 3);
    const open = writer.open;
    const frame = this.lastFrame = writer.begin(size, batchBytes, budget.turn);
    this.lastStart = frame.end;
    this.#count(size, frame === open || size > MAX_PAYLOAD_BYTES ? size : size + FRAME_COST);
  }

  put(source: Uint8Array, start: number, end: number): void {
    this.writer.put(source, start, end);
  }

  /** A broken end tells the reader of a stream that it stopped short. */
  end(broken: boolean = false): void {
    if (this.ended) return;
    this.ended = true;
    this.writer.end(broken);
    this.host.sendable(this, 0);
  }

  /** Asks the peer not to delay its acknowledgements of what has been accepted so far. */
  want(position: number = this.position): void {
    if (position <= this.wanted) return;
    this.wanted = position;
    this.host.wanting(this);
  }

  /** Whether the frame that `peek` returns has been transmitted before. */
  get resending(): boolean {
    return this.#resend.length > 0;
  }

  /** The frame that goes next, if the peer has room for it. */
  peek(): OutFrame | undefined {
    const frame = this.resending ? this.transmitted.get(this.#resend.at(-1)!) : this.nextQueued();
    if (!frame) return;
    // A lossy lane leaves half of its window to the newest messages.
    const window = this.budget.agreed.windowBytes >> Number(this.lossy);
    if (this.#peerWindow.admits(frame, window)) return frame;
    this.want(this.exposed);
  }

  /** Records that the link takes the frame that `peek` returned. */
  advance(frame: OutFrame): void {
    if (this.#resend.pop() === undefined) {
      if (frame === this.writer.open) this.writer.seal();
      this.expose(frame);
    }
    this.#peerWindow.sent(frame);
  }

  /** Applies an acknowledgement, and returns whether any position moved. */
  acknowledge({ received, acknowledged, credit }: Positions): boolean {
    if (acknowledged < this.acknowledged || credit < this.#peerWindow.credit) {
      throw new ProtocolError(
        `the peer has lost messages that it acknowledged on lane ${this.lane}`,
      );
    }
    if (acknowledged > this.exposed || received > this.exposedOffset || credit > received) {
      throw new ProtocolError(`the peer acknowledged more than was sent on lane ${this.lane}`);
    }
    const moved = received > this.#received || acknowledged > this.acknowledged ||
      credit > this.#peerWindow.credit;
    this.#received = received;
    this.acknowledged = acknowledged;
    this.#peerWindow.credited(credit);
    this.finished = this.ended && credit === this.writer.offset;
    while (this.gaps.length > 0 && this.gaps[0][0] < acknowledged) this.gaps.shift();
    this.freeAcknowledged();
    if (this.peek()) this.host.sendable(this, 0);
    this.onProgress?.();
    return moved;
  }

  /** The positions of a peer that has read everything and forgotten the lane. */
  finalPositions(): Positions {
    if (!this.ended) throw new ProtocolError(`the peer has lost lane ${this.lane}`);
    return {
      received: this.writer.offset,
      acknowledged: this.position,
      credit: this.writer.offset,
    };
  }

  /** Starts a new link from where the peer's last acknowledgement says that it stands. */
  rewind(): void {
    this.#resend = [];
    for (const { offset } of this.transmitted) {
      if (offset >= this.#received) this.#resend.push(offset);
    }
    this.#resend.reverse();
    // Offsets count dropped frames too, which take no space at the peer.
    this.#peerWindow.rewind(this.#received, this.lossy ? this.budget.agreed.windowBytes : Infinity);
    this.scheduled = false;
  }

  /** The frames that hold undelivered messages, oldest first. None of them may be sent after this. */
  keptFrames(): OutFrame[] {
    this.writer.seal();
    return [...this.transmitted, ...this.queued];
  }

  /** Throws unless the lane may take a message that puts the session over its limit. */
  protected admit(size: number): void {
    if (this.lossy && this.buffered + size > this.budget.agreed.windowBytes) return;
    const { sending, sessionBytes } = this.budget;
    throw new BufferFullError(
      `the session holds ${count(sending.bytes)} undelivered bytes; the limit is ` +
        `${count(sessionBytes)} (await each send, and keep fewer channels with unread messages)`,
    );
  }

  protected sealed(frame: OutFrame): void {
    this.queued.push(frame.offset, frame);
  }

  /** The oldest frame that has never been transmitted, if it is committed. */
  protected nextQueued(): OutFrame | undefined {
    return this.queued.oldest ?? this.writer.open;
  }

  /** After a restart, counts the queued frames that the peer has already as transmitted. */
  protected skipReceived(): boolean {
    const { size } = this.queued;
    for (let frame; (frame = this.queued.oldest) && frame.offset < this.#received;) {
      this.expose(frame);
    }
    return this.queued.size < size;
  }

  /** Moves the oldest queued frame to the transmitted ones. */
  protected expose(frame: OutFrame): void {
    this.queued.evict();
    this.transmitted.push(frame.offset, frame);
    this.#transmittedBytes += costOf(frame);
    this.exposedOffset = Math.max(this.exposedOffset, frame.offset + costOf(frame));
    this.exposed = Math.max(this.exposed, lastOf(frame));
  }

  protected freeAcknowledged(): void {
    for (let frame; (frame = this.transmitted.oldest) && this.#isAcknowledged(frame);) {
      this.transmitted.evict();
      this.#transmittedBytes -= costOf(frame);
      this.free(frame);
    }
    // Only a peer that acknowledges what it has not received takes frames off this list.
    while (this.resending && !this.transmitted.get(this.#resend.at(-1)!)) this.#resend.pop();
    if (this.buffered > 0) return;
    this.writer.rest();
    this.lastFrame = undefined;
    this.largest = 0;
  }

  protected free(frame: OutFrame): void {
    this.hold(-costOf(frame));
    frame.slab.release();
  }

  protected hold(bytes: number): void {
    this.buffered += bytes;
    this.budget.sending.add(bytes);
    if (typeof this.name === "number") this.budget.streamBytes += bytes;
  }

  /** The scheduler knows of an open frame already, so it hears only now and then that it has grown. */
  #tell(): void {
    this.host.sendable(this, this.#untoldBytes);
    this.#untoldBytes = 0;
  }

  #count(size: number, cost: number): void {
    this.hold(cost);
    if (size > this.largest) this.largest = size;
    this.budget.sentMessages++;
    this.budget.sentBytes += size;
  }

  #isAcknowledged(frame: OutFrame): boolean {
    return kindOf(frame) === FrameType.END ? this.finished : this.acknowledged >= lastOf(frame);
  }

  /** Drops whole queued messages, oldest first, but never the newest. */
  #shed(): void {
    const { windowBytes } = this.budget.agreed;
    while (this.buffered > Math.max(windowBytes, this.#transmittedBytes + windowBytes / 2)) {
      const frame = this.queued.oldest;
      if (!frame || lastOf(frame) >= this.position) return;
      if (kindOf(frame) === FrameType.MORE) {
        // The start of this message has left, so the rest has to follow.
        this.expose(frame);
        this.#resend.unshift(frame.offset);
      } else this.#drop(frame.first, lastOf(frame));
    }
  }

  /** Drops the oldest queued frame, or all the frames of the oldest split message. */
  #drop(first: number, last: number): void {
    for (let frame; (frame = this.queued.oldest) && frame.first === first;) {
      this.queued.evict();
      this.free(frame);
    }
    this.dropped += last - first;
    const gap = this.gaps.at(-1);
    if (gap?.[1] === first) gap[1] = last;
    else this.gaps.push([first, last]);
  }
}

/** 2, 4, 8 and so on, and then every 64. */
function isRound(count: number): boolean {
  return (count & 63) === 0 || (count & (count - 1)) === 0;
}
