/**
 * What becomes of the things that methods throw. A deliberate error is the application's answer, and
 * the caller gets it. Any other is a fault, whose text may be private and so stays on this side.
 */
import { FeedError, messageOf, RefusedError, RemoteError } from "../../errors.ts";
import { MAX_REASON_LENGTH } from "../../limits.ts";
import { type Envelope, Kind } from "./envelope.ts";

export const INTERNAL = "internal";

/** Holdfast's own answer to a call, which is no news to this side's application. */
export class BadCallError extends RemoteError {}

/** A fault of a method that this side called counts as a fault here too. */
export function isDeliberate(error: unknown): error is RemoteError | FeedError | RefusedError {
  return error instanceof RemoteError
    ? error.code !== INTERNAL
    : error instanceof FeedError || error instanceof RefusedError;
}

export function failure(id: number, message: string, code?: string | number): Envelope {
  return [Kind.FAILURE, id, message, code];
}

/** The verdict of a method that threw. */
export function failureOf(id: number, error: unknown): Envelope {
  try {
    if (error instanceof RemoteError || isDeliberate(error)) {
      return [Kind.FAILURE, id, ...fieldsOf(error)];
    }
  } catch {
    // An error that cannot be read is a fault like any other.
  }
  return failure(id, "the method failed on the peer, which has the details", INTERNAL);
}

/** A deliberate error's message, code and any data. Its stack stays on this side. */
export function fieldsOf({ message, code, data }: Error & Partial<RemoteError>): unknown[] {
  const number = typeof code === "number" ? code : undefined;
  return [
    messageOf(message).slice(0, MAX_REASON_LENGTH),
    typeof code === "string" ? code.slice(0, MAX_REASON_LENGTH) : number,
    ...data === undefined ? [] : [data],
  ];
}

/** The reverse of `fieldsOf`, for fields that a peer has sent. */
export function remoteError([message, code, data]: unknown[]): RemoteError {
  const known = typeof code === "string" || typeof code === "number";
  return new RemoteError(typeof message === "string" ? message : "", known ? code : undefined, {
    data,
  });
}

export function isPeersFault(error: unknown): boolean {
  return error instanceof RemoteError && error.code === INTERNAL;
}

/** For what a method gave that cannot be encoded. `what` is "result", "error" or "item". */
export function badResult(what: string, method: string, error: unknown): BadCallError {
  // An error with a cause quotes what a getter or a `toJSON` threw.
  const detail = (error as Error).cause === undefined ? `: ${messageOf(error)}` : "";
  return new BadCallError(`the ${what} of "${method}" could not be sent${detail}`, "bad-result");
}

export function isAbort(error: unknown, reason: unknown): boolean {
  return error === reason || (error instanceof Error && error.name === "AbortError");
}
