import { CallLostError, type RemoteError } from "../../errors.ts";
import { FOLLOW_RETRY_MS, MAX_REDIAL_MS } from "../../limits.ts";
import { onAbort } from "../abort.ts";
import { checkOptions } from "../api/option_names.ts";
import type { FollowOptions } from "../api/session_types.ts";
import { pause } from "../runtime.ts";
import type { SessionHost } from "../session_host.ts";
import { faultOfCursor, FOLLOW, isAsyncIterable } from "./envelope.ts";
import { isPeersFault } from "./failures.ts";
import { type CallForm, type CallRouter, OutgoingCall } from "./outgoing_call.ts";

type Step = Promise<IteratorResult<unknown>>;

/** One loop over a series of calls, each of which starts where the last was lost. */
export class Follow implements AsyncIterableIterator<unknown> {
  readonly #start: () => void;
  #after: unknown;
  /** Where the feed's reader stood at the cursor `after`, when no item's cursor could say so. */
  #position: { start: string; after: unknown } | undefined;
  readonly #signal: AbortSignal | undefined;
  readonly #onRetry: FollowOptions["onRetry"];
  /** The failures since its cursor last moved. */
  #faults = 0;
  #call!: OutgoingCall;
  #items!: AsyncIterableIterator<unknown>;
  /** Until it resolves, the next call is not started. */
  #rest: Promise<void> | undefined;
  #endRest: (() => void) | undefined;
  #hasLeft = false;

  constructor(router: CallRouter, method: string, input: unknown, options: FollowOptions = {}) {
    checkOptions("follow", options, ["after", "signal", "metadata", "onRetry"]);
    const { after, signal, metadata } = options;
    const fault = isAsyncIterable(input) ? "its input cannot be a stream" : faultOfCursor(after);
    this.#after = after ?? undefined;
    this.#signal = signal;
    this.#onRetry = options.onRetry;
    this.#start = () => {
      const after = this.#after;
      const start = this.#position?.after === after ? this.#position?.start : undefined;
      const place = start === undefined ? [after] : [after, start];
      const form: CallForm = { name: FOLLOW, place, standsAt: this.#standsAt };
      this.#call = new OutgoingCall(router, method, form);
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

  readonly #standsAt = (start: unknown, after: unknown): void => {
    if (typeof start === "string" && !faultOfCursor(start)) this.#position = { start, after };
  };

  readonly #took = (step: IteratorResult<unknown>): IteratorResult<unknown> => {
    const cursor = (step.value as { cursor?: unknown } | undefined)?.cursor;
    const fault = faultOfCursor(cursor);
    if (fault) throw this.#refuse(fault);
    // A method that yields something with no cursor and then fails has got no further.
    if (cursor !== undefined && cursor !== this.#after) this.#faults = 0;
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
    const host = call.owner?.host;
    const isLost = error instanceof CallLostError && host && call.router.outlives(host);
    if (!isLost && !isPeersFault(error)) throw error;
    if (this.#hasLeft) return this.return();
    if (!isLost) this.#onRetry?.(error as RemoteError);
    this.#start();
    if (!isLost) this.#restFor(this.#backOff(host!), host!);
    else if (error.outcome === "not-started") this.#restFor(FOLLOW_RETRY_MS, host);
    return this.next();
  }

  /** A database that is down fails every follower at once, so the session's ID spreads them out. */
  #backOff({ session: { id } }: SessionHost): number {
    const mostMs = Math.min(MAX_REDIAL_MS, FOLLOW_RETRY_MS * 2 ** this.#faults++);
    return Math.ceil(mostMs * (1 + (parseInt(id.slice(0, 2), 16) || 0) / 255) / 2);
  }

  #restFor(ms: number, { life }: SessionHost): void {
    const { promise, resolve } = Promise.withResolvers<void>();
    const stopListening = this.#signal && onAbort(this.#signal, () => resolve());
    this.#endRest = resolve;
    this.#rest = pause(life.clock, ms, promise).then(() => {
      stopListening?.();
      this.#rest = undefined;
    });
  }
}
