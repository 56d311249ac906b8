import { FOLLOW_LINGER_MS } from "../../limits.ts";
import type { Timer } from "../../session/clock.ts";
import { CallLostError } from "../../errors.ts";
import { NOTHING, type Receiver } from "../../session/lanes/receiver.ts";
import type { Sender } from "../../session/lanes/sender.ts";
import type { SessionReport } from "../api/report_types.ts";
import type { SessionHost } from "../session_host.ts";
import { Callee } from "./callee.ts";
import { Caller } from "./caller.ts";
import { asEnvelope, type Envelope, inputLane, Kind, outputLane } from "./envelope.ts";
import type { CallRouter } from "./outgoing_call.ts";
import { Rejections, takeBack } from "./rejections.ts";
import { StreamRoom } from "./stream_room.ts";
import { breakOff, discard } from "./streams.ts";

/**
 * The calls of one session, in both directions. Requests and verdicts share one lane, which is always
 * read at once. Each stream has a lane of its own, so a slow one holds up nothing else.
 */
export class Exchange implements CallRouter {
  readonly host: SessionHost;
  /** The calls lane. */
  readonly sender: Sender;
  readonly callee: Callee;
  /**
   * Which requests it keeps for the session's next owner, in place of declining them. With "most",
   * requests still run while this side is closing or waits for a call of its own.
   */
  holds: "none" | "most" | "all" = "none";
  /** Absent until this side has rejected a message. */
  rejections: Rejections | undefined;
  readonly #receiver: Receiver;
  #caller: Caller | undefined;
  #streams: StreamRoom | undefined;
  #drained: PromiseWithResolvers<void> | undefined;
  #stopFollows: Timer | undefined;
  /** The envelopes that an earlier process received. It may have acted on any of them. */
  #inherited = 0;
  /** Between `restarted` and `carryOn`. */
  #isPaused = false;

  constructor(host: SessionHost) {
    const { sender, receiver } = host.life.lanes.openCalls();
    this.host = host;
    this.sender = sender;
    this.#receiver = receiver;
    this.callee = new Callee(this);
    sender.writer = this;
  }

  get caller(): Caller {
    return this.#caller ??= new Caller(this);
  }

  get streams(): StreamRoom {
    return this.#streams ??= new StreamRoom(this.host.life);
  }

  /** Follows do not count, because nothing waits for them. */
  get busy(): boolean {
    return this.#isCalling || this.callee.busy;
  }

  get hasFollows(): boolean {
    return this.#caller?.hasFollows || this.callee.hasFollows;
  }

  /** While a closing side runs a method, that method may need to call its caller. */
  get mayCall(): boolean {
    return !this.host.life.closing || this.callee.busy;
  }

