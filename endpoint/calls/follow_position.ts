/**
 * Lets a feed's reader tell a follow where it stands, when there is no item whose cursor would. The
 * reader is made by the application, so it finds the follow by the method's `signal`, or by being what
 * the method returns.
 */
import type { Sender } from "../../session/lanes/sender.ts";
import type { SessionHost } from "../session_host.ts";
import { Kind } from "./envelope.ts";

/** A call of a follow. Its `place` is its cursor, and where an earlier call's reader stood. */
export interface FollowedCall {
  readonly exchange: { context: SessionHost; sender: Sender };
  readonly id: number;
  readonly place: unknown[];
  isTaken?: boolean;
}

export const follows: WeakMap<object, FollowedCall> = new WeakMap();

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
  if (!call || call.isTaken) return;
  const { exchange: { context: { life }, sender }, id, place: [cursor, start] } = call;
  const after = cursor as string ?? undefined;
  if (!("after" in options) || (options.after ?? undefined) !== after) return;
  call.isTaken = true;
  return {
    after,
    start: typeof start === "string" ? start : undefined,
    tell(start, after) {
      if (life.outcome || life.lanes.budget.revision === 0) return;
      // Even on a full lane: a follow that is made again with no position would skip messages.
      sender.append([Kind.POSITION, id, start, after], Infinity);
    },
  };
}
