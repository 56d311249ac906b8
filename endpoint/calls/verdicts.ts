import { encode, Encoded } from "../../codec/encode.ts";
import { inspect, inspectedBytes } from "../../codec/inspect.ts";
import type { Budget } from "../../session/lanes/budget.ts";
import type { Sender } from "../../session/lanes/sender.ts";
import { type Envelope, Kind, nameFields } from "./envelope.ts";
import type { Exchange } from "./exchange.ts";
import { badResult, failureOf } from "./failures.ts";
import type { IncomingCall } from "./incoming_call.ts";

/** Puts verdicts on the calls lane, and keeps those that have to wait for room there. */
export class Verdicts {
  readonly #budget: Budget;
  readonly #sender: Sender;
  readonly #exchange: Exchange;
  #waiting: Map<IncomingCall, { verdict: Envelope | Encoded; size: number }> | undefined;
  #waitingBytes = 0;

  constructor(exchange: Exchange) {
    this.#exchange = exchange;
    this.#sender = exchange.sender;
    this.#budget = exchange.sender.budget;
  }

  get areWaiting(): boolean {
    return !!this.#waiting?.size;
  }

  /** Whether so much waits for the peer that no more should be made. */
  get areBackedUp(): boolean {
    return this.#waitingBytes >= this.#budget.sessionBytes / 4;
  }

  send(call: IncomingCall, verdict: Envelope): void {
    if (!this.areWaiting && this.#sender.hasRoom) return this.#append(call, verdict);
    // A result is captured now, as `send` would. Past a limit it is only measured: the same value
    // may be the result of every call, and copies of it would fill the memory.
    const captures = this.#waitingBytes < this.#budget.sessionBytes;
    let waiting!: { verdict: Envelope | Encoded; size: number };
    this.#write(call, verdict, (value, most) => {
      const { useToJSON } = this.#budget.own;
      if (captures) {
        const bytes = encode(value, most, useToJSON);
        waiting = { verdict: new Encoded(bytes), size: bytes.length };
      } else {
        inspect(value, useToJSON);
        waiting = { verdict: value, size: inspectedBytes() };
      }
      return waiting.size;
    });
    (this.#waiting ??= new Map()).set(call, waiting);
    this.#count(waiting.size);
    this.sendWaiting();
  }

  sendWaiting(): void {
    for (const [call, { verdict, size }] of this.#waiting ?? []) {
      if (!this.#sender.hasRoom) return this.#sender.want();
      this.#waiting!.delete(call);
      this.#count(-size);
      this.#append(call, verdict);
    }
  }

  /** Forgets the verdicts that wait, and returns their calls. */
  drop(): IncomingCall[] {
    const calls = [...this.#waiting?.keys() ?? []];
    this.#waiting?.clear();
    this.#count(-this.#waitingBytes);
    return calls;
  }

  #count(bytes: number): void {
    this.#waitingBytes += bytes;
    this.#budget.addOverhead(bytes);
  }

  #append(call: IncomingCall, verdict: Envelope | Encoded): void {
    const sender = this.#sender;
    if (call.isStopped) sender.append([Kind.STOPPED, call.id], Infinity);
    else if (call.cancelled) sender.append([Kind.FAILURE, call.id, "cancelled"], Infinity);
    else if (verdict instanceof Encoded) sender.append(verdict, Infinity);
    else this.#write(call, verdict, (value, most) => sender.append(value, most));
    this.#exchange.callee.sent(call);
  }

  /** Writes a verdict, or else a failure that says why it could not be. `write` returns the size. */
  #write(
    call: IncomingCall,
    verdict: Envelope,
    write: (value: Envelope, most: number) => number,
  ): void {
    // Only a result or an error's data is the application's own, and so held to `maxMessageBytes`.
    const isResult = verdict[0] === Kind.RESULT;
    const limited = verdict[isResult ? 2 : 4] !== undefined;
    try {
      const size = write(verdict, limited ? this.#budget.agreed.maxMessageBytes : Infinity);
      if (isResult) call.resultBytes = size;
    } catch (thrown) {
      const error = nameFields(thrown, { 2: "result", 4: "data" });
      const answer = badResult(isResult ? "result" : "error", call.method, error);
      call.report(error);
      write(failureOf(call.id, answer), Infinity);
    }
  }
}
