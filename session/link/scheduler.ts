import { FrameType, UNHURRIED, writeDataHeader, writeFrame } from "../../codec/frame.ts";
import { Scratch } from "../../codec/scratch.ts";
import type { Chunk } from "../../codec/slab.ts";
import {
  ACK_DELAY_MS,
  DIRECT_WRITE_BYTES,
  MAX_ACK_DELAY_MS,
  MAX_FRAMES_BYTES,
  MAX_OVERTAKING_BYTES,
  SHARED_WRITES_PER_ACK_DELAY,
  URGENT_FRAME_BYTES,
} from "../../limits.ts";
import type { OutFrame } from "../lanes/out_frame.ts";
import { CALLS_LANE, chargeOf } from "../lanes/lane.ts";
import type { Lanes } from "../lanes/lanes.ts";
import type { Receiver } from "../lanes/receiver.ts";
import type { Sender } from "../lanes/sender.ts";
import type { Port } from "./attachment.ts";
import * as Due from "./due.ts";
import { FIRST_RECEIPT_BYTES, Flight } from "./flight.ts";

/** Stands for either queue while it is empty, since an array that has grown keeps its space. */
const NONE: never[] = [];

/** How far the interval between receipts may be from the best one before the peer is told. */
const PACE_SLACK = 1.25;

export function writeAck(out: Scratch, receiver: Receiver): void {
  const { received, acknowledged, credit } = receiver.announce();
  writeFrame(out, FrameType.ACK, [receiver.lane, received, acknowledged, credit]);
}

/**
 * Decides what one link carries next: control frames first, then a frame from each lane in turn. It
 * decides only when the link can take the bytes, so nothing urgent waits behind an earlier choice.
 */
export class Scheduler {
  readonly port: Port;
  readonly flight: Flight;
  /** Whether the last `pull` left frames that could have gone. */
  backlog = false;
  wroteAt: number;
  /** When the acknowledgements that wait for a write to share have to go by themselves. */
  ackAt: number | undefined;
  readonly #lanes: Lanes;
  #due: number = Due.SYNC | Due.PING;
  #ready: Sender[] = NONE;
  #acks: Receiver[] = NONE;
  #wants: Set<Sender> | undefined;
  /** Lanes held back by the session's total, which credit on any lane may release. */
  #starved: Set<Sender> | undefined;
  /** The last lane that the peer has heard of. No data goes until its `SYNC` has said. */
  #announced: number | undefined;
  /** Writes that carried an acknowledgement unasked. One on every write would slow a fast exchange. */
  #sharedWrites = 0;
  /** When an acknowledgement last had to go by itself, and how long it had waited. */
  #loneAckAt: number | undefined;
  #ackDelayMs: number = ACK_DELAY_MS;
  /** The bytes of calls that have gone out of turn since any other lane had one. */
  #overtook = 0;
  #read = 0;
  #reported = 0;
  /** The intervals between receipts that the peer has asked for, and that this side has. */
  #receiptBytes: number = FIRST_RECEIPT_BYTES;
  #askedReceiptBytes: number = FIRST_RECEIPT_BYTES;

  constructor(lanes: Lanes, port: Port, fastReceipts: boolean | undefined, now: number) {
    this.port = port;
    this.flight = new Flight(fastReceipts);
    this.wroteAt = now;
    this.#lanes = lanes;
    for (const receiver of lanes.receivers.values()) this.acknowledge(receiver, true);
    this.signal(lanes.receivers.has(CALLS_LANE) ? 0 : Due.NO_CALLS);
  }

  get unsentAcks(): number {
    return this.#acks.length;
  }

