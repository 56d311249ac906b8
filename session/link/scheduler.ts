import { FrameType, writeFrame } from "../../codec/frame.ts";
import type { Scratch } from "../../codec/scratch.ts";
import {
  ACK_DELAY_MS,
  DIRECT_WRITE_BYTES,
  MAX_ACK_DELAY_MS,
  MAX_OVERTAKING_BYTES,
  SHARED_WRITES_PER_ACK_DELAY,
  URGENT_FRAME_BYTES,
  WRITE_BYTES,
} from "../../limits.ts";
import type { Clock, Timer } from "../clock.ts";
import { FIRST_RECEIPT_BYTES, type Flight } from "./flight.ts";
import { Outgoing } from "./outgoing.ts";
import type { OutFrame } from "../lanes/frame_writer.ts";
import { CALLS_LANE, chargeOf } from "../lanes/lane.ts";
import type { Lanes, LaneScheduler } from "../lanes/lanes.ts";
import type { Receiver } from "../lanes/receiver.ts";
import type { Sender } from "../lanes/sender.ts";

/** How far the interval between receipts may be from the best one before the peer is told. */
const PACE_SLACK = 1.25;

/** Asks the link's owner to call `pull` soon. `bytes` says how much more there is for it. */
export type Wake = (bytes: number) => void;

export function writeAck(out: Scratch, receiver: Receiver): void {
  const { received, acknowledged, credit } = receiver.announce();
  writeFrame(out, FrameType.ACK, [receiver.lane, received, acknowledged, credit]);
}

/**
 * Decides what one link carries next: control frames first, then a frame from each lane in turn. It
 * decides only when the link can take the bytes, so nothing urgent waits behind an earlier choice.
 */
export class Scheduler implements LaneScheduler {
  readonly flight: Flight;
  /** Whether the last `pull` left frames that could have gone. */
  backlog = false;
  readonly #lanes: Lanes;
  readonly #clock: Clock;
  readonly #wake: Wake;
  readonly outgoing: Outgoing = new Outgoing();
  #acks: Receiver[] = [];
  #acksDue = false;
  #ackTimer: Timer | undefined;
  /** Writes that carried an acknowledgement unasked. One on every write would slow a fast exchange. */
  #sharedWrites = 0;
  /** When an acknowledgement last had to go by itself, and how long it had waited. */
  #loneAckAt = -Infinity;
  #ackDelayMs: number = ACK_DELAY_MS;
  #wants: Set<Sender> | undefined;
  readonly #ready: Sender[] = [];
  /** Lanes held back by the session's total, which credit on any lane may release. */
  #starved: Set<Sender> | undefined;
  readonly #opens: Sender[] = [];
  readonly #signals: number[] = [];
  /** The bytes of calls that have gone out of turn since any other lane had one. */
  #overtook = 0;
  #sentSync = false;
  #heardSync = false;
  #pingDue = true;
  #pongDue = false;
  #receiptDue = false;
  #read = 0;
  #reported = 0;
  /** The intervals between receipts that the peer has asked for, and that this side has. */
  #receiptBytes: number = FIRST_RECEIPT_BYTES;
  #askedReceiptBytes: number = FIRST_RECEIPT_BYTES;

  constructor(lanes: Lanes, clock: Clock, wake: Wake, flight: Flight) {
    this.flight = flight;
    this.#lanes = lanes;
    this.#clock = clock;
    this.#wake = wake;
    for (const receiver of lanes.receivers.values()) this.acknowledge(receiver, true);
    wake(0);
  }

  get unsentAcks(): number {
    return this.#acks.length;
  }

  /** Starts the data. The peer has not heard of the lanes after `lastKnown`. */
  sync(lastKnown: number): void {
    this.#heardSync = true;
    for (const sender of this.#lanes.senders.values()) {
      sender.rewind();
      if (sender.lane > lastKnown) this.open(sender);
      if (sender.wanted > sender.acknowledged) this.want(sender);
      this.send(sender, 0);
    }
  }

