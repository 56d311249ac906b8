import {
  BYTE_STRING_HEAD_BYTES,
  type Destination,
  encodeBytesAt,
  encodeInto,
  isBytePayload,
} from "../../codec/encode.ts";
import type { Run } from "../../codec/encoded_run.ts";
import { FrameType } from "../../codec/frame.ts";
import { BufferFullError, count, ProtocolError } from "../../errors.ts";
import { FRAME_COST, MAX_PAYLOAD_BYTES } from "../../limits.ts";
import type { Broadcasts } from "./broadcasts.ts";
import type { Budget } from "./budget.ts";
import type { Copies } from "./copies.ts";
import { droppedIn, Dropper } from "./dropper.ts";
import { Frames } from "./frames.ts";
import { chargeOf, costOf, dataTypeOf, kindOfLane } from "./lane.ts";
import type { LaneKind, LaneName, Positions } from "./lane.ts";
import type { Lanes } from "./lanes.ts";
import type { SenderLog } from "./logs.ts";
import { lastOf, markLossy, type OutFrame } from "./out_frame.ts";
import { StreamShare } from "./stream_share.ts";

/** The sending end of a lane. It keeps each frame until its last message is acknowledged. */
export class Sender implements Destination {
  readonly lane: number;
  readonly kind: LaneKind;
  readonly budget: Budget;
  readonly #lanes: Lanes;
  /** Present while it has undelivered messages. */
  #frames: Frames | undefined;
  /** Messages that it has accepted. Like every position, it counts dropped ones too. */
  position = 0;
  /** Where the open frame starts in the lane, or else where the next one will. */
  offset = 0;
  /** The cost of the frames that it keeps. */
  buffered = 0;
  /** No message that it keeps is larger. */
  largest = 0;
  /** The messages of which the peer may have seen any part, and the offset after their frames. */
  exposed = 0;
  exposedOffset = 0;
  /** The offset up to which the peer has set space aside. */
  #reach = 0;
  /** No less than what the peer holds unread. */
  #unreadAtPeer = 0;
  /** Bytes that it has accepted since it last told the scheduler. */
  #untoldBytes = 0;
  ended = false;
  /** Whether it is in the scheduler's queue. */
  scheduled = false;
  broadcasts: Broadcasts | undefined;
  /** Present if the session has a store. */
  log: SenderLog | undefined;
  /** Present if it is a stream. */
  readonly share: StreamShare | undefined;
  /** Present if it is lossy. */
  dropper: Dropper | undefined;
  /** Called just before a frame is transmitted for the first time, when it may still be changed. */
  onFirstSend: ((frame: OutFrame) => void) | undefined;

  readonly name: LaneName;
  /** Is told when `hasRoom`, `acknowledged` or `finished` may have changed. */
  writer: { progressed(): void } | undefined;
  copies: { owner: Copies; positions: Map<number, number> } | undefined;
  /** The peer's positions, as `Positions` has them. */
  received = 0;
  acknowledged = 0;
  credit = 0;
  /** Someone waits for this many messages to be acknowledged. */
  wanted = 0;
  dropped = 0;
  /** Whether the peer has read everything, the end included. */
  finished = false;
  /** A lane that sends a lot gets large slabs, and a quiet one small ones. */
  slabHint = 0;
  #dropsLater = false;

  constructor(lane: number, name: LaneName, lanes: Lanes) {
    this.lane = lane;
    this.name = name;
    this.kind = kindOfLane(name);
    this.#lanes = lanes;
    this.budget = lanes.budget;
    if (this.kind === "stream") this.share = new StreamShare(lanes.budget);
  }

  get frames(): Frames {
    return this.#frames ??= new Frames(this);
  }

  /** Messages that are neither acknowledged nor dropped. */
  get undelivered(): number {
    return this.position - this.acknowledged - droppedIn(this.dropper?.gaps ?? []);
  }

  /** Whether the peer's application has taken every message. A store acknowledges them before that. */
  get isRead(): boolean {
    return this.undelivered === 0 && this.credit >= this.offset;
  }

  /** Of the undelivered messages, those that it would hand back. */
  get returnable(): number {
    return this.undelivered - (this.copies?.positions.size ?? 0) -
      (this.unwanted?.undelivered(this.acknowledged, this.dropper?.gaps ?? []) ?? 0);
  }

  /** The broadcasts, if the peer has left of its own accord. */
  get unwanted(): Broadcasts | undefined {
    return this.#lanes.life.hasPeerLeft ? this.broadcasts : undefined;
  }

  get lossy(): boolean {
    return this.dropper !== undefined;
  }

  get hasRoom(): boolean {
    if (this.share) return this.share.hasRoom;
    const { windowBytes } = this.budget.agreed;
    return this.buffered < windowBytes || this.lossy || this.log?.spools === true;
  }

