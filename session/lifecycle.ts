/**
 * The life of one side of a session. All of its state is here, and everything else only reads it.
 *
 * Opening. A session starts as "connecting", and is "connected" whenever it has a link. When it
 * loses one it is "reconnecting", and waits for the next for as long as the two sides agreed.
 *
 * Closing. A side that closes sends `CLOSING`, reads its channels no more, and goes on delivering
 * what it has sent. Once that is acknowledged and no call is running, it is done. A server that is
 * done ends the session. A client sends `DONE` and lets the server end it, because a client that
 * misses the last word can dial again and ask, and a server cannot.
 *
 * Loss. Any other end is a loss: an abort, a refusal, a broken protocol, too long with no link, or a
 * close that makes no progress. A side that ends sends its farewell, which has its final positions
 * and the reason. A suspended session says nothing, since another process will carry it on.
 *
 * With a store, the peer hears of a close or an end only once a restart would remember it.
 *
 * It sets no timer. Its owner calls `tick` at its `deadline`.
 */
import { FrameType, writeFrame } from "../codec/frame.ts";
import { Scratch } from "../codec/scratch.ts";
import { count, messageOf, ProtocolError } from "../errors.ts";
import type { Clock } from "./clock.ts";
import { type Ending, type PeerTerms, writeEnding } from "./handshake.ts";
import type { Budget } from "./lanes/budget.ts";
import { largestKept } from "./lanes/hand_back.ts";
import { type ChannelLanes, Lanes } from "./lanes/lanes.ts";
import type { Receiver } from "./lanes/receiver.ts";
import { Attachment, type Port } from "./link/attachment.ts";
import * as Due from "./link/due.ts";
import { writeAck } from "./link/scheduler.ts";

export type SessionState = "connecting" | "connected" | "reconnecting" | "closed";

/** The state has three parts. Once `link` is "closed", none of them changes again. */
const TRANSITIONS = {
  linked: { part: "link", from: ["connecting", "reconnecting"], to: "connected" },
  unlinked: { part: "link", from: ["connecting", "connected"], to: "reconnecting" },
  ended: { part: "link", from: ["connecting", "connected", "reconnecting"], to: "closed" },
  closing: { part: "own", from: ["open"], to: "closing" },
  done: { part: "own", from: ["closing"], to: "done" },
  peerClosing: { part: "peer", from: ["open"], to: "closing" },
} as const;

export type Transition = keyof typeof TRANSITIONS;

/** How a session ended, as this side knows it. */
export interface Outcome {
  reason: Ending["reason"] | "unknown-session" | "suspended";
  message: string;
  /** Whether the peer knows already. */
  byPeer?: boolean;
  unloaded?: Ending["unloaded"];
  renew?: Ending["renew"];
  cause?: unknown;
}

export const CLOSED: Outcome = { reason: "closed", message: "the session was closed" };

export interface LifecycleOwner {
  readonly isServer: boolean;
  readonly settings: { readonly closeTimeoutMs: number };
  /** Whether a call is in progress, which an orderly close waits for. */
  readonly busy: boolean;
  /** Whether the peer has yet to acknowledge that a message of its own was rejected. */
  readonly owesRejections: boolean;
  /** Called once a transition is complete, and never while an earlier call is still running. */
  changed(transition: Transition, movedLink: boolean): void;
  deadlineMoved(): void;
  /** There is something to read on the calls lane. */
  poll(): void;
  /** The peer has opened its lane of a channel, or a stream. */
  opened(receiver: Receiver): void;
  /** Both lanes of a channel have been read to their ends, and the session has forgotten it. */
  channelFinished(channel: ChannelLanes): void;
  /** A message from a peer that is closing has arrived or been taken. */
  lastMessagesMoved(): void;
}

export class Lifecycle {
  readonly owner: LifecycleOwner;
  readonly lanes: Lanes;
  readonly clock: Clock;
  /** The session on its current link, if it has one. */
  attachment: Attachment | undefined;
  /** Whether the latest link earned a fresh back-off, and why it or a later dial failed. */
  lastLinkWorked = false;
  lastLinkError: string | undefined;
  /** Since when it has waited for a link. Absent while it has one, and before its first. */
  linkLostAt: number | undefined;
  reconnects = 0;
  /** Whether this side has declined a call, which makes `createClient` close and go elsewhere. */
  hasDeclined = false;
  /** Once it has ended: how, and what a peer that resumes has to be told. */
  outcome: Outcome | undefined;
  farewell: Uint8Array | undefined;
  #link: SessionState = "connecting";
  #own: "open" | "closing" | "done" = "open";
  #peer: "open" | "closing" = "open";
  #unannounced: Transition[] | undefined;
  #isPeerDone = false;
  /** When a close last made progress. */
  #progressAt = 0;
  #roundTripMs: number | undefined;
  #heardAt: number | undefined;

  constructor(owner: LifecycleOwner, budget: Budget, clock: Clock) {
    this.owner = owner;
    this.lanes = new Lanes(budget, this);
    this.clock = clock;
  }