  open(sender: Sender): void {
    if (!this.#heardSync) return;
    this.#opens.push(sender);
    this.#wake(0);
  }

  send(sender: Sender, bytes: number): void {
    if (!this.#heardSync) return;
    if (!sender.scheduled) this.#ready.push(sender);
    sender.scheduled = true;
    this.#wake(bytes);
  }

  want(sender: Sender): void {
    if (!this.#heardSync) return;
    (this.#wants ??= new Set()).add(sender);
    this.#wake(0);
  }

  acknowledge(receiver: Receiver, urgent: boolean): void {
    if (!receiver.scheduled) this.#acks.push(receiver);
    receiver.scheduled = true;
    this.#acksDue ||= urgent;
    if (urgent) this.#wake(0);
    // If the acknowledgement leaves with other data, the timer is left to run. That is cheaper than
    // a new timer for every message.
    else this.#ackTimer ??= this.#clock.after(this.#nextAckDelay(), this.#ackOverdue);
  }

  /** Sends a frame that has no body, after the acknowledgements that are due. */
  signal(type: number): void {
    this.#signals.push(type);
    this.#wake(0);
  }

  ping(): void {
    this.#pingDue = true;
    this.#wake(0);
  }

  pong(): void {
    this.#pongDue = true;
    this.#wake(0);
  }

  reportEvery(bytes: number): void {
    this.#receiptBytes = bytes;
    this.read(0);
  }

  /** Counts a frame that was read. */
  read(bytes: number): void {
    this.#read += bytes;
    if (this.#read - this.#reported >= this.#receiptBytes) this.report();
  }

  /** Tells the peer how much has been read, which also shows it that this side is alive. */
  report(): void {
    this.#receiptDue = true;
    this.#wake(0);
  }

  /** The peer has read more, from the link or from a lane. */
  unblock(): void {
    if (this.#starved) {
      for (const sender of this.#starved) this.send(sender, 0);
      this.#starved = undefined;
    }
    if (this.#ready.length > 0) this.#wake(0);
  }

  /**
   * The bytes for the link's next write. They are good until `written`. `readsBlocked` says that the
   * application has yet to yield, so the link is not being read.
   */
  pull(readsBlocked: boolean): Uint8Array | undefined {
    const out = this.outgoing.gathered;
    this.#writeControl(out);
    const direct = this.#writeData(out, readsBlocked);
    if (!direct && out.length === 0) return;
    const bytes = direct ?? out.view();
    this.flight.wrote(bytes.length, this.#clock);
    // A second lane has just lowered the cap.
    if (this.flight.receiptBytes * PACE_SLACK <= this.#askedReceiptBytes) this.backlog = true;
    return bytes;
  }

  /** Returns the lanes whose acknowledgements had yet to leave. */
  stop(): Receiver[] {
    this.#ackTimer?.cancel();
    for (const receiver of this.#acks) receiver.scheduled = false;
    return this.#acks;
  }

  #nextAckDelay(): number {
    const steady = this.#clock.now() - this.#loneAckAt < MAX_ACK_DELAY_MS;
    return this.#ackDelayMs = steady
      ? Math.min(MAX_ACK_DELAY_MS, 2 * this.#ackDelayMs)
      : ACK_DELAY_MS;
  }

  readonly #ackOverdue = (): void => {
    this.#ackTimer = undefined;
    this.#loneAckAt = this.#sharedWrites === 0 && this.#acks.length > 0
      ? this.#clock.now()
      : -Infinity;
    this.#sharedWrites = 0;
    this.#acksDue = this.#acks.length > 0;
    if (this.#acksDue) this.#wake(0);
  };

  #writeControl(out: Scratch): void {
    const lanes = this.#lanes;
    // The order matters. Acknowledgements finish a channel before its name is opened again, and
    // are final by the time that the peer hears of a close.
    const mustAck = this.#acksDue || this.#opens.length > 0 || this.#signals.length > 0;
    if (this.#acks.length > 0 && (mustAck || this.#sharedWrites++ < SHARED_WRITES_PER_ACK_DELAY)) {
      this.#acksDue = false;
      for (let receiver; (receiver = this.#acks.pop());) {
        receiver.scheduled = false;
        writeAck(out, receiver);
      }
      // A receipt that shares this write saves a write of its own.
      this.#receiptDue ||= this.#read - this.#reported >= DIRECT_WRITE_BYTES;
    }
    if (!this.#sentSync) writeFrame(out, FrameType.SYNC, [lanes.lastHeardOf]);
    this.#sentSync = true;
    while (this.#opens.length > 0 && lanes.isCommitted(this.#opens[0])) {
      const { lane, name } = this.#opens.shift()!;
      writeFrame(out, FrameType.OPEN, [lane], name);
    }
    while (this.#signals.length > 0) writeFrame(out, this.#signals.shift()!, []);
    if (this.#pongDue || this.#receiptDue) {
      this.#reported = this.#read;
      writeFrame(out, this.#pongDue ? FrameType.PONG : FrameType.RECEIPT, [this.#read]);
    }
    if (this.#pingDue) this.#writePing(out);
    this.#writePace(out);
    this.#pingDue = this.#pongDue = this.#receiptDue = false;
    if (!this.#wants) return;
    for (const sender of this.#wants) {
      // Until then the peer has not heard of the lane. Its commit asks again.
      if (lanes.isCommitted(sender)) writeFrame(out, FrameType.WANT, [sender.lane, sender.wanted]);
    }
    this.#wants = undefined;
  }

  #writePing(out: Scratch): void {
    const { flight } = this;
    const now = this.#clock.now();
    if (flight.mayPing(now)) {
      flight.pinged(now);
      writeFrame(out, FrameType.PING, []);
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
  #writeData(out: Scratch, readsBlocked: boolean): Uint8Array | undefined {
    const { flight } = this;
    let first: OutFrame | undefined;
    let runEnd = 0;
    let total = out.length;
    this.backlog = false;
    for (let frame; (frame = this.#nextFrame());) {
      const size = frame.end - frame.start;
      if (total + size > flight.room && !this.#mayPassCap(size, total, readsBlocked)) {
        if (this.#bringCallsForward()) continue;
        break;
      }
      const large = size >= DIRECT_WRITE_BYTES;
      const joinsRun = first
        ? frame.slab === first.slab && frame.start === runEnd
        : total === 0 && (large || this.#ready.length === 1);
      // One copy is cheaper than a system call, so a large frame may still join a few small ones.
      if (!joinsRun && (first || total >= (large ? DIRECT_WRITE_BYTES : WRITE_BYTES))) {
        this.backlog = true;
        break;
      }
      const sender = this.#ready.shift()!;
      if (sender.resending) this.#lanes.retransmitted++;
      if (sender.kind !== "calls") this.#overtook = 0;
      flight.carry(sender.lane);
      sender.advance(frame);
      this.#ready.push(sender);
      if (joinsRun) {
        first ??= frame;
        runEnd = frame.end;
      } else out.put(frame.bytes, frame.start, frame.end);
      total += size;
    }
    if (!first) return;
    this.outgoing.slab = first.slab.retain();
    return first.slab.view(first.start, runEnd);
  }

  /** `total` is what the write holds already. */
  #mayPassCap(size: number, total: number, readsBlocked: boolean): boolean {
    const { flight } = this;
    const over = total + size - flight.room;
    this.#pingDue = true;
    if (over <= flight.roomPastCap(this.#clock.now(), readsBlocked)) return true;
    if (total < DIRECT_WRITE_BYTES && flight.isLight) return true;
    return this.#ready[0].kind === "calls" && size <= URGENT_FRAME_BYTES &&
      over <= flight.receiptBytes;
  }

  /** Lets the calls lane try first, so that a small call does not wait for a large frame's turn. */
  #bringCallsForward(): boolean {
    const ready = this.#ready;
    const calls = this.#lanes.senders.get(CALLS_LANE)!;
    const frame = calls.scheduled && ready[0] !== calls ? calls.peek() : undefined;
    const size = frame ? frame.end - frame.start : Infinity;
    if (size > URGENT_FRAME_BYTES || this.#overtook >= MAX_OVERTAKING_BYTES) return false;
    this.#overtook += size;
    ready.unshift(...ready.splice(ready.indexOf(calls), 1));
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
      this.#ready.shift();
    }
  }
}
