/** What `once` makes of its context: the key of its result, and how that is encoded. */
import { inspect } from "node:util";
import { encode } from "../codec/encode.ts";
import { MethodContext } from "../endpoint/calls/incoming_call.ts";
import { messageOf, RemoteError } from "../errors.ts";
import { DEFAULTS } from "../limits.ts";
import type { ResultKey } from "../store/postgres/application.ts";

/** The most that a result's envelope adds to it. */
const ENVELOPE_BYTES = 11;

/** The contexts of the runs that have called `once`. */
const usedContexts = new WeakSet<object>();

/** A plain call has none. */
export function resultKeyOf(context: unknown): ResultKey | undefined {
  if (typeof context === "string" && context !== "" && context.isWellFormed()) return [context, 0];
  // A web hook's `Request` has a `method` too, and would run each time.
  if (!(context instanceof MethodContext)) {
    const given = typeof context === "object" && context ? "another object" : inspect(context);
    throw new TypeError(
      `once needs the context that a method was given, or some well-formed text, not ${given}`,
    );
  }
  if (usedContexts.has(context)) {
    throw new TypeError(
      `method "${context.method}" has called once already (do all of its work in one)`,
    );
  }
  usedContexts.add(context);
  const [outbox, number] = context.id?.split(".") ?? [];
  return outbox === undefined ? undefined : [outbox, Number(number)];
}

/** It throws for a result that could not be sent, so that the caller's failure has left no rows. */
export function encoderFor(context: unknown): (result: unknown) => Uint8Array {
  const budget = context instanceof MethodContext
    ? MethodContext.hostOf(context).life.lanes.budget
    : undefined;
  const maxBytes = (budget?.agreed ?? DEFAULTS).maxMessageBytes - ENVELOPE_BYTES;
  return (result) => {
    try {
      return encode(result, maxBytes, budget?.own.useToJSON);
    } catch (error) {
      // An error with a cause quotes what a getter or a `toJSON` threw, which may be private.
      const detail = (error as Error).cause === undefined ? `: ${messageOf(error)}` : "";
      const hint = "rowCount" in Object(result) ? " (return the query's rows)" : "";
      const message = `once committed nothing, because its result cannot be sent${hint || detail}`;
      throw budget ? new RemoteError(message, "bad-result") : new TypeError(message);
    }
  };
}
