import { FrameType, writeFrame } from "../codec/frame.ts";
import { Scratch } from "../codec/scratch.ts";
import { count, ProtocolError } from "../errors.ts";
import { Attachment, type AttachmentEvents, type Port } from "./link/attachment.ts";
import type { Clock, Timer } from "./clock.ts";
import { type Ending, type Terms, writeEnding } from "./handshake.ts";
import type { Lanes } from "./lanes/lanes.ts";
import { writeAck } from "./link/scheduler.ts";
import type { Sender } from "./lanes/sender.ts";

export type SessionState = "connecting" | "connected" | "reconnecting" | "closed";

/** How a session ended, as this side knows it. */
export interface Outcome {
  reason: Ending["reason"] | "unknown-session" | "suspended";
  message: string;
  /** Whether the peer knows already. */
  byPeer?: boolean;
  cause?: unknown;
}

const CLOSED: Outcome = { reason: "closed", message: "the session was closed" };

export interface CoreEvents {
  stateChanged(): void;
  /** The peer reads channels no more. */
  peerStopped(): void;
  /** Whether a call is in progress, which an orderly close waits for. */
  busy(): boolean;
  /** `farewell` is what a resuming peer has to be told. */
  ended(outcome: Outcome, farewell: Uint8Array): void;
}

/**
 * The life of one side of a session: bytes and time in, bytes and events out.
 *
 *     connecting → connected ⇄ reconnecting        each of them → closed
 *
 * In an orderly close a side sends `CLOSING`, delivers what it has, and is then done. The server is
 * always the first to end, once either side is done, because only it can be asked again.
 */
export class SessionCore implements AttachmentEvents {
  readonly lanes: Lanes;
  readonly clock: Clock;
  state: SessionState = "connecting";
  reconnects = 0;
  events!: CoreEvents;
  /** Whether the last link earned a fresh back-off. */
  lastLinkWorked = false;
  linkLostAt: number = -Infinity;
  /** The session on its current link, if it has one. */
  link: Attachment | undefined;
  readonly #isServer: boolean;
  readonly #closeTimeoutMs: number;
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
    return this.link?.scheduler.flight.roundTripMs ?? this.#roundTripMs;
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
    this.link = new Attachment(port, peer, lanes, this.clock, this);
    if (lanes.stopped) this.signal(FrameType.CLOSING);
    if (this.#done) this.signal(FrameType.DONE);
    if (this.state === "reconnecting") this.reconnects++;
    if (!this.#refuseOversized()) this.#setState("connected");
  }

  /** The link has failed. */
  detach(port: Port): void {
    if (this.link?.port !== port) return;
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

  progressed(): void {
    if (this.#closeTimer) this.#progressAt = this.clock.now();
  }

  wentSilent(): void {
    this.#dropLink(new Error("the link went silent"));
  }

  peerClosing(): void {
    if (this.lanes.peerStopped) return;
    this.lanes.peerStopped = true;
    this.events.peerStopped();
    this.checkDone();
  }

  peerDone(): void {
    if (!this.#isServer) throw new ProtocolError("the server sent DONE, which only a client may");
    this.end(CLOSED);
  }

  peerEnded(ending: Ending): void {
    this.end({ ...ending, byPeer: true });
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
    if (this.#isServer || this.state === "connecting") this.end(CLOSED);
    else this.signal(FrameType.DONE);
  }

  /** Ends the session now, and tells the peer if there is a link. */
  end(outcome: Outcome): void {
    if (this.state === "closed") return;
    // A server that has forgotten a client that was done has nothing more to tell it.
    if (this.#done && outcome.reason === "unknown-session") {
      outcome = { ...outcome, reason: "closed" };
    }
    const port = this.link?.port;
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
    this.link?.scheduler.signal(type);
  }

  /** Lets go of the link, and returns the final positions and the reason. */
  #farewell({ reason, message, byPeer }: Outcome): Uint8Array {
    const out = new Scratch();
    const unsent = this.link?.scheduler.stop() ?? [];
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
    const link = this.link;
    if (!link) return;
    this.#roundTripMs = this.roundTripMs;
    this.linkLostAt = this.clock.now();
    this.lastLinkWorked = link.worked;
    this.link = undefined;
    link.stop();
    return link.port;
  }

  #dropLink(cause?: Error): void {
    const port = this.#release();
    if (!port) return;
    port.drop(cause);
    this.awaitLink();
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
    const message = `a message accepted offline is ${count(largest)} bytes; the limit is ` +
      `${count(limit)} (raise maxMessageBytes on both sides)`;
    this.end({ reason: "refused", message });
    return true;
  }
}
