import { decode } from "../../codec/decode.ts";
import {
  copyTail,
  FIRST_OPTIONAL_TYPE,
  FrameType,
  HEADER_BYTES,
  isData,
  type RawFrame,
  readDataHeader,
  readField,
  typeOf,
  UNHURRIED,
} from "../../codec/frame.ts";
import { ProtocolError } from "../../errors.ts";
import { HEARTBEAT_SLOTS, MAX_CALLS, MAX_CHANNELS, MISSED_HEARTBEATS } from "../../limits.ts";
import { type PeerTerms, readEnding } from "../handshake.ts";
import { CALLS_LANE, type Positions } from "../lanes/lane.ts";
import type { Lanes } from "../lanes/lanes.ts";
import type { Receiver } from "../lanes/receiver.ts";
import type { Sender } from "../lanes/sender.ts";
import * as Due from "./due.ts";
import { Scheduler } from "./scheduler.ts";

/** A peer that waits to hear that its lanes have finished can never cause more than this. */
const MAX_UNSENT_ACKS = 4 * (MAX_CHANNELS + 2 * MAX_CALLS);

/** A link that is heard from all the time is still pinged this often, to keep `roundTripMs` fresh. */
const BEATS_PER_MEASUREMENT = 4;

/** The session's view of a link that has finished its handshake. */
export interface Port {
  /** Asks for a `pull` soon. `bytes` says how much more there is for it. */
  wake(bytes: number): void;
  /** Closes the link, and tells the session no more. */
  drop(cause?: unknown): void;
  /** Gives the session no more frames, and closes the link soon. */
  linger(): void;
  /** Sends the session's last bytes, and closes the link once the peer has sent its own. */
  finish(farewell: Uint8Array): void;
}

/**
 * A session on one link. It takes the link's frames, and watches for silence. Any bytes prove life,
 * so a busy link cannot time out.
 *
 * A side pings once it has heard nothing for a heartbeat. A client waits a little longer, so that
 * usually only the server does: its pings leave together, and their answers come back together.
 */
export class Attachment {
  readonly scheduler: Scheduler;
  heardAt: number;
  /** Whether it has earned a fresh back-off: it has moved a lane, or outlasted a heartbeat. */
  worked = false;
  readonly #lanes: Lanes;
  readonly #peerHeartbeatMs: number;
  #beatAt: number;
  #beats = 0;
  #silentBeats = 0;
  /** Until the peer's `SYNC`, the lanes that it has acknowledged on this link. */
  #listed: Set<number> | undefined = new Set();

  constructor(port: Port, peer: PeerTerms, lanes: Lanes, now: number) {
    this.#lanes = lanes;
    this.#peerHeartbeatMs = peer.heartbeatMs;
    this.heardAt = Math.floor(now);
    this.#beatAt = this.#nextBeat(now);
    this.scheduler = new Scheduler(lanes, port, peer.fastReceipts, this.heardAt);
  }

