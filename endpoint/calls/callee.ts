import { count, HoldfastError, ProtocolError, SessionClosedError } from "../../errors.ts";
import {
  CALLS_PER_WRITE,
  CANCEL_GRACE_MS,
  LANE_END_BYTES,
  MAX_CALL_WEIGHT,
  MAX_CALLS,
  MAX_LEFTOVER_STREAMS,
  STARTS_PER_TURN,
} from "../../limits.ts";
import type { Budget } from "../../session/lanes/budget.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import type { SessionReport } from "../api/report_types.ts";
import type { Settings } from "../api/settings.ts";
import { afterPromises } from "../runtime.ts";
import { CallTable } from "./call_table.ts";
import type { Exchange } from "./exchange.ts";
import type { CallGate } from "../throttle.ts";
import { type Envelope, Kind, weightOf } from "./envelope.ts";
import { failure, failureOf } from "./failures.ts";
import { IncomingCall } from "./incoming_call.ts";
import { Verdicts } from "./verdicts.ts";

/**
 * The calls that one session is running for its peer. Each gets exactly one verdict. No method starts
 * while too many results wait for the peer, or they would pile up faster than the link takes them.
 */
export class Callee {
  readonly #exchange: Exchange;
  readonly #budget: Budget;
  readonly #verdicts: Verdicts;
  readonly #gate: CallGate | undefined;
  /** The calls whose verdicts have not been sent, what they weigh, and how many are cancelled. */
  readonly #open = new CallTable<IncomingCall>();
  #openWeight = 0;
  #cancelled = 0;
  #follows = 0;
  readonly #queued: IncomingCall[] = [];
  /** Async methods that have started in this turn, and whose results are not known yet. */
  #startsThisTurn = 0;
  /** Abandoned calls whose methods are still running. */
  #leftovers = 0;

  constructor(exchange: Exchange) {
    this.#exchange = exchange;
    this.#budget = exchange.host.life.lanes.budget;
    this.#verdicts = new Verdicts(exchange);
    this.#gate = exchange.host.endpoint.newCallGate?.(exchange.host);
  }

  /** Whether any call but a follow is in progress. */
  get busy(): boolean {
    return this.#open.size > this.#follows;
  }

  get hasFollows(): boolean {
    return this.#follows > 0;
  }

  /** The calls that have not started, oldest first. */
  get queued(): readonly IncomingCall[] {
    return this.#queued;
  }

  /** Whether any call but a follow has started and has yet to send its verdict. */
  get isRunning(): boolean {
    return this.#open.size - this.#follows > this.#queued.filter((call) => !call.follows).length;
  }

