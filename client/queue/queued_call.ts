/** One call in a client's outbox. */
import { decode } from "../../codec/decode.ts";
import type { QueuedCall } from "../../endpoint/api/client_types.ts";
import { fieldsOf, remoteError } from "../../endpoint/calls/failures.ts";
import { handled } from "../../endpoint/promises.ts";
import { messageOf, RefusedError, RemoteError, SessionLostError } from "../../errors.ts";
import { FRAME_COST } from "../../limits.ts";
import type { CallQueue } from "./call_queue.ts";

/** What a store keeps of a queued call. It is part of the stores' format. */
export interface SavedCall {
  /** Random text for the start of the client that made it, and its number in that start, from 1. */
  outbox: string;
  number: number;
  /** Its place among the client's calls. */
  order: number;
  method: string;
  input: Uint8Array;
  /** The tag of the user whom it was accepted for, once that is known. */
  userTag?: string;
  /** How long it has rested between tries that failed. */
  restedMs: number;
  /** Present once it has failed: the error's message, code and any data. */
  failure?: unknown[];
  /** Present from when its answer has come until the application has been given that. */
  answer?: Uint8Array;
}

export function idOf({ outbox, number }: SavedCall): string {
  return `${outbox}.${number}`;
}

export class Entry {
  readonly saved: SavedCall;
  /** What the application holds. Only this class changes it. */
  readonly call: { -readonly [Key in keyof QueuedCall]: QueuedCall[Key] };
  /** Whether `enqueue` has resolved, so that it may be shown and sent. */
  isAccepted = false;
  /** Whether it is done or discarded. The store may still have it. */
  isLeaving = false;
  #result = Promise.withResolvers<unknown>();

  constructor(saved: SavedCall, queue: Pick<CallQueue, "retry" | "discard">) {
    this.saved = saved;
    this.call = {
      id: idOf(saved),
      method: saved.method,
      input: this.input,
      state: "waiting",
      error: undefined,
      result: handled(this.#result.promise),
      retry: () => queue.retry(this),
      discard: () => queue.discard(this),
    };
    if (saved.failure) this.fail(remoteError(saved.failure));
  }

  /** A fresh copy. */
  get input(): unknown {
    return decode(this.saved.input.slice());
  }

  get bytes(): number {
    return FRAME_COST + this.saved.input.length;
  }

  get isWaiting(): boolean {
    return this.call.state === "waiting" && !this.isLeaving && !this.saved.answer;
  }

  succeed(value: unknown): void {
    this.call.state = "done";
    this.call.error = undefined;
    this.#result.resolve(value);
  }

  fail(error: unknown): void {
    this.call.state = "failed";
    this.call.error = error as Error;
    this.saved.failure ??= fieldsOfFailure(error);
    this.#result.reject(error);
  }

  /** This process will not see its answer, though a later one may. */
  abandon(error: unknown): void {
    this.#result.reject(error);
  }

  waitAgain(): void {
    this.#result = Promise.withResolvers();
    Object.assign(this.saved, { failure: undefined, restedMs: 0 });
    Object.assign(this.call, {
      state: "waiting",
      error: undefined,
      result: handled(this.#result.promise),
    });
  }
}

/** After a restart, the code tells the application that signing in and a retry may help. */
function fieldsOfFailure(error: unknown): unknown[] {
  if (error instanceof RemoteError) return fieldsOf(error);
  const isRefusal = error instanceof RefusedError ||
    (error instanceof SessionLostError && error.reason === "refused");
  return isRefusal ? [messageOf(error), "refused"] : [messageOf(error)];
}