  get deadline(): number {
    return Math.min(this.#beatAt, this.scheduler.ackAt ?? Infinity);
  }

  /** Returns the lanes whose acknowledgements had yet to leave. */
  stop(): Receiver[] {
    this.#lanes.rest();
    return this.scheduler.stop();
  }

  tick(now: number): void {
    if (now >= (this.scheduler.ackAt ?? Infinity)) this.scheduler.ackOverdue(now);
    if (now >= this.#beatAt) this.#beat(now);
  }

  /** Bytes have arrived, whether or not they complete a frame. */
  heard(now: number): void {
    const { scheduler } = this;
    this.heardAt = Math.floor(now);
    this.#silentBeats = 0;
    this.worked ||= this.#beats > 0;
    // On a slow link the peer's ping is stuck behind its own data, so it is answered unasked.
    if (now - scheduler.wroteAt > 0.75 * this.#peerHeartbeatMs) scheduler.signal(Due.RECEIPT);
  }

  /** Takes one frame from the link. Throws `ProtocolError` if the peer should not have sent it. */
  receive(frame: RawFrame): void {
    const { scheduler } = this, { life } = this.#lanes;
    const type = typeOf(frame);
    scheduler.read(frame.end - frame.start);
    if (isData(type)) return this.#receiveData(frame);
    switch (type) {
      case FrameType.ACK:
        return this.#receiveAck(frame);
      case FrameType.WANT:
        return this.#receiverOf(readField(frame, 0))?.want(readField(frame, 1));
      case FrameType.OPEN:
        if (scheduler.unsentAcks > MAX_UNSENT_ACKS) {
          throw new ProtocolError("the peer opens lanes, and reads nothing");
        }
        return this.#lanes.heardOf(readField(frame, 0), decode(copyTail(frame, HEADER_BYTES + 8)));
      case FrameType.SYNC:
        return this.#sync(readField(frame, 0));
      case FrameType.PING:
        return scheduler.signal(Due.PONG);
      case FrameType.PONG:
      case FrameType.RECEIPT: {
        const now = life.clock.now();
        scheduler.flight.receipt(readField(frame, 0), now);
        if (type === FrameType.PONG) scheduler.flight.pong(now);
        return scheduler.unblock();
      }
      case FrameType.PACE:
        return scheduler.reportEvery(readField(frame, 0));
      case FrameType.CLOSING:
        return life.peerClosed();
      case FrameType.DONE:
        return life.peerDone();
      case FrameType.BYE:
        return life.peerEnded(readEnding(frame));
      default:
        if (type < FIRST_OPTIONAL_TYPE) {
          throw new ProtocolError(`the peer sent a frame of type ${type}`);
        }
    }
  }

  /** Beats fall on a few instants of each period, so that a crowd's share a wake-up. */
  #nextBeat(now: number): number {
    const slotMs = this.#lanes.budget.own.heartbeatMs / HEARTBEAT_SLOTS;
    return Math.ceil(Math.round(now / slotMs + HEARTBEAT_SLOTS) * slotMs);
  }

  #beat(now: number): void {
    const { life, budget: { own: { heartbeatMs } } } = this.#lanes;
    const deadAt = Math.ceil(this.heardAt + MISSED_HEARTBEATS * heartbeatMs);
    // Beats are counted as well as time, because after a blocked event loop or a sleep the timer
    // fires before the bytes that are waiting have been read.
    const quietAt = this.#nextBeat(this.heardAt + (life.owner.isServer ? 0 : heartbeatMs / 4));
    const isQuiet = now >= quietAt;
    if (isQuiet && ++this.#silentBeats >= MISSED_HEARTBEATS && now >= deadAt) {
      return life.dropLink("the link went silent");
    }
    this.#beatAt = isQuiet
      ? Math.min(this.#nextBeat(now), now < deadAt ? deadAt : Infinity)
      : quietAt;
    if (isQuiet) this.scheduler.signal(Due.PING);
    if (++this.#beats % BEATS_PER_MEASUREMENT === 0) this.scheduler.signalAlong(Due.PING);
    this.#lanes.rest();
  }

  #receiverOf(lane: number): Receiver | undefined {
    const receiver = this.#lanes.receivers.get(lane);
    return receiver ?? (lane === CALLS_LANE ? this.#lanes.openCalls().receiver : undefined);
  }

  #receiveData(frame: RawFrame): void {
    const isHurried = !(typeOf(frame) & UNHURRIED);
    // The mark is for this link alone, and must not reach a store.
    frame.bytes[frame.start + 4] &= ~UNHURRIED;
    const header = readDataHeader(frame);
    if (header.lane > this.#lanes.lastHeardOf) {
      throw new ProtocolError(`the peer sent data on lane ${header.lane} before opening it`);
    }
    if (this.#receiverOf(header.lane)?.accept(header, frame, isHurried)) this.#progressed();
  }

  #receiveAck(frame: RawFrame): void {
    const lane = readField(frame, 0);
    if (lane > this.#lanes.lastOpened) {
      throw new ProtocolError(`the peer acknowledged lane ${lane}, which was never opened`);
    }
    const received = readField(frame, 1), acknowledged = readField(frame, 2);
    const credit = readField(frame, 3);
    if (lane === CALLS_LANE && received + acknowledged + credit > 0) this.#lanes.openCalls();
    const sender = this.#lanes.senders.get(lane);
    if (sender || lane === CALLS_LANE) this.#listed?.add(lane);
    if (sender) this.#acknowledge(sender, { received, acknowledged, credit });
  }

  #acknowledge(sender: Sender, positions: Positions): void {
    if (sender.acknowledge(positions)) this.#progressed();
    this.#lanes.acknowledged(sender);
    this.scheduler.unblock();
  }

  /** A lane that the peer knows of and has not listed is one that it has read to the end. */
  #sync(lastKnown: number): void {
    const lanes = this.#lanes;
    const listed = this.#listed;
    if (!listed) return;
    this.#listed = undefined;
    if (lastKnown < CALLS_LANE) {
      throw new ProtocolError(`the peer's SYNC names lane 0; lane 1 exists from the start`);
    }
    if (lastKnown > lanes.lastOpened) {
      throw new ProtocolError(`the peer knows of lane ${lastKnown}, which was never opened`);
    }
    if (!listed.has(CALLS_LANE)) lanes.openCalls();
    for (const sender of lanes.senders.values()) {
      if (sender.lane > lastKnown) {
        this.#acknowledge(sender, { received: 0, acknowledged: 0, credit: 0 });
      } else if (!listed.has(sender.lane)) this.#acknowledge(sender, sender.finalPositions());
    }
    // The last of those may have finished a close, which takes the session off this link.
    if (lanes.scheduler) this.scheduler.sync(lastKnown);
  }

  #progressed(): void {
    this.worked = true;
    this.#lanes.life.progressed();
  }
}
