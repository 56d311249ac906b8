/** What becomes of the things that methods throw. */
import { messageOf, RemoteError } from "../../errors.ts";
import { MAX_REASON_LENGTH } from "../../limits.ts";
import { type Envelope, Kind } from "./envelope.ts";

/** The caller's mistake, and so no fault of a method. */
export class BadCallError extends RemoteError {}

/** The message and code of what a method threw. Its stack stays on this side. */
export function failure(id: number, error: unknown): Envelope {
  try {
    const { code, message = error } = Object(error) as { code?: unknown; message?: unknown };
    const text = messageOf(message).slice(0, MAX_REASON_LENGTH);
    const number = typeof code === "number" ? code : undefined;
    const sent = typeof code === "string" ? code.slice(0, MAX_REASON_LENGTH) : number;
    // Any other error's `data` may be private, as that of an HTTP client's response is.
    const data = error instanceof RemoteError && error.data !== undefined ? [error.data] : [];
    return [Kind.FAILURE, id, text, sent, ...data];
  } catch {
    return [Kind.FAILURE, id, "the method threw an object that cannot be read", undefined];
  }
}

/** Whether the application gave an error a `code`, which marks it as expected. Runtimes give codes too. */
export function hasOwnCode(error: unknown): boolean {
  const [, , message, code] = failure(0, error);
  if (code === undefined || error instanceof DOMException) return false;
  const isSystemError = "errno" in (error as object) || /\(os error \d+\)/.test(message as string);
  return !isSystemError && !String(code).startsWith("ERR_");
}

export function isAbort(error: unknown, reason: unknown): boolean {
  return error === reason || (error instanceof Error && error.name === "AbortError");
}