  get mayBeCalled(): boolean {
    const { endpoint: { isDraining }, life } = this.host;
    return (!isDraining || this.holds !== "none") && (!life.closing || this.#isCalling);
  }

  /** This side's own call may be waiting for a request to run, and a close waits for every request. */
  get holdsRequests(): boolean {
    if (this.#isPaused || this.holds === "all") return true;
    return this.holds === "most" && !this.#isCalling && !this.host.life.closing;
  }

  get envelopesRead(): number {
    return Math.max(this.#inherited, this.#receiver.position);
  }

  get hasUnread(): boolean {
    return this.envelopesRead < this.#receiver.arrivals.arrived;
  }

  get waitingBytes(): number {
    return this.#caller?.waitingBytes ?? 0;
  }

  get #isCalling(): boolean {
    return this.#caller?.busy ?? false;
  }

  list(): SessionReport["calls"] {
    return [...this.callee.list(), ...this.#caller?.list() ?? []];
  }

  openRejections(): Rejections {
    return this.rejections ??= new Rejections(this.host, this.sender);
  }

  current(): Caller {
    return this.caller;
  }

  outlives(): boolean {
    return !this.host.life.outcome;
  }

  /** A call has ended. */
  ended(): void {
    this.#checkDrained();
    this.host.checkIdle();
  }

  /** Resolves once the calls in progress have finished and the peer has the results. */
  drain(): Promise<void> {
    this.#drained ??= Promise.withResolvers();
    this.#checkDrained();
    return this.#drained.promise;
  }

  /** Takes over from an earlier process, which had read this many envelopes at most. */
  restarted(inherited: number = this.#receiver.arrivals.arrived): void {
    const { senders, receivers } = this.host.life.lanes;
    this.#inherited = inherited;
    this.#isPaused = true;
    for (const sender of senders.values()) if (sender.kind === "stream") sender.end(true);
    for (const receiver of receivers.values()) {
      if (receiver.kind === "stream") discard(receiver, this.host);
    }
    this.caller.restarted();
  }

  /** After a restart, tells the peer which of its calls are gone, and starts the others. */
  carryOn(): void {
    if (this.host.life.outcome) return;
    const goneBelow = this.callee.queued[0]?.id ?? this.#inherited;
    // A session that has never had a call costs no write at a restart.
    if (goneBelow > 0 || this.sender.position > 0) {
      this.sender.append([Kind.RESTARTED, goneBelow], Infinity);
    }
    this.#isPaused = false;
    this.read();
    this.callee.proceed();
  }

  /** The lane or the link has changed, so whatever waits for them looks again. */
  progressed(): void {
    if (this.host.life.outcome) return;
    this.callee.proceed();
    this.#caller?.startWaiting();
    this.rejections?.refresh();
    this.#limitFollows();
    this.#checkDrained();
  }

  /** The peer has opened the lane of a stream. */
  opened(receiver: Receiver, name: number): void {
    const id = Math.floor(name / 2);
    const wanted = name === inputLane(id)
      ? this.callee.attachInput(id, receiver)
      : name === outputLane(id) && this.caller.attachOutput(id, receiver);
    if (!wanted) discard(receiver, this.host);
  }

  /** Gives up on every call in both directions, without waiting for any method. */
  cancelAll(reason: unknown): void {
    this.#caller?.abortAll(reason);
    this.callee.abandonAll(reason);
  }

  sessionEnded(): void {
    this.#drained?.resolve();
    this.#stopFollows?.cancel();
    this.rejections?.sessionEnded();
    this.#caller?.sessionEnded();
    this.callee.sessionEnded();
  }

  /** Stops the follows of a caller with no link: it may be a closed tab, whose session stays for days. */
  #limitFollows(): void {
    const { state, clock, lanes: { budget } } = this.host.life;
    if (state === "reconnecting" && budget.revision > 0 && this.callee.hasFollows) {
      this.#stopFollows ??= clock.after(FOLLOW_LINGER_MS, () => this.callee.stopFollows());
    } else {
      this.#stopFollows?.cancel();
      this.#stopFollows = undefined;
    }
  }

  #checkDrained(): void {
    if (!this.#drained) return;
    const isBusy = this.holds === "none" ? this.busy : this.#isCalling || this.callee.isRunning;
    const { outcome, state } = this.host.life;
    if (!outcome && isBusy) return;
    // A peer that has a link is asked to acknowledge the results first.
    if (this.sender.undelivered > 0 && state === "connected") this.sender.want();
    else this.#drained.resolve();
  }

  /** Handles the envelopes that have arrived. */
  read(): void {
    const receiver = this.#receiver;
    const { life } = this.host;
    try {
      while (life.outcome?.reason !== "suspended" && !this.#isPaused) {
        const value = receiver.take();
        if (value === NOTHING) return;
        // It has been acknowledged, so nobody else has this message any more.
        if ((value as Envelope)?.[0] === Kind.REJECTED) takeBack(this.host, asEnvelope(value));
        else if (receiver.position > this.#inherited && !life.outcome) {
          this.#dispatch(asEnvelope(value));
        }
      }
    } catch (cause) {
      breakOff(this.host, cause);
    }
  }

  #dispatch(envelope: Envelope): void {
    const { position, lastSize, lastItems } = this.#receiver;
    switch (envelope[0]) {
      case Kind.REQUEST:
        return this.callee.start(position - 1, envelope, lastSize, lastItems);
      case Kind.CANCEL:
        return this.callee.cancel(envelope[1]);
      case Kind.RESULT:
      case Kind.FAILURE:
      case Kind.DECLINED:
      case Kind.READY:
      case Kind.POSITION:
      case Kind.STOPPED:
        return this.caller.receive(envelope);
      case Kind.RESTARTED:
        this.callee.cancelAll(new CallLostError("the caller restarted", "unknown"));
        return this.caller.peerRestarted(envelope[1]);
    }
  }
}
