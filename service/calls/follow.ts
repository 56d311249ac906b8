import { CallLostError } from "../../errors.ts";
import { FOLLOW_RETRY_MS } from "../../limits.ts";
import { checkOptions } from "../api/option_names.ts";
import type { FollowOptions } from "../api/session_types.ts";
import { pause } from "../runtime.ts";
import { faultOfCursor, isAsyncIterable } from "./envelope.ts";
import { type CallRouter, OutgoingCall } from "./outgoing_call.ts";

type Step = Promise<IteratorResult<unknown>>;

/** One loop over a series of calls, each of which starts where the last was lost. */
export class Follow implements AsyncIterableIterator<unknown> {
  readonly #start: () => void;
  #after: unknown;
  #call!: OutgoingCall;
  #items!: AsyncIterableIterator<unknown>;
  /** Until it resolves, the next call is not started. */
  #rest: Promise<void> | undefined;
  #endRest: (() => void) | undefined;
  #hasLeft = false;

  constructor(router: CallRouter, method: string, input: unknown, options: FollowOptions = {}) {
    checkOptions("follow", options, ["after", "signal", "metadata"]);
    const { after, signal, metadata } = options;
    const fault = isAsyncIterable(input) ? "its input cannot be a stream" : faultOfCursor(after);
    this.#after = after;
    this.#start = () => {
      this.#call = new OutgoingCall(router, method, { after: this.#after as string ?? undefined });
      this.#items = this.#call.stream(input, { signal, metadata });
    };
    this.#start();
    if (fault) this.#refuse(fault);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Step {
    if (this.#rest) return this.#rest.then(() => this.next());
    const call = this.#call;
    return this.#items.next().then(this.#took, (error) => this.#failed(call, error));
  }

  return(): Step {
    this.#hasLeft = true;
    this.#endRest?.();
    return this.#items.return!();
  }

  readonly #took = (step: IteratorResult<unknown>): IteratorResult<unknown> => {
    const cursor = (step.value as { cursor?: unknown } | undefined)?.cursor;
    const fault = faultOfCursor(cursor);
    if (fault) throw this.#refuse(fault);
    this.#after = cursor ?? this.#after;
    return step;
  };

  #refuse(fault: string): TypeError {
    const error = new TypeError(`cannot follow "${this.#call.method}": ${fault}`);
    this.#call.abort(error);
    return error;
  }

  #failed(call: OutgoingCall, error: unknown): Step {
    // Another `next` has dealt with it.
    if (call !== this.#call) return this.next();
    const { router, owner } = call;
    if (!(error instanceof CallLostError && owner && router.outlives(owner))) throw error;
    if (this.#hasLeft) return this.return();
    this.#start();
    if (error.outcome === "not-started") {
      const left = new Promise<void>((resolve) => this.#endRest = resolve);
      this.#rest = pause(owner.context.life.clock, FOLLOW_RETRY_MS, left)
        .then(() => this.#rest = undefined);
    }
    return this.next();
  }
}