  get state(): SessionState {
    return this.#link;
  }

  /** Whether this side has begun to close, and so reads channels no more. */
  get closing(): boolean {
    return this.#own !== "open";
  }

  get peerClosing(): boolean {
    return this.#peer !== "open";
  }

  /** Whether the peer has closed or is closing of its own accord, or was a page that is gone. */
  get hasPeerLeft(): boolean {
    const { outcome } = this;
    const hasClosed = outcome ? outcome.reason === "closed" : this.peerClosing;
    return (hasClosed && !this.hasDeclined) || !!outcome?.unloaded;
  }

  /** When it next needs a `tick`. */
  get deadline(): number {
    if (this.outcome) return Infinity;
    return Math.min(this.attachment?.deadline ?? this.#expiresAt, this.#closeFailsAt);
  }

  get roundTripMs(): number | undefined {
    return this.lanes.scheduler?.flight.roundTripMs ?? this.#roundTripMs;
  }

  /** When the peer's last bytes came, if it has had a link. */
  get heardAt(): number | undefined {
    return this.attachment?.heardAt ?? this.#heardAt;
  }

  /** How much longer the peer may take to resume. */
  get resumeLeftMs(): number {
    const waitedMs = this.clock.now() - (this.linkLostAt ?? this.clock.now());
    return this.lanes.budget.agreed.resumeTimeoutMs - waitedMs;
  }

  /** Moves the session onto a link. It must have none. */
  attach(port: Port, peer: PeerTerms): void {
    if (this.outcome) return port.drop();
    this.lanes.budget.agree(peer);
    this.attachment = new Attachment(port, peer, this.lanes, this.clock.now());
    this.lanes.scheduler = this.attachment.scheduler;
    if (this.state === "reconnecting") this.reconnects++;
    else this.#refuseSurplusChannels();
    this.#refuseOversized();
    this.#move("linked", () => {
      this.linkLostAt = undefined;
      if (this.closing) this.#signal(Due.CLOSING);
      if (this.#own === "done") this.#signal(Due.DONE);
    });
  }

  /** Closes the link, if there is one, and waits for the next. */
  dropLink(cause: unknown): void {
    this.lanes.scheduler?.port.drop(cause);
    if (this.attachment) this.awaitLink();
  }

