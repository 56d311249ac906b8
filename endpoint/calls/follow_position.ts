/**
 * Lets a feed's reader tell a follow where it stands, when there is no item whose cursor would. The
 * reader is made by the application, so it finds the follow by the method's `signal`, or by being what
 * the method returns.
 */
import { Kind } from "./envelope.ts";
import type { IncomingCall } from "./incoming_call.ts";

/** Each follow's call, by its `signal` and by what its method returned. */
export const follows: WeakMap<object, IncomingCall> = new WeakMap();
const taken = new WeakSet<IncomingCall>();

export interface FollowPosition {
  /** The follow's cursor, and where an earlier call's reader stood at that cursor. */
  readonly after: string | undefined;
  readonly start: string | undefined;
  tell(start: string, after: string | undefined): void;
}

/** A follow's position is for one reader: the first that was given the follow's cursor. */
export function takePosition(
  reader: object,
  options: { after?: unknown; signal?: AbortSignal },
): FollowPosition | undefined {
  const call = follows.get(reader) ?? (options.signal && follows.get(options.signal));
  if (!call || taken.has(call)) return;
  const { host: { life, exchange }, id } = call;
  const [cursor, start] = call.form![1];
  const after = cursor as string ?? undefined;
  if (!("after" in options) || (options.after ?? undefined) !== after) return;
  taken.add(call);
  return {
    after,
    start: typeof start === "string" ? start : undefined,
    tell(start, after) {
      if (life.outcome || life.lanes.budget.revision === 0) return;
      // Even on a full lane: a follow that is made again with no position would skip messages.
      exchange.sender.append([Kind.POSITION, id, start, after], Infinity);
    },
  };
}
