import { decode } from "../codec/decode.ts";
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
  writeFrame,
} from "../codec/frame.ts";
import { Scratch } from "../codec/scratch.ts";
import { count, ProtocolError } from "../errors.ts";
import type { Clock, Timer } from "./clock.ts";
import { type Ending, readEnding, type Terms, writeEnding } from "./handshake.ts";
import type { Positions } from "./lane.ts";
import type { Lanes } from "./lanes.ts";
import { Liveness } from "./liveness.ts";
import { Scheduler, type Wake, writeAck } from "./scheduler.ts";
import type { Sender } from "./sender.ts";

export type SessionState = "connecting" | "connected" | "reconnecting" | "closed";

/** The session's view of a link that has finished its handshake. */
export interface Port {
  wake: Wake;
  /** Closes the link. The session has let go of it already. */
  drop(cause?: unknown): void;
  /** Gives the session no more frames, and closes the link soon. */
  linger(): void;
  /** Sends the session's last bytes, and closes the link once the peer has sent its own. */
  finish(farewell: Uint8Array): void;
}

/** How a session ended, as this side knows it. */
export interface Outcome {
  reason: Ending["reason"] | "unknown-session" | "suspended";
  message: string;
  /** Whether the peer knows already. */
  byPeer?: boolean;
  cause?: unknown;
}

export interface CoreEvents {
  stateChanged(): void;
  /** The peer reads channels no more. */
  peerStopped(): void;
  /** Whether a call is in progress, which an orderly close waits for. */
  busy(): boolean;
  /** `farewell` is what a resuming peer has to be told. */
  ended(outcome: Outcome, farewell: Uint8Array): void;
}

interface Attachment {
  port: Port;
  scheduler: Scheduler;
  liveness: Liveness;
  peerHeartbeatMs: number;
  wroteAt: number;
  /** Until the peer's `SYNC`, the lanes that it has acknowledged on this link. */
  listed: Set<number> | undefined;
  movedPosition: boolean;
}

/**
 * The life of one side of a session: bytes and time in, bytes and events out.
 *
 *     connecting → connected ⇄ reconnecting        each of them → closed
 *
 * In an orderly close a side sends `CLOSING`, delivers what it has, and is then done. The server is
 * always the first to end, once either side is done, because only it can be asked again.
 */
export class SessionCore {
  readonly lanes: Lanes;
  readonly clock: Clock;
  state: SessionState = "connecting";
  reconnects = 0;
  events!: CoreEvents;
  /** Whether the last link earned a fresh back-off. */
  lastLinkWorked = false;
  linkLostAt: number = -Infinity;
  readonly #isServer: boolean;
  readonly #closeTimeoutMs: number;
  #link: Attachment | undefined;
  #roundTripMs: number | undefined;
  #expiry: Timer | undefined;
  #closeTimer: Timer | undefined;
  #progressAt = 0;
  #done = false;

  constructor(role: "client" | "server", lanes: Lanes, clock: Clock, closeTimeoutMs: number) {
    this.lanes = lanes;
    this.#isServer = role === "server";
    this.clock = clock;
    this.#closeTimeoutMs = closeTimeoutMs;
  }

  get roundTripMs(): number | undefined {
    return this.#link?.scheduler.flight.roundTripMs ?? this.#roundTripMs;
  }

  /** The senders of the channels, as opposed to those of calls and streams. */
  get channelSenders(): Sender[] {
    return Array.from(this.lanes.channels.values(), (channel) => channel.sender);
  }

