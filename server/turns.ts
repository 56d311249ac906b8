/**
 * Runs a session's queued calls one at a time. A client sends several without waiting, and each names
 * the turn of the one before it. A call runs only if that one was the last to run here, and got its
 * final answer. Otherwise it is stopped, and the client starts again from its oldest call. So the order
 * holds through faults, restarts and moves, with nothing stored.
 */
import { onAbort } from "../endpoint/abort.ts";
import { BadCallError, isDeliberate } from "../endpoint/calls/failures.ts";
import type { IncomingCall } from "../endpoint/calls/incoming_call.ts";
import { RESOLVED } from "../endpoint/promises.ts";
import { pause } from "../endpoint/runtime.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import { STALE_RUN_MS } from "../server_limits.ts";
import * as modules from "../transport/node/modules.ts";
import { tagOf } from "./identity.ts";

/** For each session, what resolves to the turn of the last call that got its final answer. */
const lastTurns = new WeakMap<SessionHost, Promise<unknown>>();
/** For each outbox, the end of the run that this process has. A run can outlast its call and session. */
const runs = new Map<string, Promise<unknown>>();

export function inTurn(
  host: SessionHost,
  call: IncomingCall,
  [outbox, number, turn, previous]: unknown[],
  context: object,
): Promise<unknown> {
  if (typeof outbox !== "string" || !Number.isSafeInteger(number) || (number as number) < 1) {
    throw new BadCallError("the queued call has no valid ID", "bad-id");
  }
  const source = sourceOf(host, outbox);
  Object.assign(context, { id: `${source}.${number}` });
  const cancelled = new Promise<void>((resolve) => onAbort(call.signal, () => resolve()));
  let isFinal = false;
  const result = (lastTurns.get(host) ?? RESOLVED).then(async (last) => {
    // A long queue must not hold up a shutdown or a close.
    const isLate = previous !== null && (previous !== last || call.draining.aborted);
    const stale = !isLate && runs.get(source);
    if (stale) await pause(host.life.clock, STALE_RUN_MS, Promise.race([stale, cancelled]));
    if (call.cancelled || isLate) return void (call.isStopped = true);
    runs.set(source, finished);
    try {
      const value = await call.runNow();
      isFinal = !call.cancelled;
      return value;
    } catch (error) {
      isFinal = !call.cancelled && isDeliberate(error);
      throw error;
    }
  });
  const finish = (): unknown => {
    if (runs.get(source) === finished) runs.delete(source);
    return isFinal ? turn : undefined;
  };
  const finished: Promise<unknown> = result.then(finish, finish);
  lastTurns.set(host, Promise.race([finished, cancelled]));
  return result;
}

/** A client names its own outbox, so the name is mixed with whose it is. */
function sourceOf({ session: { user }, identityBytes }: SessionHost, outbox: string): string {
  const { createHash } = modules.crypto();
  const owner = tagOf(user, identityBytes!).split(" ").at(-1);
  return createHash("sha256").update(`${owner} ${outbox}`).digest("base64url").slice(0, 22);
}
