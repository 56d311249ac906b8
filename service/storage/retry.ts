import { SessionClosedError, SessionLostError } from "../../errors.ts";
import { Backoff } from "../../session/backoff.ts";
import type { Random } from "../../session/clock.ts";
import { pause } from "../runtime.ts";
import type { Directory } from "../server/directory.ts";
import type { SessionStorage } from "./session_storage.ts";

/** Runs `onSession`. The messages are safe in the store, so a throw costs a try and not the session. */
export async function runUntilDone(
  storage: SessionStorage,
  onSession: () => unknown,
  directory: Directory,
  random: Random,
): Promise<void> {
  const { life, loss, settings, session, channels } = storage.host;
  const backoff = new Backoff(random);
  let last = storage.progress;
  while (storage.isOwned) {
    const received = life.lanes.budget.receivedMessages;
    try {
      await onSession();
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
    await pause(life.clock, backoff.next(), storage.released);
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
