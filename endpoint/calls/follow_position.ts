/**
 * Lets a feed's reader tell a follow where it stands, when there is no item whose cursor would. The
 * reader is made by the application, so it finds the follow by the method's `signal`, or by being what
 * the method returns.
 */
import type { Sender } from "../../session/lanes/sender.ts";
import type { SessionHost } from "../session_host.ts";
import { Kind } from "./envelope.ts";

export const positions: WeakMap<object, FollowPosition> = new WeakMap();

export class FollowPosition {
  /** The follow's cursor, and where an earlier call's reader stood at that cursor. */
  readonly after: string | undefined;
  readonly start: string | undefined;
  readonly #id: number;
  readonly #host: { context: SessionHost; sender: Sender };
  #isTaken = false;

  constructor(host: { context: SessionHost; sender: Sender }, id: number, request: unknown[]) {
    const [after, start] = request.slice(6);
    this.#host = host;
    this.#id = id;
    this.after = after as string ?? undefined;
    this.start = typeof start === "string" ? start : undefined;
  }

  /** It is for one reader: the first that was given the follow's cursor. */
  take(options: { after?: unknown }): this | undefined {
    if (this.#isTaken || !("after" in options) || (options.after ?? undefined) !== this.after) {
      return;
    }
    this.#isTaken = true;
    return this;
  }

  tell(start: string, after: string | undefined): void {
    const { context: { life }, sender } = this.#host;
    if (life.outcome || life.lanes.budget.revision === 0) return;
    // Even on a full lane: a follow that is made again with no position would skip messages.
    sender.append([Kind.POSITION, this.#id, start, after], Infinity);
  }
}
