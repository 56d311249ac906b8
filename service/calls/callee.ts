import { encode, Encoded } from "../../codec/encode.ts";
import { messageOf, ProtocolError } from "../../errors.ts";
import { CALLS_PER_WRITE, MAX_CALL_WEIGHT, MAX_CALLS, MAX_REASON_LENGTH } from "../../limits.ts";
import type { Receiver } from "../../session/lanes/receiver.ts";
import type { CallsHost } from "./caller.ts";
import { type Envelope, Kind, nameFields } from "./envelope.ts";
import { IncomingCall } from "./incoming_call.ts";

/** The calls that one session is running for its peer. Each gets exactly one verdict. */
export class Callee {
  readonly #host: CallsHost;
  readonly #running = new Map<number, IncomingCall>();
  #runningWeight = 0;
  /** Verdicts that wait for room on the lane. Their calls still count as running. */
  readonly #verdicts = new Map<IncomingCall, Envelope | Encoded>();
  #capturedBytes = 0;

  constructor(host: CallsHost) {
    this.#host = host;
  }

  get busy(): boolean {
    return this.#running.size > 0;
  }

  /** Takes a request, and runs its method now. */
  start(id: number, request: Envelope, weight: number): void {
    // Twice the caller's limits, since one that has restarted cannot know what is still running here.
    if (this.#running.size >= 2 * MAX_CALLS || this.#runningWeight >= 2 * MAX_CALL_WEIGHT) {
      throw new ProtocolError("the peer has more calls in progress than it may");
    }
    const call = new IncomingCall(this.#host.context, id, request, weight);
    const declined = !this.#host.mayBeCalled;
    this.#running.set(id, call);
    this.#runningWeight += weight;
    if (declined) return this.#conclude(call, [Kind.DECLINED, id]);
    let result: unknown;
    try {
      result = call.run();
    } catch (error) {
      return this.#conclude(call, failure(id, error));
    }
    if (!(result instanceof Promise)) return this.#conclude(call, [Kind.RESULT, id, result]);
    if (call.streamsInput) this.#host.sender.append([Kind.READY, id], Infinity);
    result.then(
      (value) => this.#conclude(call, [Kind.RESULT, id, value]),
      (error) => this.#conclude(call, failure(id, error)),
    );
  }

  cancel(id: number): void {
    this.#running.get(id)?.cancel(new DOMException("the caller cancelled the call", "AbortError"));
  }

  cancelAll(reason: unknown): void {
    for (const call of this.#running.values()) call.cancel(reason);
  }

  /** Returns whether a call wants this lane. */
  attachInput(id: number, receiver: Receiver): boolean {
    const call = this.#running.get(id);
    return call !== undefined && !this.#verdicts.has(call) && call.attachInput(receiver);
  }

  /** Sends the waiting verdicts that there is now room for. */
  sendWaiting(): void {
    if (this.#verdicts.size === 0) return;
    for (const [call, verdict] of this.#verdicts) {
      if (!this.#host.sender.hasRoom) return this.#host.sender.want();
      this.#verdicts.delete(call);
      this.#send(call, verdict);
    }
  }

  #conclude(call: IncomingCall, verdict: Envelope): void {
    if (this.#host.context.life.outcome) return;
    call.finish();
    if (this.#verdicts.size === 0 && this.#host.sender.hasRoom) return this.#send(call, verdict);
    // A result is captured now, as `send` would. But past a limit, encoding them all would let a
    // peer that reads nothing fill the memory.
    const captures = this.#capturedBytes < this.#host.context.life.lanes.budget.sessionBytes;
    const waiting = captures
      ? this.#encodeWith(call, verdict, (value, most) => new Encoded(encode(value, most)))
      : verdict;
    if (waiting instanceof Encoded) this.#capturedBytes += waiting.bytes.length;
    this.#verdicts.set(call, waiting);
    this.sendWaiting();
  }

  /** Encodes a verdict, or else a failure that says why it could not be. */
  #encodeWith<T>(
    call: IncomingCall,
    verdict: Envelope,
    write: (value: Envelope, maxBytes: number) => T,
  ): T {
    // Only a result is the application's own, and so held to `maxMessageBytes`.
    const limited = verdict[0] === Kind.RESULT && verdict[2] !== undefined;
    const { maxMessageBytes } = this.#host.context.life.lanes.budget.agreed;
    try {
      return write(verdict, limited ? maxMessageBytes : Infinity);
    } catch (error) {
      const cause = messageOf(nameFields(error, { 2: "result" }));
      const message = `the result of "${call.method}" could not be sent: ${cause}`;
      return write(failure(call.id, { message, code: "bad-result" }), Infinity);
    }
  }

  #send(call: IncomingCall, verdict: Envelope | Encoded): void {
    const { sender } = this.#host;
    if (verdict instanceof Encoded) this.#capturedBytes -= verdict.bytes.length;
    if (call.cancelled) sender.append([Kind.FAILURE, call.id, "cancelled"], Infinity);
    else if (verdict instanceof Encoded) sender.append(verdict, Infinity);
    else this.#encodeWith(call, verdict, (value, most) => sender.append(value, most));
    this.#running.delete(call.id);
    this.#runningWeight -= call.weight;
    // Write early, so that the caller works on these results while this side works on the next.
    if (sender.position % CALLS_PER_WRITE === 0) this.#host.context.life.attachment?.port.flush();
    this.#host.ended();
  }
}

/** The message and code of what a method threw. Its stack stays on this side. */
function failure(id: number, error: unknown): Envelope {
  try {
    const { code, message = error } = Object(error) as { code?: unknown; message?: unknown };
    const text = messageOf(message).slice(0, MAX_REASON_LENGTH);
    if (typeof code === "string") return [Kind.FAILURE, id, text, code.slice(0, MAX_REASON_LENGTH)];
    return [Kind.FAILURE, id, text, typeof code === "number" ? code : undefined];
  } catch {
    return [Kind.FAILURE, id, "the method threw an object that cannot be read", undefined];
  }
}