  /** Moves the session onto a link, in place of the one that it may have. */
  attach(port: Port, peer: Terms): void {
    this.#dropLink();
    if (this.state === "closed") return port.drop();
    const { lanes } = this;
    lanes.budget.agree(peer);
    this.#expiry?.cancel();
    const scheduler = lanes.scheduler = new Scheduler(lanes, this.clock, port.wake);
    this.#link = {
      port,
      scheduler,
      liveness: new Liveness(
        this.clock,
        lanes.budget.own.heartbeatMs,
        () => this.#beat(scheduler),
        () => this.#dropLink(new Error("the link went silent")),
      ),
      peerHeartbeatMs: peer.heartbeatMs,
      wroteAt: this.clock.now(),
      listed: new Set(),
      movedPosition: false,
    };
    if (lanes.stopped) this.signal(FrameType.CLOSING);
    if (this.#done) this.signal(FrameType.DONE);
    if (this.state === "reconnecting") this.reconnects++;
    if (!this.#refuseOversized()) this.#setState("connected");
  }

  /** The link has failed. */
  detach(port: Port): void {
    if (this.#link?.port !== port) return;
    this.#release();
    this.awaitLink();
  }

  /** Waits for a link for as long as the two sides agreed. */
  awaitLink(ms: number = this.lanes.budget.agreed.resumeTimeoutMs): void {
    if (this.state === "closed") return;
    this.#expiry?.cancel();
    this.#expiry = this.clock.after(ms, () => this.expire());
    this.#setState("reconnecting");
  }

  expire(): void {
    const waitedMs = count(this.lanes.budget.agreed.resumeTimeoutMs);
    this.end({
      reason: "expired",
      message: `there was no link for ${waitedMs} ms (resumeTimeoutMs)`,
    });
  }

  /** Bytes have arrived, whether or not they complete a frame. `wrote` says if any have left since. */
  heard(now: number, wrote: boolean): void {
    const link = this.#link!;
    link.liveness.heard(now);
    if (wrote) link.wroteAt = now;
    // On a slow link the peer's ping is stuck behind its own data, so it is answered unasked.
    if (now - link.wroteAt > link.peerHeartbeatMs / 2) link.scheduler.report();
  }

  /** Takes one frame from the link. Throws `ProtocolError` if the peer should not have sent it. */
  receive(frame: RawFrame): void {
    const link = this.#link!;
    const { scheduler } = link;
    const type = typeOf(frame);
    scheduler.read(frame.end - frame.start);
    if (isData(type)) return this.#receiveData(frame);
    switch (type) {
      case FrameType.ACK: {
        const lane = readField(frame, 0);
        if (lane > this.lanes.lastOpened) {
          throw new ProtocolError(`the peer acknowledged lane ${lane}, which was never opened`);
        }
        const sender = this.lanes.senders.get(lane);
        if (!sender) return;
        link.listed?.add(lane);
        return this.#acknowledge(sender, {
          received: readField(frame, 1),
          acknowledged: readField(frame, 2),
          credit: readField(frame, 3),
        });
      }
      case FrameType.WANT:
        return this.lanes.receivers.get(readField(frame, 0))?.want(readField(frame, 1));
      case FrameType.OPEN:
        return this.lanes.heardOf(readField(frame, 0), decode(copyTail(frame, HEADER_BYTES + 8)));
      case FrameType.SYNC:
        return this.#sync(link, readField(frame, 0));
      case FrameType.PING:
        return scheduler.pong();
      case FrameType.PONG:
      case FrameType.RECEIPT:
        scheduler.flight.receipt(readField(frame, 0));
        if (type === FrameType.PONG) scheduler.flight.pong(this.clock.now());
        return scheduler.unblock();
      case FrameType.PACE:
        return scheduler.reportEvery(readField(frame, 0));
      case FrameType.CLOSING:
        if (this.lanes.peerStopped) return;
        this.lanes.peerStopped = true;
        this.events.peerStopped();
        return this.checkDone();
      case FrameType.DONE:
        if (!this.#isServer) {
          throw new ProtocolError("the server sent DONE, which is the client's to send");
        }
        return this.end({ reason: "closed", message: "the session was closed" });
      case FrameType.BYE:
        return this.end({ ...readEnding(frame), byPeer: true });
      default:
        if (type < FIRST_OPTIONAL_TYPE) {
          throw new ProtocolError(`the peer sent a frame of type ${type}`);
        }
    }
  }

  /** The scheduler of the current link. Its owner pulls from it whenever it is woken. */
  get scheduler(): Scheduler | undefined {
    return this.#link?.scheduler;
  }