  /** What its oldest undelivered message waits for, on a live link. */
  get obstacle(): "reader" | "store" | "link" {
    const { unreadAtPeer, sessionBytes } = this.budget;
    if (this.received > this.credit) return "reader";
    if (this.log && this.log.sendableTo <= this.received) return "store";
    // Other lanes' unread messages can leave no room for this one's.
    return unreadAtPeer + this.largest + FRAME_COST > sessionBytes ? "reader" : "link";
  }

  /** Several frames to a window, so that credit comes back and drops happen in small steps. */
  get #batchBytes(): number {
    return Math.min(MAX_PAYLOAD_BYTES, this.budget.agreed.windowBytes >> 3);
  }

  /** From now on, a full window drops the oldest messages that have not been transmitted. */
  dropOldest(): void {
    // A backlog that is in the store alone was accepted to be kept, so this waits until it has gone.
    this.#dropsLater = this.log?.isInMemory === false;
    if (this.#dropsLater) return;
    this.seal();
    this.dropper ??= new Dropper(this);
    for (const frame of this.#frames?.queued ?? []) markLossy(frame);
    this.log?.changed(true);
  }

  /** Accepts a message and returns its encoded size, or throws and changes nothing. */
  append(value: unknown, maxBytes: number = this.budget.agreed.maxMessageBytes): number {
    const budget = this.budget;
    const frame = this.#frames?.open;
    const before = budget.sentBytes;
    encodeInto(value, this, maxBytes, budget.own.useToJSON);
    const size = budget.sentBytes - before;
    this.dropper?.shed(budget.agreed.windowBytes);
    this.#untoldBytes += size;
    if (!frame || frame !== this.frames.open || isRound(frame.count)) this.#tell();
    this.log?.changed(true);
    return size;
  }

  /**
   * Accepts a byte payload if it joins a channel's open frame and leaves room in the window, or else
   * returns false. It does nothing that `append` would not, with fewer steps.
   */
  appendBytes(value: unknown): boolean {
    const budget = this.budget;
    const frame = this.#frames?.open;
    if (frame === undefined || this.log || !isBytePayload(value)) return false;
    const most = value.length + BYTE_STRING_HEAD_BYTES;
    const { windowBytes, maxMessageBytes } = budget.agreed;
    if (this.buffered + most >= windowBytes || most > maxMessageBytes) return false;
    if (!this.#followsIn(frame, most)) return false;
    const size = encodeBytesAt(value, frame.bytes, frame.end);
    frame.end += size;
    this.position++;
    this.count(size, size);
    this.#untoldBytes += size;
    if (isRound(++frame.count)) this.#tell();
    return true;
  }

  /** Accepts every message of a run, or throws and changes nothing. */
  appendRun(run: Run): void {
    const { ends } = run;
    const bytes = run.view();
    // Any two frames in a row hold more than one could.
    const frames = Math.min(ends.length, 2 * run.length / this.#batchBytes);
    this.admit(run.length + Math.floor(frames) * FRAME_COST);
    for (let next = 0, start = 0; next < ends.length; start = ends[next - 1]) {
      this.#begin(ends[next] - start);
      const first = next++;
      // Those that fit in the same frame share one copy.
      const frame = this.frames.open!;
      const room = dataTypeOf(frame) === FrameType.MESSAGES
        ? this.frames.frameLimit - frame.end
        : 0;
      while (next < ends.length && ends[next] - start <= room) next++;
      this.#join(frame, next - first - 1, ends[next - 1] - ends[first]);
      this.frames.put(bytes, start, ends[next - 1]);
      this.dropper?.shed(this.budget.agreed.windowBytes);
    }
    this.largest = Math.max(this.largest, run.largest);
    this.#untoldBytes += run.length;
    this.#tell();
    this.log?.changed(true);
  }

  reserve(size: number): void {
    const frame = this.#frames?.open;
    if (frame !== undefined && this.#followsIn(frame, size)) {
      frame.count++;
      this.position++;
      return this.count(size, size);
    }
    this.admit(size);
    this.#begin(size);
  }

  put(source: Uint8Array, start: number, end: number): void {
    this.frames.put(source, start, end);
  }

  /** A broken end tells the reader of a stream that it stopped short. */
  end(broken: boolean = false): void {
    if (this.ended) return;
    this.ended = true;
    this.frames.end(broken);
    this.log?.changed(true);
    this.#lanes.sendable(this, 0);
  }

  /** Asks the peer not to delay its acknowledgements of what has been accepted so far. */
  want(position: number = this.position): void {
    if (position <= this.wanted) return;
    this.wanted = position;
    this.#lanes.wanting(this);
  }

  /** Whether the frame that `peek` returns has been transmitted before. */
  get resending(): boolean {
    return !!this.#frames?.resend?.length;
  }

  /** The frame that goes next, if the peer has room for it. */
  peek(): OutFrame | undefined {
    const frames = this.#frames;
    const frame = frames?.resend?.length
      ? frames.transmitted.get(frames.resend.at(-1)!)
      : this.#nextQueued();
    if (!frame || (this.log && frame.offset >= this.log.sendableTo)) return;
    const unread = this.#unreadAtPeer, charge = chargeOf(frame, frame);
    // A lossy lane leaves half of its window to the newest messages.
    const window = this.budget.agreed.windowBytes >> Number(this.lossy);
    // A message that is larger than the window goes when the window is empty.
    if (charge === 0 || unread === 0 || unread + charge <= window) return frame;
    this.want(this.exposed);
  }

  /** Records that the link takes the frame that `peek` returned. */
  advance(frame: OutFrame): void {
    const { frames } = this;
    if (frames.resend?.pop() === undefined) {
      if (frame === frames.open) frames.sealToSend(frame);
      this.onFirstSend?.(frame);
      this.expose(frame);
    }
    // The peer sets aside all of a split message at once, which a resume in its middle has to count.
    const rest = dataTypeOf(frame) === FrameType.MESSAGES
      ? costOf(frame)
      : FRAME_COST + frame.count;
    const from = Math.max(this.#reach, frame.offset);
    this.#reach = frame.offset + rest;
    this.#setUnreadAtPeer(this.#unreadAtPeer + this.#reach - from);
  }

  /** From now on the peer may have seen the frame, so it is never dropped. */
  expose(frame: OutFrame): void {
    this.frames.transmit(frame);
    this.exposedOffset = Math.max(this.exposedOffset, frame.offset + costOf(frame));
    this.exposed = Math.max(this.exposed, lastOf(frame));
  }

  /** Applies an acknowledgement, and returns whether any position moved. */
  acknowledge({ received, acknowledged, credit }: Positions): boolean {
    if (acknowledged < this.acknowledged || credit < this.credit) {
      throw new ProtocolError(
        `the peer has lost messages that it acknowledged on lane ${this.lane}`,
      );
    }
    if (acknowledged > this.exposed || received > this.exposedOffset || credit > received) {
      throw new ProtocolError(`the peer acknowledged more than was sent on lane ${this.lane}`);
    }
    if (received < this.exposedOffset && this.#frames?.isInside(received)) {
      const where = `offset ${count(received)} on lane ${this.lane}`;
      throw new ProtocolError(`the peer's "received" is ${where}, which is inside a frame`);
    }
    const moved = received > this.received || acknowledged > this.acknowledged ||
      credit > this.credit;
    this.received = received;
    this.acknowledged = acknowledged;
    this.credit = credit;
    this.#frames?.skipTo(received);
    // A peer with a store can tell late of frames from the last link, which are then not sent again.
    if (received > this.#reach) this.#reachFromReceived();
    else this.#setUnreadAtPeer(Math.min(this.#unreadAtPeer, this.#reach - credit));
    this.finished = this.ended && credit === this.offset;
    this.dropper?.acknowledge(acknowledged);
    this.#freeAcknowledged();
    this.copies?.owner.settle(this, 0, acknowledged, true);
    if (this.#dropsLater) this.dropOldest();
    if (moved) this.log?.changed(false);
    if (this.peek()) this.#lanes.sendable(this, 0);
    this.writer?.progressed();
    return moved;
  }

  /** The positions of a peer that has read everything and forgotten the lane. */
  finalPositions(): Positions {
    if (!this.ended) throw new ProtocolError(`the peer has lost lane ${this.lane}`);
    const { offset, position } = this;
    return { received: offset, acknowledged: position, credit: offset };
  }

  /** Starts a new link from where the peer's last acknowledgement says that it stands. */
  rewind(): void {
    this.#frames?.rewind(this.received);
    this.#reachFromReceived();
    this.scheduled = false;
  }

  /** The frames that hold undelivered messages, oldest first. None of them may be sent after this. */
  keptFrames(): OutFrame[] {
    this.seal();
    return [...this.frames.transmitted, ...this.frames.queued];
  }

  /** Lets no more messages join the open frame. */
  seal(): void {
    this.#frames?.seal();
  }

  /** Lets go of spare space. No frame may be open. */
  rest(): void {
    this.#frames?.rest();
  }

  /** Forgets the frames in memory. Any that are undelivered are then only in the log. */
  unload(): void {
    this.rest();
    this.#frames = undefined;
  }

  /** Takes a frame that no more messages will join. */
  sealed(frame: OutFrame): void {
    const { queued } = this.frames;
    if (dataTypeOf(frame) !== FrameType.MESSAGES) this.hold(FRAME_COST);
    const ahead = frame.offset - (queued.oldest ?? frame).offset;
    const fits = this.lossy || ahead < this.budget.agreed.windowBytes;
    if (this.log?.add(frame, fits) ?? true) queued.push(frame.offset, frame);
    else frame.slab.release();
  }

  free(frame: OutFrame): void {
    this.log?.remove(frame.offset, frame.offset + costOf(frame));
    this.hold(-costOf(frame));
    frame.slab.release();
  }

  /** Whether a channel's message can join the open frame with nothing more to check or to record. */
  #followsIn(frame: OutFrame, size: number): boolean {
    const budget = this.budget;
    return frame.end + size <= this.#frames!.frameLimit && budget.lastLane === this.lane &&
      budget.sending + size <= budget.sessionBytes;
  }

  /** Throws if the session holds too much for the lane to take this much more. */
  admit(size: number): void {
    const { sending, streamBytes, sessionBytes, agreed } = this.budget;
    // Calls and streams wait for room before they append, and have no way to report a refusal.
    if (sending - streamBytes + size <= sessionBytes || this.kind !== "channel") return;
    // A full lossy lane drops about as much as it takes, if it has that much to drop.
    const replaces = this.buffered + size > agreed.windowBytes && size <= 2 * this.buffered;
    if (this.log?.admits(size) || (this.lossy && replaces)) return;
    throw new BufferFullError(
      `the session holds ${count(sending)} undelivered bytes; the limit is ` +
        `${count(sessionBytes)} (await each send, and keep fewer channels with unread messages)`,
    );
  }

  /** Counts messages that go in the open frame behind another. */
  #join(frame: OutFrame, messages: number, bytes: number): void {
    frame.count += messages;
    this.position += messages;
    this.hold(bytes);
    this.budget.sentMessages += messages;
    this.budget.sentBytes += bytes;
  }

  #begin(size: number): void {
    const { frames, frames: { open } } = this;
    const frame = frames.begin(size, this.#batchBytes, this.nextRun());
    this.count(size, frame === open || size > MAX_PAYLOAD_BYTES ? size : size + FRAME_COST);
  }

  /** The session's `run` for a message on this lane. */
  nextRun(): number {
    const { budget } = this;
    if (budget.lastLane === this.lane || this.kind !== "channel") return budget.run;
    budget.lastLane = this.lane;
    return ++budget.run;
  }

  /** The oldest frame that has never been transmitted. */
  #nextQueued(): OutFrame | undefined {
    if (!this.log) return this.#frames?.next;
    // After a restart, the peer may have some of the queued frames already.
    for (let frame; (frame = this.#frames?.queued.oldest);) {
      if (frame.offset >= this.received) return frame;
      this.expose(frame);
      this.#freeAcknowledged();
    }
    this.log.loadMore();
    return this.#frames?.queued.oldest;
  }

  #freeAcknowledged(): void {
    const frames = this.#frames;
    if (frames && this.acknowledged === this.exposed) this.hold(-frames.forgetShared());
    for (let frame; (frame = frames?.transmitted.oldest) && this.#isAcknowledged(frame);) {
      frames!.evict(frame);
      this.free(frame);
    }
    if (this.finished && this.buffered > 0) {
      // The peer had finished before a restart, so these frames need not be read back.
      this.hold(-this.buffered);
      this.log?.remove(0, this.offset);
    }
    if (this.buffered > 0) return;
    this.unload();
    this.largest = 0;
  }

  /** Starts again from what the peer has received. */
  #reachFromReceived(): void {
    // Offsets count dropped frames too, which take no space at the peer.
    const most = this.lossy ? this.budget.agreed.windowBytes : Infinity;
    this.#reach = this.received;
    this.#setUnreadAtPeer(Math.min(most, this.received - this.credit));
  }

  #setUnreadAtPeer(bytes: number): void {
    // Calls stay outside the session's total, so that stalled channels cannot stop them.
    if (this.kind !== "calls") this.budget.unreadAtPeer += bytes - this.#unreadAtPeer;
    this.#unreadAtPeer = bytes;
  }

  hold(bytes: number): void {
    this.buffered += bytes;
    this.budget.addSending(bytes);
    this.share?.hold(bytes);
  }

  /** The scheduler knows of an open frame already, so it hears only now and then that it has grown. */
  #tell(): void {
    this.#lanes.sendable(this, this.#untoldBytes);
    this.#untoldBytes = 0;
  }

  /** Counts a message that it has accepted. */
  count(size: number, cost: number): void {
    this.hold(cost);
    if (size > this.largest) this.largest = size;
    this.budget.sentMessages++;
    this.budget.sentBytes += size;
  }

  #isAcknowledged(frame: OutFrame): boolean {
    return dataTypeOf(frame) === FrameType.END ? this.finished : this.acknowledged >= lastOf(frame);
  }
}

/** 2, 4, 8 and so on, and then every 64. */
function isRound(count: number): boolean {
  return (count & 63) === 0 || (count & (count - 1)) === 0;
}
