import { Encoded } from "../../codec/encode.ts";
import { BufferFullError, CallLostError, count, SessionClosedError } from "../../errors.ts";
import { inspectedItems } from "../../codec/inspect.ts";
import { FRAME_COST, MAX_CALL_WEIGHT } from "../../limits.ts";
import { messagesOf, type OutFrame } from "../../session/lanes/out_frame.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import type { SessionReport } from "../api/report_types.ts";
import type { SessionHost } from "../session_host.ts";
import { CallTable } from "./call_table.ts";
import { type Envelope, inputLane, Kind, KIND_OFFSET, weightOf } from "./envelope.ts";
import type { Exchange } from "./exchange.ts";
import { remoteError } from "./failures.ts";
import type { CallOwner, OutgoingCall, Surroundings } from "./outgoing_call.ts";
import { hookFor, StreamWriter } from "./streams.ts";

/** The calls that one session has made: those that wait for their turn, and those in progress. */
export class Caller implements CallOwner {
  readonly host: SessionHost;
  readonly #exchange: Exchange;
  readonly #waiting = new Set<OutgoingCall>();
  /** A fresh iterator would step over every call that has left the set, each time. */
  #queue: Iterator<OutgoingCall> | undefined;
  #head: OutgoingCall | undefined;
  #waitingBytes = 0;
  /** A cancelled call keeps its place until the peer says that its method has returned. */
  readonly #started = new CallTable<OutgoingCall>();
  #startedWeight = 0;
  readonly #cancelled = new Set<OutgoingCall>();
  /** `live` counts the started follows that are not cancelled. `weight` is of all that have started. */
  readonly #follows = { waiting: 0, started: 0, live: 0, weight: 0 };
  /** The requests on the lane that have not left, and must not run: these, and all below this ID. */
  readonly #unwanted = new Set<number>();
  #firstOwnId = 0;

  constructor(exchange: Exchange) {
    this.#exchange = exchange;
    this.host = exchange.host;
  }

  get surroundings(): Surroundings {
    return this.host;
  }

  /** Whether the application waits for any call but a follow. */
  get busy(): boolean {
    const { waiting, live } = this.#follows;
    return this.#waiting.size + this.#started.size > this.#cancelled.size + waiting + live;
  }

  get hasFollows(): boolean {
    return this.#follows.waiting + this.#follows.live > 0;
  }

  get waitingBytes(): number {
    return this.#waitingBytes;
  }