  /** Starts an orderly close. */
  close(): void {
    if (this.state === "closed" || this.#closeTimer) return;
    this.#progressAt = this.clock.now();
    this.#watchClose();
    if (!this.lanes.stopped) {
      this.lanes.stop();
      this.signal(FrameType.CLOSING);
    }
    this.checkDone();
  }

  /** Finishes a close that has nothing left to wait for. */
  checkDone(): void {
    if (!this.#closeTimer || this.#done || this.state === "closed" || this.events.busy()) return;
    const { lanes } = this;
    for (const sender of lanes.senders.values()) {
      if (sender.undelivered === 0 || (lanes.peerStopped && typeof sender.name === "string")) {
        continue;
      }
      return sender.want();
    }
    this.#done = true;
    if (this.#isServer || this.state === "connecting") {
      this.end({ reason: "closed", message: "the session was closed" });
    } else this.signal(FrameType.DONE);
  }

  /** Ends the session now, and tells the peer if there is a link. */
  end(outcome: Outcome): void {
    if (this.state === "closed") return;
    // A server that has forgotten a client that was done has nothing more to tell it.
    if (this.#done && outcome.reason === "unknown-session") {
      outcome = { ...outcome, reason: "closed" };
    }
    const port = this.#link?.port;
    const farewell = this.#farewell(outcome);
    this.state = "closed";
    this.#expiry?.cancel();
    this.#closeTimer?.cancel();
    this.lanes.budget.sending.leaveTotal();
    this.lanes.budget.unread.leaveTotal();
    if (outcome.reason === "suspended") port?.drop();
    else {
      port?.linger();
      this.sendFarewell(port, farewell);
    }
    this.events.ended(outcome, farewell);
    this.events.stateChanged();
  }

  protected sendFarewell(port: Port | undefined, farewell: Uint8Array): void {
    port?.finish(farewell);
  }

  protected signal(type: number): void {
    this.#link?.scheduler.signal(type);
  }

  /** Lets go of the link, and returns the final positions and the reason. */
  #farewell({ reason, message, byPeer }: Outcome): Uint8Array {
    const out = new Scratch();
    const unsent = this.#link?.scheduler.stop() ?? [];
    this.#release();
    for (const receiver of new Set([...unsent, ...this.lanes.receivers.values()])) {
      writeAck(out, receiver);
    }
    writeFrame(out, FrameType.SYNC, [this.lanes.lastHeardOf]);
    const told = reason === "unknown-session" || reason === "suspended" ? "aborted" : reason;
    writeEnding(out, { reason: told, message: byPeer ? "" : message });
    return out.finish();
  }

  #setState(state: SessionState): void {
    this.state = state;
    this.events.stateChanged();
  }

  #release(): Port | undefined {
    const link = this.#link;
    if (!link) return;
    this.#roundTripMs = this.roundTripMs;
    this.linkLostAt = this.clock.now();
    this.lastLinkWorked = link.movedPosition || link.liveness.lasted;
    this.#link = this.lanes.scheduler = undefined;
    link.liveness.stop();
    link.scheduler.stop();
    return link.port;
  }

  #dropLink(cause?: Error): void {
    const port = this.#release();
    if (!port) return;
    port.drop(cause);
    this.awaitLink();
  }

  #beat(scheduler: Scheduler): void {
    scheduler.ping();
    for (const receiver of this.lanes.receivers.values()) receiver.rest();
  }

  #receiveData(frame: RawFrame): void {
    const header = readDataHeader(frame);
    if (header.lane > this.lanes.lastHeardOf) {
      throw new ProtocolError(`the peer sent data on lane ${header.lane} before opening it`);
    }
    if (this.lanes.receivers.get(header.lane)?.accept(header, frame)) this.#progressed();
  }

  #acknowledge(sender: Sender, positions: Positions): void {
    if (sender.acknowledge(positions)) this.#progressed();
    this.lanes.acknowledged(sender);
    this.#link?.scheduler.unblock();
    this.checkDone();
  }

  #sync(link: Attachment, lastKnown: number): void {
    const { listed } = link;
    if (!listed) return;
    link.listed = undefined;
    if (lastKnown > this.lanes.lastOpened) {
      throw new ProtocolError(`the peer knows of lane ${lastKnown}, which was never opened`);
    }
    for (const sender of this.lanes.senders.values()) {
      if (sender.lane <= lastKnown && !listed.has(sender.lane)) {
        this.#acknowledge(sender, sender.finalPositions());
      } else if (sender.lane > lastKnown) {
        this.#acknowledge(sender, { received: 0, acknowledged: 0, credit: 0 });
      }
    }
    if (this.#link === link) link.scheduler.sync(lastKnown);
  }

  #progressed(): void {
    if (this.#link) this.#link.movedPosition = true;
    if (this.#closeTimer) this.#progressAt = this.clock.now();
  }

  readonly #watchClose = (): void => {
    const leftMs = Math.ceil(this.#progressAt + this.#closeTimeoutMs - this.clock.now());
    if (leftMs > 0 || !this.#closeTimer) {
      this.#closeTimer = this.clock.after(Math.max(0, leftMs), this.#watchClose);
      return;
    }
    this.end({
      reason: "aborted",
      message: `close made no progress for ${count(this.#closeTimeoutMs)} ms (closeTimeoutMs)`,
    });
  };

  /** A message accepted before the peer's limit was known can be over it, and cannot be skipped. */
  #refuseOversized(): boolean {
    const limit = this.lanes.budget.agreed.maxMessageBytes;
    const largest = Math.max(0, ...this.channelSenders.map((sender) => sender.largest));
    if (largest <= limit) return false;
    this.end({
      reason: "refused",
      message: `a message accepted offline is ${count(largest)} bytes; the limit is ${
        count(limit)
      } (raise maxMessageBytes on both sides)`,
    });
    return true;
  }
}