  /** Starts the data. The peer has not heard of the lanes after `lastKnown`. */
  sync(lastKnown: number): void {
    this.#announced = lastKnown;
    if (lastKnown < this.#lanes.lastOpened) this.signal(Due.OPENS);
    for (const sender of this.#lanes.senders.values()) {
      sender.rewind();
      if (sender.wanted > sender.acknowledged) this.want(sender);
      this.send(sender, 0);
    }
  }

  send(sender: Sender, bytes: number): void {
    if (this.#announced === undefined) return;
    if (!sender.scheduled) this.#ready = added(this.#ready, sender);
    sender.scheduled = true;
    this.port.wake(bytes);
  }

  want(sender: Sender): void {
    if (this.#announced === undefined) return;
    (this.#wants ??= new Set()).add(sender);
    this.port.wake(0);
  }

  acknowledge(receiver: Receiver, urgent: boolean): void {
    if (!receiver.scheduled) this.#acks = added(this.#acks, receiver);
    receiver.scheduled = true;
    if (urgent) this.signal(Due.ACKS);
    // If the acknowledgement leaves with other data, the deadline stays. That is cheaper than a new
    // one for every message.
    else if (this.ackAt === undefined && !receiver.isUnhurried) this.#delayAcks();
  }

  /** Sends control frames, which are given as bits of `due.ts`. */
  signal(due: number): void {
    this.#due |= due;
    this.port.wake(0);
  }

  /** Like `signal`, with whatever the link writes next. */
  signalAlong(due: number): void {
    this.#due |= due;
  }

  reportEvery(bytes: number): void {
    this.#receiptBytes = bytes;
    this.read(0);
  }

  /** Counts a frame that was read. */
  read(bytes: number): void {
    this.#read += bytes;
    if (this.#read - this.#reported >= this.#receiptBytes) this.signal(Due.RECEIPT);
  }

  /** The peer has read more, from the link or from a lane. */
  unblock(): void {
    if (this.#starved) {
      for (const sender of this.#starved) this.send(sender, 0);
      this.#starved = undefined;
    }
    if (this.#ready.length > 0) this.port.wake(0);
  }

  /**
   * The bytes for the link's next write. `readsBlocked` says that the application has yet to yield,
   * so the link is not being read.
   */
  pull(now: number, readsBlocked: boolean): Chunk | undefined {
    const out = new Scratch();
    if (this.#due !== 0 || this.#acks.length > 0) this.#writeControl(out, now);
    this.#writePace(out);
    if (this.#wants) this.#writeWants(out, this.#wants);
    const direct = this.#writeData(out, now, readsBlocked);
    if (!direct && out.length === 0) return;
    const chunk = direct ?? out.toChunk();
    this.wroteAt = Math.floor(now);
    this.flight.wrote(chunk.end - chunk.start, now);
    // A second lane has just lowered the cap.
    if (this.flight.receiptBytes * PACE_SLACK <= this.#askedReceiptBytes) this.backlog = true;
    return chunk;
  }

  /** Returns the lanes whose acknowledgements had yet to leave. */
  stop(): Receiver[] {
    for (const receiver of this.#acks) receiver.scheduled = false;
    return this.#acks;
  }

  /** Called when `ackAt` is reached. */
  ackOverdue(now: number): void {
    const areWaiting = this.#acks.length > 0;
    this.ackAt = undefined;
    this.#loneAckAt = areWaiting && this.#sharedWrites === 0 ? Math.floor(now) : undefined;
    this.#sharedWrites = 0;
    if (areWaiting) this.signal(Due.ACKS);
  }

  #delayAcks(): void {
    const { life } = this.#lanes;
    const now = life.clock.now();
    const isSteady = now - (this.#loneAckAt ?? -Infinity) < MAX_ACK_DELAY_MS;
    this.#ackDelayMs = isSteady ? Math.min(MAX_ACK_DELAY_MS, 2 * this.#ackDelayMs) : ACK_DELAY_MS;
    this.ackAt = Math.ceil(now + this.#ackDelayMs);
    life.owner.deadlineMoved();
  }

  #writeControl(out: Scratch, now: number): void {
    const lanes = this.#lanes;
    let due = this.#due;
    this.#due = 0;
    if (due & Due.NO_CALLS) writeFrame(out, FrameType.ACK, [CALLS_LANE, 0, 0, 0]);
    // The order matters. Acknowledgements finish a channel before its name is opened again, and
    // are final by the time that the peer hears of a close.
    const mustAck = due & (Due.ACKS | Due.OPENS | Due.CLOSING | Due.DONE) ||
      this.ackAt === undefined;
    if (this.#acks.length > 0 && (mustAck || this.#sharedWrites++ < SHARED_WRITES_PER_ACK_DELAY)) {
      for (let receiver; (receiver = this.#acks.pop());) {
        receiver.scheduled = false;
        writeAck(out, receiver);
      }
      this.#acks = NONE;
      // A receipt that shares this write saves a write of its own.
      if (this.#read - this.#reported >= DIRECT_WRITE_BYTES) due |= Due.RECEIPT;
    }
    if (due & Due.SYNC) writeFrame(out, FrameType.SYNC, [lanes.lastHeardOf]);
    while (due & Due.OPENS && this.#announced! < lanes.lastCommitted) {
      const { lane, name } = lanes.senders.get(++this.#announced!)!;
      writeFrame(out, FrameType.OPEN, [lane], name);
    }
    if (due & Due.CLOSING) writeFrame(out, FrameType.CLOSING, []);
    if (due & Due.DONE) writeFrame(out, FrameType.DONE, []);
    if (due & (Due.PONG | Due.RECEIPT)) {
      this.#reported = this.#read;
      writeFrame(out, due & Due.PONG ? FrameType.PONG : FrameType.RECEIPT, [this.#read]);
    }
    if (due & Due.PING && this.flight.mayPing(now)) {
      this.flight.pinged(now);
      writeFrame(out, FrameType.PING, []);
    }
  }

  #writeWants(out: Scratch, wants: Set<Sender>): void {
    this.#wants = undefined;
    for (const { lane, wanted } of wants) {
      // If the peer has not heard of the lane, the lane's commit asks again.
      if (lane <= this.#announced!) writeFrame(out, FrameType.WANT, [lane, wanted]);
    }
  }

  /** Keeps the interval between receipts well below the cap, or the link would come to a stop. */
  #writePace(out: Scratch): void {
    const wanted = this.flight.receiptBytes;
    const asked = this.#askedReceiptBytes;
    if (wanted * PACE_SLACK > asked && wanted < asked * PACE_SLACK) return;
    writeFrame(out, FrameType.PACE, [this.#askedReceiptBytes = wanted]);
  }

  /** Adds frames to `out`, or returns a run of them that can be written where they lie. */
  #writeData(out: Scratch, now: number, readsBlocked: boolean): Chunk | undefined {
    const { flight } = this;
    let first: OutFrame | undefined;
    let runEnd = 0;
    let total = out.length;
    this.backlog = false;
    for (let frame; (frame = this.#nextFrame());) {
      const size = frame.end - frame.start;
      if (total + size > flight.room && !this.#mayPassCap(size, total, now, readsBlocked)) {
        if (this.#bringCallsForward()) continue;
        break;
      }
      const { isShared } = frame.slab;
      const large = size >= DIRECT_WRITE_BYTES && !isShared;
      const joinsRun = !isShared &&
        (first
          ? frame.slab === first.slab && frame.start === runEnd
          : total === 0 && (large || this.#ready.length === 1));
      // One copy is cheaper than a system call, so a large frame may still join a few small ones.
      const isFull = large ? total >= DIRECT_WRITE_BYTES : total + size > MAX_FRAMES_BYTES;
      if (!joinsRun && (first || isFull)) {
        this.backlog = true;
        break;
      }
      const sender = this.#ready[0];
      if (sender.resending) this.#lanes.retransmitted++;
      if (sender.kind !== "calls") this.#overtook = 0;
      flight.carry(sender.lane);
      sender.advance(frame);
      if (this.#ready.length > 1) this.#ready.push(this.#ready.shift()!);
      if (joinsRun) {
        first ??= frame;
        runEnd = frame.end;
      } else if (isShared) putShared(out, frame, sender);
      else out.put(frame.bytes, frame.start, frame.end);
      total += size;
    }
    return first && { slab: first.slab.retain(), start: first.start, end: runEnd };
  }

  /** `total` is what the write holds already. */
  #mayPassCap(size: number, total: number, now: number, readsBlocked: boolean): boolean {
    const { flight } = this;
    const over = total + size - flight.room;
    this.#due |= Due.PING;
    if (over <= flight.roomPastCap(now, readsBlocked)) return true;
    if (total < DIRECT_WRITE_BYTES && flight.isLight) return true;
    return this.#ready[0].kind === "calls" && size <= URGENT_FRAME_BYTES &&
      over <= flight.receiptBytes;
  }

  /** Lets the calls lane try first, so that a small call does not wait for a large frame's turn. */
  #bringCallsForward(): boolean {
    const ready = this.#ready;
    const calls = this.#lanes.senders.get(CALLS_LANE);
    const frame = calls?.scheduled && ready[0] !== calls ? calls.peek() : undefined;
    const size = frame ? frame.end - frame.start : Infinity;
    if (size > URGENT_FRAME_BYTES || this.#overtook >= MAX_OVERTAKING_BYTES) return false;
    this.#overtook += size;
    ready.unshift(...ready.splice(ready.indexOf(calls!), 1));
    return true;
  }

  /** The frame of the lane at the front of the queue. Lanes with nothing to send leave it. */
  #nextFrame(): OutFrame | undefined {
    const { budget, life } = this.#lanes;
    for (let sender; (sender = this.#ready[0]);) {
      const frame = life.peerClosing && sender.kind === "channel" ? undefined : sender.peek();
      if (frame) {
        const charge = sender.kind === "calls" ? 0 : chargeOf(frame, frame);
        // Streams that nobody reads leave a quarter of the peer's room to the channels.
        const share = sender.kind === "stream" ? 0.75 : 1;
        const fits = budget.unreadAtPeer + charge <= share * budget.sessionBytes;
        if (fits || charge === 0 || budget.unreadAtPeer === 0) return frame;
        (this.#starved ??= new Set()).add(sender);
      }
      sender.scheduled = false;
      if (this.#ready.length > 1) this.#ready.shift();
      else this.#ready = NONE;
    }
  }
}

function putShared(out: Scratch, frame: OutFrame, { budget }: Sender): void {
  writeDataHeader(frame, frame);
  if (budget.isUnhurried) frame.bytes[4] |= UNHURRIED;
  out.put(frame.bytes);
}

function added<T>(queue: T[], item: T): T[] {
  if (queue === NONE) return [item];
  queue.push(item);
  return queue;
}