  list(): SessionReport["calls"] {
    return [...this.#started, ...this.#waiting].map(({ method, id }) => (
      { method, direction: "out", state: id === undefined ? "waiting" : "running" }
    ));
  }

  submit(call: OutgoingCall): void {
    const { life, loss } = this.host;
    if (loss.error) throw this.#lostError(call, "not-started");
    if (life.outcome || !this.#exchange.mayCall) {
      throw new SessionClosedError(`cannot call "${call.method}": the session is closed`);
    }
    const { own, agreed, sessionBytes } = life.lanes.budget;
    call.owner = this;
    const goesNow = this.#waiting.size === 0 && this.#hasRoom(call);
    // The input is captured now, whenever and wherever the request leaves.
    if (!goesNow || call.router.next) call.capture(agreed.maxMessageBytes, own.useToJSON);
    if (goesNow) return this.#transmit(call);
    call.share = waitingCost(call, this.#waiting.size, this.#waitingBytes, sessionBytes);
    this.#waiting.add(call);
    if (call.follow) this.#follows.waiting++;
    this.#waitingBytes += call.share;
    life.lanes.budget.addOverhead(call.share);
    this.startWaiting();
  }

  withdraw(call: OutgoingCall): void {
    const { sender } = this.#exchange;
    if (this.#waiting.has(call)) this.#stopWaiting(call);
    else if (call.id === undefined || this.#started.get(call.id) !== call) return;
    else if (call.id >= sender.exposed) {
      this.#unwanted.add(call.id);
      sender.onFirstSend = this.#voidUnwanted;
      this.#remove(call);
    } else {
      this.#cancelled.add(call);
      if (call.follow) this.#follows.live--;
      sender.append([Kind.CANCEL, call.id], Infinity);
    }
    this.startWaiting();
    this.#exchange.ended();
  }

  /** Nobody waits for the calls that an earlier process made. */
  restarted(): void {
    this.#firstOwnId = this.#exchange.sender.position;
    this.#exchange.sender.onFirstSend = this.#voidUnwanted;
  }

  abortAll(error: unknown): void {
    for (const call of [...this.#waiting, ...this.#started]) {
      if (!call.settled) call.abort(error);
    }
  }

  /** Starts the waiting calls that there is now a link and room for. */
  startWaiting(): void {
    while (this.#waiting.size > 0) {
      const call = this.#head ??= (this.#queue ??= this.#waiting.values()).next().value!;
      if (!this.#hasRoom(call)) return;
      this.#stopWaiting(call);
      try {
        this.#transmit(call);
      } catch (error) {
        call.fail(error);
        this.#exchange.ended();
      }
    }
  }

  /** Takes what the callee says about one call. */
  receive([kind, id, value, code, data]: Envelope): void {
    const call = this.#started.get(id);
    if (!call) return;
    if (kind === Kind.POSITION) return call.form?.standsAt?.(value, code);
    if (kind === Kind.READY) return this.#streamInput(call, id);
    this.#remove(call);
    if (kind === Kind.RESULT) call.succeed(value);
    else if (kind === Kind.DECLINED) this.#lose(call, "not-started", "the peer is closing");
    else if (kind === Kind.STOPPED) this.#lose(call, "unknown", "there was no link");
    else call.fail(remoteError([value, code, data]));
    this.startWaiting();
    this.#exchange.ended();
  }

  /** Returns whether a call wants this lane. */
  attachOutput(id: number, receiver: Receiver): boolean {
    return this.#started.get(id)?.attachOutput(receiver) ?? false;
  }

  /** The peer has restarted, and will never answer the calls with IDs below `next`. */
  peerRestarted(next: number): void {
    for (const call of this.#started) {
      if (call.id! >= next) break;
      this.#remove(call);
      this.#lose(call, "unknown", "the peer restarted");
    }
    this.startWaiting();
    this.#exchange.ended();
  }

  sessionEnded(): void {
    const { sender } = this.#exchange;
    const { byPeer, reason } = this.host.life.outcome!;
    // A peer that says goodbye has said exactly what it took. Any other may have taken all it saw.
    // A suspended session will still send all that it has.
    const mayBeSeen = reason === "suspended" ? sender.position : sender.exposed;
    const taken = byPeer || reason === "closed" ? sender.acknowledged : mayBeSeen;
    for (const call of this.#started) {
      const outcome = call.id! < taken ? "unknown" : "not-started";
      this.#remove(call);
      this.#lose(call, outcome);
    }
    for (const call of this.#waiting) {
      this.#stopWaiting(call);
      this.#lose(call, "not-started");
    }
  }

  readonly #voidUnwanted = (frame: OutFrame): void => {
    let id = frame.first;
    for (const { start } of messagesOf(frame)) {
      const unwanted = this.#unwanted.delete(id) || id < this.#firstOwnId;
      const at = start + KIND_OFFSET;
      if (unwanted && frame.bytes[at] === Kind.REQUEST) frame.bytes[at] = Kind.VOID;
      id++;
    }
    if (this.#unwanted.size === 0 && id >= this.#firstOwnId) {
      this.#exchange.sender.onFirstSend = undefined;
    }
  };

  /** A follow past its limit does not wait, since the others may never end. */
  #hasRoom({ follow }: OutgoingCall): boolean {
    const { state, lanes: { budget: { agreed: { maxCalls }, revision } } } = this.host.life;
    if (state !== "connected" || !this.#exchange.sender.hasRoom) return false;
    if (follow && this.#followFault()) return true;
    const { size } = this.#started, { started: follows } = this.#follows;
    const rivals = revision === 0 ? size : follow ? follows : size - follows;
    return rivals < maxCalls && this.#startedWeight < MAX_CALL_WEIGHT;
  }

  #followFault(): string | undefined {
    const { agreed: { maxCalls }, revision } = this.host.life.lanes.budget;
    const { live, weight } = this.#follows;
    // A peer that names no revision counts follows as calls, so one place is left for those.
    const most = revision === 0 ? Math.max(1, maxCalls - 1) : maxCalls;
    if (live >= most) return `the session has its limit of ${count(most)} follows (maxCalls)`;
    if (weight >= MAX_CALL_WEIGHT / 2) return "the inputs of the session's follows are too large";
  }

  #transmit(call: OutgoingCall): void {
    const { sender } = this.#exchange;
    const fault = call.follow && this.#followFault();
    if (fault) throw new BufferFullError(`cannot follow "${call.method}": ${fault}`);
    const id = sender.position;
    const size = sender.append(call.request);
    const items = call.request instanceof Encoded ? call.requestItems : inspectedItems();
    this.#startedWeight += call.share = weightOf(size, items);
    call.id = id;
    if (!call.router.next) call.request = undefined;
    this.#started.add(call);
    if (!call.follow) return;
    this.#follows.live++;
    this.#follows.started++;
    this.#follows.weight += call.share;
  }

  #streamInput(call: OutgoingCall, id: number): void {
    const { input } = call;
    if (!input) return;
    call.input = undefined;
    call.inputWriter = new StreamWriter(this.#exchange.streams, inputLane(id));
    const beforeSend = hookFor(this.host, "beforeSend", call.method);
    call.inputWriter.write(input, beforeSend).catch((error) => call.abort(error));
  }

  #stopWaiting(call: OutgoingCall): void {
    this.#waiting.delete(call);
    if (call.follow) this.#follows.waiting--;
    if (call === this.#head) this.#head = undefined;
    if (this.#waiting.size === 0) this.#queue = undefined;
    this.#waitingBytes -= call.share;
    this.host.life.lanes.budget.addOverhead(-call.share);
  }

  #remove(call: OutgoingCall): void {
    this.#started.delete(call);
    if (!this.#cancelled.delete(call) && call.follow) this.#follows.live--;
    this.#startedWeight -= call.share;
    call.id = undefined;
    if (!call.follow) return;
    this.#follows.started--;
    this.#follows.weight -= call.share;
  }

  #lose(call: OutgoingCall, outcome: CallLostError["outcome"], why?: string): void {
    if (call.settled) return;
    try {
      const next = outcome === "not-started" ? call.router.next?.(this.host) : undefined;
      if (next) next.submit(call);
      else call.fail(this.#lostError(call, outcome, why));
    } catch (error) {
      call.fail(error);
    }
  }

  #lostError(call: OutgoingCall, outcome: CallLostError["outcome"], why?: string): CallLostError {
    const cause = why ? undefined : this.host.loss.error;
    const fate = outcome === "unknown" ? "may or may not have run" : "did not start";
    why ??= cause?.message ?? "the session was closed";
    const message = `call to "${call.method}" ${fate}: ${why}`;
    return new CallLostError(message, outcome, { cause });
  }
}

/** What a call counts for while it waits. Throws if there is no room for it beside the others. */
export function waitingCost(
  call: OutgoingCall,
  calls: number,
  bytes: number,
  limit: number,
): number {
  const cost = FRAME_COST + (call.request as Encoded).bytes.length;
  if (bytes + cost <= limit) return cost;
  throw new BufferFullError(
    `cannot call "${call.method}": ${count(calls)} calls are waiting to start, and they may hold ` +
      `${count(limit)} bytes (await some of them first)`,
  );
}
