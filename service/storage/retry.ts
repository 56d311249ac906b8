import { SessionClosedError, SessionLostError } from "../../errors.ts";
import { MAX_ENDED_RETRY_MS, MAX_RETRY_MS, PUT_OFF_MS } from "../../server_limits.ts";
import { Backoff } from "../../session/backoff.ts";
import type { Random } from "../../session/clock.ts";
import { pause } from "../runtime.ts";
import type { Directory } from "../server/directory.ts";
import type { SessionStorage } from "./session_storage.ts";

/**
 * Runs `onSession`. The messages are safe in the store, so a throw costs a try and not the session.
 * `putOff` leaves an ended session to the store until it is time for the next try.
 */
export async function runUntilDone(
  storage: SessionStorage,
  onSession: () => unknown,
  directory: Directory,
  random: Random,
  putOff: (ms: number) => void,
): Promise<void> {
  const { life, loss, settings, session, channels } = storage.host;
  const backoff = new Backoff(random);
  backoff.tries = storage.record.failures ?? 0;
  let last = storage.progress;
  while (storage.isOwned && !storage.isParking) {
    const received = life.lanes.budget.receivedMessages;
    try {
      await onSession();
      storage.record.failures = undefined;
      return storage.finishTaken();
    } catch (error) {
      const suspended = error instanceof SessionLostError && error.reason === "suspended";
      if (suspended && life.outcome) return;
      if (error instanceof SessionClosedError && directory.isClosing) return;
      if (!loss.excuses(error)) settings.report(error, session);
      // A loop throws this only when it has nothing more to give.
      if (error === loss.error && life.lanes.budget.receivedMessages === received) return;
    }
    const { progress } = storage;
    if (gotFurther(last, progress)) backoff.reset();
    last = progress;
    channels.handlerFailed();
    // A client whose identity has changed is waiting for these messages to be handled.
    const mayLeave = life.outcome && !(life.outcome.renew && storage.end.isFinishing);
    const waitMs = backoff.next(mayLeave ? MAX_ENDED_RETRY_MS : MAX_RETRY_MS);
    if (mayLeave && waitMs >= PUT_OFF_MS) {
      storage.record.failures = backoff.tries;
      return storage.hasUnfinished ? putOff(waitMs) : undefined;
    }
    await pause(life.clock, waitMs, storage.released);
    if (life.outcome && !storage.hasUnfinished) return;
  }
}

/** Whether a run has finished some message, and did not fail with the same one in hand as the last. */
function gotFurther(
  before: SessionStorage["progress"],
  after: SessionStorage["progress"],
): boolean {
  const earlier = new Map(before.map((mark) => [mark.log, mark]));
  let finishedAny = false;
  for (const { log, position, taken } of after) {
    const mark = earlier.get(log);
    if (position > (mark?.position ?? 0)) finishedAny = true;
    else if (taken && mark?.taken) return false;
  }
  return finishedAny;
}