  /** Takes a request. Its method usually runs at once. */
  start(id: number, request: Envelope, size: number, items: number): void {
    const weight = weightOf(size, items);
    const heldBytes = size + (this.#gate?.weigh(request, items) ?? 0);
    const call = new IncomingCall(this.#exchange.host, id, request, { size, weight, heldBytes });
    this.#checkLimits(call);
    const declined = !this.#exchange.mayBeCalled;
    this.#open.add(call);
    if (call.follows) this.#follows++;
    this.#openWeight += weight;
    this.#budget.addOverhead(heldBytes);
    if (declined) this.#decline(call);
    else if (this.#queued.length === 0 && this.#mayRun(call)) this.#run(call);
    else this.#queued.push(call);
  }

  cancel(id: number): void {
    const call = this.#open.get(id);
    if (!call) return;
    this.#cancel(call, new DOMException("the caller cancelled the call", "AbortError"));
    if (call.stage === "queued") this.proceed();
  }

  cancelAll(reason: unknown): void {
    for (const call of this.#open) this.#cancel(call, reason);
  }

  /** A store may keep the session for long, so it lets go of all that no method is using. */
  sessionEnded(): void {
    if (this.#open.size > 0) {
      const { error = new SessionClosedError("the session was closed") } = this.#exchange.host.loss;
      this.cancelAll(error);
    }
    for (const call of [...this.#queued.splice(0), ...this.#verdicts.drop()]) this.#forget(call);
    this.#gate?.stopWaiting();
  }

  /** The caller makes each follow again when it hears that it was stopped. */
  stopFollows(): void {
    for (const call of this.#open) {
      if (!call.follows || call.cancelled || call.stage !== "running") continue;
      call.isStopped = true;
      this.#cancel(call, new DOMException("the caller has had no link for a while", "AbortError"));
    }
  }

  /** Cancels every call, and answers it without waiting for its method. */
  abandonAll(reason: unknown): void {
    this.cancelAll(reason);
    for (const call of this.#open) this.#abandon(call);
    this.proceed();
  }

  list(): SessionReport["calls"] {
    return Array.from(this.#open, ({ method, stage }) => (
      { method, direction: "in", state: stage === "queued" ? "waiting" : "running" }
    ));
  }

  /** The session is about to close, or its server to shut down. */
  warnAll(): void {
    for (const call of this.#open) call.warn();
    const { throttle, life } = this.#exchange.host;
    if (!throttle?.isWaiting || life.outcome || this.#exchange.mayBeCalled) return;
    // Calls that wait for the rate limit could hold up the close until its deadline, and then their
    // caller could not tell which had run.
    for (const call of this.#queued.splice(0)) this.#decline(call);
  }

  /** Returns whether a call wants this lane. */
  attachInput(id: number, receiver: Receiver): boolean {
    const call = this.#open.get(id);
    return call?.stage === "running" && call.attachInput(receiver);
  }

  /** Sends the verdicts and starts the methods that there is now room for. */
  readonly proceed = (): void => {
    if (this.#verdicts.areWaiting) this.#verdicts.sendWaiting();
    const queued = this.#queued;
    while (queued.length > 0 && this.#mayRun(queued[0])) this.#run(queued.shift()!);
  };

  #mayRun(call: IncomingCall): boolean {
    const { life, throttle } = this.#exchange.host;
    return this.#startsThisTurn < STARTS_PER_TURN && !this.#verdicts.areBackedUp &&
      !life.outcome && !this.#exchange.holdsRequests &&
      (!!call.cancelled || (this.#gate?.admits(call, this.proceed) !== false &&
        throttle?.admitsCall(call.size, this.proceed) !== false));
  }

  #checkLimits({ follows }: IncomingCall): void {
    const { maxCalls = MAX_CALLS } = this.#budget.own;
    const size = follows ? this.#follows : this.#open.size - this.#follows;
    // A caller that has restarted cannot know what is still running here, though it has cancelled it.
    if (size - this.#cancelled >= maxCalls || size >= maxCalls + MAX_CALLS) {
      const what = `the peer has more calls in progress than it may: over ${count(maxCalls)}`;
      throw new ProtocolError(`${what} (maxCalls)`);
    }
    if (this.#openWeight >= 2 * MAX_CALL_WEIGHT) {
      throw new ProtocolError("the peer has more calls in progress than it may, by their weight");
    }
  }

  #run(call: IncomingCall): void {
    const { id } = call;
    if (call.cancelled) return this.#conclude(call, failure(id, "cancelled"));
    if (call.streamsOutput && this.#leftovers >= MAX_LEFTOVER_STREAMS) {
      const limit = count(MAX_LEFTOVER_STREAMS);
      const message = `${limit} cancelled streams of this session have not stopped`;
      return this.#conclude(call, failure(id, message, "too-many-streams"));
    }
    let result: unknown;
    call.stage = "running";
    const { endpoint: { methodScope }, session } = this.#exchange.host;
    try {
      result = methodScope ? methodScope.run(session.id, () => call.run()) : call.run();
    } catch (error) {
      return this.#conclude(call, failed(call, error));
    }
    if (!(result instanceof Promise)) return this.#conclude(call, [Kind.RESULT, id, result]);
    if (call.streamsInput) this.#exchange.sender.append([Kind.READY, id], Infinity);
    if (this.#startsThisTurn++ === 0) afterPromises(() => this.#turnEnded());
    const onSettled = this.#gate?.started(call);
    const settle = (verdict: Envelope): void => {
      this.#conclude(call, verdict);
      onSettled?.(call.resultBytes);
      if (this.#queued.length > 0) this.proceed();
    };
    result.then(
      (value) => settle([Kind.RESULT, id, value]),
      (error) => settle(failed(call, error)),
    );
  }

  #turnEnded(): void {
    this.#startsThisTurn = 0;
    if (this.#queued.length > 0) this.proceed();
  }

  #decline(call: IncomingCall): void {
    this.#exchange.host.life.hasDeclined = true;
    this.#conclude(call, [Kind.DECLINED, call.id]);
  }

  #conclude(call: IncomingCall, verdict: Envelope): void {
    if (call.stage === "abandoned") return this.#countLeftover(call, -1);
    call.stage = "concluded";
    call.grace?.cancel();
    if (this.#exchange.host.life.outcome) this.#forget(call);
    else this.#verdicts.send(call, verdict);
    call.finish();
  }

  /** The call's verdict is on the lane. */
  sent(call: IncomingCall): void {
    const { sender, host } = this.#exchange;
    this.#forget(call);
    // Write early, so that the caller works on these results while this side works on the next.
    if (sender.position % CALLS_PER_WRITE === 0) host.connection?.flush();
    this.#exchange.ended();
  }

  #forget(call: IncomingCall): void {
    this.#open.delete(call);
    if (call.follows) this.#follows--;
    this.#openWeight -= call.weight;
    this.#budget.addOverhead(-call.heldBytes);
    if (call.cancelled) this.#cancelled--;
  }

  #cancel(call: IncomingCall, reason: unknown): void {
    const { settings, life: { outcome, clock } } = this.#exchange.host;
    if (!call.cancelled) this.#cancelled++;
    call.cancel(reason);
    if (outcome) call.grace?.cancel();
    // A generator that is waiting for something else cannot be made to return.
    else if (call.streamsOutput && call.stage === "running") {
      call.grace ??= clock.after(CANCEL_GRACE_MS, () => {
        if (call.cannotHearCancel) reportDeafMethod(settings, call.method);
        this.#abandon(call);
      });
    }
  }

  async #abandon(call: IncomingCall): Promise<void> {
    if (call.stage !== "running") return;
    call.stage = "abandoned";
    call.grace?.cancel();
    call.finish();
    this.#countLeftover(call, 1);
    await call.outputDelivered();
    if (!this.#exchange.host.life.outcome) {
      this.#verdicts.send(call, failure(call.id, "cancelled"));
    }
  }

  #countLeftover({ heldBytes }: IncomingCall, sign: 1 | -1): void {
    this.#leftovers += sign;
    this.#budget.addOverhead(sign * (heldBytes + 2 * LANE_END_BYTES));
  }
}

function failed(call: IncomingCall, error: unknown): Envelope {
  call.report(error);
  return failureOf(call.id, error);
}

const deafMethods = new WeakSet<object>();

/** Once for each method, because a peer can cancel as often as it likes. */
function reportDeafMethod({ methods, report }: Settings, name: string): void {
  if (deafMethods.has(methods![name])) return;
  deafMethods.add(methods![name]);
  const message = `the stream of method "${name}" was cancelled and has not stopped. A generator ` +
    "that waits should stop waiting when context.signal aborts, or it stays in memory.";
  report(new HoldfastError(message));
}