  /** Starts the wait for a link. */
  awaitLink(): void {
    this.#move("unlinked", () => {
      this.#leaveLink();
      this.linkLostAt ??= this.clock.now();
    });
  }

  /** The frames of one read have been received. */
  heard(now: number): void {
    this.attachment?.heard(now);
    // Not at each acknowledgement, because a rejection of what it covers may be next in the read.
    if (this.closing || this.#isPeerDone) this.checkDone();
  }

  tick(now: number): void {
    if (now >= this.#expiresAt) return this.#expire();
    if (now < this.#closeFailsAt) return this.attachment?.tick(now);
    const waitedMs = count(this.owner.settings.closeTimeoutMs);
    const message = `close made no progress for ${waitedMs} ms (closeTimeoutMs)`;
    this.end({ reason: "aborted", message });
  }

  /** Starts an orderly close. */
  close(): void {
    this.#beginClose();
    this.checkDone();
  }

  /** Finishes a close that has nothing left to wait for. */
  checkDone(): void {
    if (this.#isPeerDone && !this.owner.owesRejections) this.end(CLOSED);
    if (this.#own !== "closing" || this.outcome || this.owner.busy) return;
    for (const sender of this.lanes.senders.values()) {
      // With no call to wait for, a stream belongs to a follow or to a call that is over.
      const unwanted = sender.kind === "channel" ? this.peerClosing : sender.kind === "stream";
      if (sender.returnable > 0 && !unwanted) return sender.want();
    }
    this.#move("done", () => {
      if (this.owner.isServer || this.state === "connecting") this.end(CLOSED);
      else this.#signal(Due.DONE);
    });
  }

  /** Ends the session now, and tells the peer if there is a link. */
  end(outcome: Outcome): void {
    this.#move("ended", () => {
      const { lanes } = this;
      const port = lanes.scheduler?.port;
      const suspends = outcome.reason === "suspended";
      // A server that has forgotten a client that was done has nothing more to tell it.
      const forgotten = this.#own === "done" && outcome.reason === "unknown-session";
      this.outcome = forgotten ? { ...outcome, reason: "closed" } : outcome;
      for (const sender of lanes.channelSenders) sender.seal();
      lanes.budget.leaveTotal();
      if (!suspends) lanes.log?.assumeCommitted();
      const farewell = this.farewell = writeFarewell(lanes, this.#leaveLink(), this.outcome);
      port?.linger();
      if (!suspends) lanes.afterCommit(() => port?.finish(farewell));
    });
  }

  /** Ends the session over bytes that the peer should not have sent. */
  breakOff(cause: unknown): void {
    this.end({ reason: "protocol", message: messageOf(cause), cause });
  }

  /** Takes up where another process left off. `waitedMs` is absent if it has never had a link. */
  restore(closing: boolean, waitedMs: number | undefined, outcome: Outcome | undefined): void {
    if (waitedMs !== undefined) this.linkLostAt = this.clock.now() - waitedMs;
    if (closing) this.#beginClose();
    if (outcome) this.end(outcome);
    else if (waitedMs !== undefined && this.resumeLeftMs <= 0) this.#expire();
    else if (waitedMs !== undefined) this.awaitLink();
    this.checkDone();
  }

  progressed(): void {
    if (this.closing) this.#progressAt = this.clock.now();
  }

  peerClosed(): void {
    this.#move("peerClosing", () => {
      for (const receiver of this.lanes.receivers.values()) receiver.endPlainRun();
      this.checkDone();
    });
  }

  peerDone(): void {
    if (!this.owner.isServer) {
      throw new ProtocolError("the server sent DONE, which only a client may");
    }
    this.#isPeerDone = true;
    this.checkDone();
  }

  peerEnded(ending: Ending): void {
    this.end({ ...ending, byPeer: true });
  }

  get #expiresAt(): number {
    const { resumeTimeoutMs } = this.lanes.budget.agreed;
    return this.#link === "reconnecting" ? this.linkLostAt! + resumeTimeoutMs : Infinity;
  }

  get #closeFailsAt(): number {
    return this.closing ? this.#progressAt + this.owner.settings.closeTimeoutMs : Infinity;
  }

  /** Makes a transition if the table allows it. Those that it causes are announced after it. */
  #move(transition: Transition, effects: () => void): void {
    const { part, from, to } = TRANSITIONS[transition];
    const state = { link: this.#link, own: this.#own, peer: this.#peer };
    if (this.#link === "closed" || !from.some((allowed) => allowed === state[part])) return;
    if (part === "link") this.#link = to;
    else if (part === "own") this.#own = to;
    else this.#peer = to;
    const queue = this.#unannounced ??= [];
    if (queue.push(transition) > 1) return effects();
    try {
      effects();
      for (const next of queue) this.owner.changed(next, TRANSITIONS[next].part === "link");
    } finally {
      this.#unannounced = undefined;
      this.owner.deadlineMoved();
    }
  }

  #beginClose(): void {
    this.#move("closing", () => {
      this.progressed();
      this.lanes.stop();
      this.#signal(Due.CLOSING);
    });
  }

  #expire(): void {
    const waitedMs = count(this.lanes.budget.agreed.resumeTimeoutMs);
    const cause = this.lastLinkError ? `; last error: ${this.lastLinkError}` : "";
    const message = `there was no link for ${waitedMs} ms (resumeTimeoutMs)${cause}`;
    this.end({ reason: "expired", message });
  }

  #signal(due: number): void {
    const { lanes, lanes: { scheduler } } = this;
    lanes.afterCommit(() => scheduler === lanes.scheduler && scheduler?.signal(due));
  }

  /** Returns the lanes whose acknowledgements the link had yet to carry. */
  #leaveLink(): Receiver[] {
    const { attachment } = this;
    if (!attachment) return [];
    this.#roundTripMs = this.roundTripMs;
    this.#heardAt = attachment.heardAt;
    this.linkLostAt = this.clock.now();
    this.lastLinkWorked = attachment.worked;
    this.attachment = this.lanes.scheduler = undefined;
    return attachment.stop();
  }

  /** Channels can be opened before the peer's limit is known, and the peer would take that for abuse. */
  #refuseSurplusChannels(): void {
    const { namedChannels, budget: { agreed: { maxChannels } } } = this.lanes;
    if (namedChannels <= maxChannels) return;
    const message = `${count(namedChannels)} channels were opened offline; the limit is ` +
      `${count(maxChannels)} (raise the peer's maxChannels)`;
    this.end({ reason: "refused", message });
  }

  /** A message accepted before the peer's limit was known can be over it, and cannot be skipped. */
  #refuseOversized(): void {
    const limit = this.lanes.budget.agreed.maxMessageBytes;
    const suspects = this.lanes.channelSenders.filter((sender) => sender.largest > limit);
    const largest = Math.max(0, ...suspects.map(largestKept));
    if (largest <= limit) return;
    const message = `a message accepted offline is ${count(largest)} bytes; the limit is ` +
      `${count(limit)} (raise maxMessageBytes on both sides)`;
    this.end({ reason: "refused", message });
  }
}

function writeFarewell(lanes: Lanes, unsent: Receiver[], outcome: Outcome): Uint8Array {
  const { reason, message, byPeer, unloaded, renew } = outcome;
  const out = new Scratch();
  lanes.openCalls();
  for (const receiver of new Set([...unsent, ...lanes.receivers.values()])) writeAck(out, receiver);
  writeFrame(out, FrameType.SYNC, [lanes.lastHeardOf]);
  const told = reason === "unknown-session" || reason === "suspended" ? "aborted" : reason;
  const details = byPeer ? { message: "" } : { message, unloaded, renew };
  writeEnding(out, { reason: told, ...details });
  return out.finish();
}
