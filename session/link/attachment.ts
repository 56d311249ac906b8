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
} from "../../codec/frame.ts";
import { ProtocolError } from "../../errors.ts";
import { MAX_CALLS, MAX_CHANNELS } from "../../limits.ts";
import type { Clock } from "../clock.ts";
import { type Ending, type PeerTerms, readEnding } from "../handshake.ts";
import { CALLS_LANE, type Positions } from "../lanes/lane.ts";
import type { Lanes } from "../lanes/lanes.ts";
import type { Receiver } from "../lanes/receiver.ts";
import { Flight } from "./flight.ts";
import { Liveness } from "./liveness.ts";
import { Scheduler, type Wake } from "./scheduler.ts";
import type { Sender } from "../lanes/sender.ts";

/** A peer that waits to hear that its lanes have finished can never cause more than this. */
const MAX_UNSENT_ACKS = 4 * (MAX_CHANNELS + 2 * MAX_CALLS);

/** The session's view of a link that has finished its handshake. */
export interface Port {
  readonly wake: Wake;
  /** The other end. */
  readonly address: string;
  /** Why it has closed, if it has and there is a cause. */
  readonly cause: unknown;
  /** Resolves, to the cause if there is one, once the link is closed and no read is pending. */
  readonly closed: Promise<unknown>;
  /** Whether the peer has said that the session is over for it. */
  readonly heardBye: boolean;
  /** Writes what is ready, without waiting for more. */
  flush(): void;
  /** Closes the link, and tells the session no more. */
  drop(cause?: unknown): void;
  /** Gives the session no more frames, and closes the link soon. */
  linger(): void;
  /** Sends the session's last bytes, and closes the link once the peer has sent its own. */
  finish(farewell: Uint8Array): void;
}

/** What a link tells the session as a whole. */
export interface AttachmentEvents {
  /** A lane's position has moved forward. */
  progressed(): void;
  /** An acknowledgement has been applied, which may be the last that a close waited for. */
  acknowledged(): void;
  wentSilent(): void;
  peerClosed(): void;
  peerDone(): void;
  peerEnded(ending: Ending): void;
}

/** A session on one link. It takes the link's frames, and its timers die with the link. */
export class Attachment {
  readonly port: Port;
  readonly scheduler: Scheduler;
  readonly #lanes: Lanes;
  readonly #clock: Clock;
  readonly #events: AttachmentEvents;
  readonly #liveness: Liveness;
  readonly #peerHeartbeatMs: number;
  #wroteAt: number;
  #movedPosition = false;
  /** Until the peer's `SYNC`, the lanes that it has acknowledged on this link. */
  #listed: Set<number> | undefined = new Set();

  constructor(port: Port, peer: PeerTerms, lanes: Lanes, clock: Clock, events: AttachmentEvents) {
    this.port = port;
    this.#lanes = lanes;
    this.#clock = clock;
    this.#events = events;
    this.#peerHeartbeatMs = peer.heartbeatMs;
    this.#wroteAt = clock.now();
    this.scheduler = new Scheduler(lanes, clock, port.wake, new Flight(peer.fastReceipts));
    this.#liveness = new Liveness(
      clock,
      lanes.budget.own.heartbeatMs,
      () => this.#beat(),
      () => events.wentSilent(),
    );
  }

  /** Whether the link has earned a fresh back-off. */
  get worked(): boolean {
    return this.#movedPosition || this.#liveness.lasted;
  }

  get heardAt(): number {
    return this.#liveness.heardAt;
  }

  /** Returns the lanes whose acknowledgements had yet to leave. */
  stop(): Receiver[] {
    this.#liveness.stop();
    this.#rest();
    return this.scheduler.stop();
  }

  /** Bytes have arrived, whether or not they complete a frame. `wrote` says if any have left since. */
  heard(now: number, wrote: boolean): void {
    this.#liveness.heard(now);
    if (wrote) this.#wroteAt = now;
    // On a slow link the peer's ping is stuck behind its own data, so it is answered unasked.
    if (now - this.#wroteAt > this.#peerHeartbeatMs / 2) this.scheduler.report();
  }

  /** Takes one frame from the link. Throws `ProtocolError` if the peer should not have sent it. */
  receive(frame: RawFrame): void {
    const { scheduler } = this;
    const type = typeOf(frame);
    scheduler.read(frame.end - frame.start);
    if (isData(type)) return this.#receiveData(frame);
    switch (type) {
      case FrameType.ACK:
        return this.#receiveAck(frame);
      case FrameType.WANT:
        return this.#lanes.receivers.get(readField(frame, 0))?.want(readField(frame, 1));
      case FrameType.OPEN:
        if (scheduler.unsentAcks > MAX_UNSENT_ACKS) {
          throw new ProtocolError("the peer opens lanes, and reads nothing");
        }
        return this.#lanes.heardOf(readField(frame, 0), decode(copyTail(frame, HEADER_BYTES + 8)));
      case FrameType.SYNC:
        return this.#sync(readField(frame, 0));
      case FrameType.PING:
        return scheduler.pong();
      case FrameType.PONG:
      case FrameType.RECEIPT: {
        const now = this.#clock.now();
        scheduler.flight.receipt(readField(frame, 0), now);
        if (type === FrameType.PONG) scheduler.flight.pong(now);
        return scheduler.unblock();
      }
      case FrameType.PACE:
        return scheduler.reportEvery(readField(frame, 0));
      case FrameType.CLOSING:
        return this.#events.peerClosed();
      case FrameType.DONE:
        return this.#events.peerDone();
      case FrameType.BYE:
        return this.#events.peerEnded(readEnding(frame));
      default:
        if (type < FIRST_OPTIONAL_TYPE) {
          throw new ProtocolError(`the peer sent a frame of type ${type}`);
        }
    }
  }

  #beat(): void {
    this.scheduler.ping();
    this.#rest();
  }

  #rest(): void {
    for (const receiver of this.#lanes.receivers.values()) {
      if (!receiver.hasUnread) receiver.rest();
    }
  }

  #receiveData(frame: RawFrame): void {
    const header = readDataHeader(frame);
    if (header.lane > this.#lanes.lastHeardOf) {
      throw new ProtocolError(`the peer sent data on lane ${header.lane} before opening it`);
    }
    if (this.#lanes.receivers.get(header.lane)?.accept(header, frame)) this.#progressed();
  }

  #receiveAck(frame: RawFrame): void {
    const lane = readField(frame, 0);
    if (lane > this.#lanes.lastOpened) {
      throw new ProtocolError(`the peer acknowledged lane ${lane}, which was never opened`);
    }
    const sender = this.#lanes.senders.get(lane);
    if (!sender) return;
    this.#listed?.add(lane);
    this.#acknowledge(sender, {
      received: readField(frame, 1),
      acknowledged: readField(frame, 2),
      credit: readField(frame, 3),
    });
  }

  #acknowledge(sender: Sender, positions: Positions): void {
    if (sender.acknowledge(positions)) this.#progressed();
    this.#lanes.acknowledged(sender);
    this.scheduler.unblock();
    this.#events.acknowledged();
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
    for (const sender of lanes.senders.values()) {
      if (sender.lane > lastKnown) {
        this.#acknowledge(sender, { received: 0, acknowledged: 0, credit: 0 });
      } else if (!listed.has(sender.lane)) this.#acknowledge(sender, sender.finalPositions());
    }
    // The last of those may have finished a close, which takes the session off this link.
    if (lanes.life.scheduler) this.scheduler.sync(lastKnown);
  }

  #progressed(): void {
    this.#movedPosition = true;
    this.#events.progressed();
  }
}
