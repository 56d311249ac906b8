import { SessionClosedError, SessionLostError } from "../errors.ts";
import { MAX_ENDED_RETRY_MS, MAX_RETRY_MS } from "../server_limits.ts";
import { Backoff } from "../session/backoff.ts";
import type { Random } from "../session/clock.ts";
import { pause } from "../endpoint/runtime.ts";
import type { Directory } from "../server/directory.ts";
import type { SessionStorage } from "./session_storage.ts";

/** By channel, the first unfinished message, and whether the application has taken it. */
type Progress = Map<string, { position: number; taken: boolean }>;

/**
 * Runs `onSession`. The messages are safe in the store, so a throw costs a try and not the session.
 * An ended session may be parked between two tries, and then its record says when the next is due.
 */
export async function runUntilDone(
  storage: SessionStorage,
  onSession: () => unknown,
  directory: Directory,
  random: Random,
): Promise<void> {
  const { life, loss, settings, session, channels } = storage.host;
  const { record, end } = storage;
  const backoff = new Backoff(random);
  backoff.tries = record.failures ?? 0;
  let last = progressOf(storage);
  while (storage.isOwned && !storage.isParking) {
    const received = life.lanes.budget.receivedMessages;
    try {
      await onSession();
      record.failures = undefined;
      return storage.finishTaken();
    } catch (error) {
      const suspended = error instanceof SessionLostError && error.reason === "suspended";
      if (suspended && life.outcome) return;
      if (error instanceof SessionClosedError && directory.isClosing) return;
      if (!loss.excuses(error)) settings.report(error, session);
      // A loop throws this only when it has nothing more to give.
      if (error === loss.error && life.lanes.budget.receivedMessages === received) return;
    }
    const progress = progressOf(storage);
    if (gotFurther(last, progress)) backoff.reset();
    last = progress;
    channels.handlerFailed();
    const isLeft = life.outcome && storage.hasUnfinished &&
      !(life.outcome.renew && end.isFinishing);
    const waitMs = backoff.next(isLeft ? MAX_ENDED_RETRY_MS : MAX_RETRY_MS);
    record.failures = backoff.tries;
    record.retryAt = life.clock.date() + waitMs;
    end.used();
    await pause(life.clock, waitMs, storage.released);
    if (storage.isParking) return;
    record.retryAt = undefined;
    end.used();
    if (life.outcome && !storage.hasUnfinished) return;
  }
}

function progressOf({ logs }: SessionStorage): Progress {
  return new Map(
    logs.channelLogs.map((
      { name, position, receiver },
    ) => [name, { position, taken: receiver.position > position }]),
  );
}

/** Whether a run has finished some message, and did not fail on the same one as the last run. */
function gotFurther(before: Progress, after: Progress): boolean {
  let finishedAny = false;
  for (const [log, { position, taken }] of after) {
    const mark = before.get(log);
    if (position > (mark?.position ?? 0)) finishedAny = true;
    else if (taken && mark?.taken) return false;
  }
  return finishedAny;
}
