/**
 * Takes the sessions off a server that is shutting down, at a moment when that interrupts nothing.
 * New requests wait for the next server, and the calls in progress deliver their results first.
 */
import { HAND_OVER_GRACE_MS, MOVE_WAIT_MS } from "../../limits.ts";
import { pause } from "../runtime.ts";
import type { Directory } from "../server/directory.ts";
import type { SessionStorage } from "./session_storage.ts";

/** With `together`, they all stay until that resolves, since what is running may send to any of them. */
export async function move(
  storages: SessionStorage[],
  directory: Directory,
  deadline: Promise<void>,
  together: (() => Promise<void>) | undefined,
): Promise<void> {
  const drains = storages.map(({ host: { exchange } }) => {
    exchange.holds = "most";
    return exchange.drain();
  });
  const left = together
    ? Promise.all(drains).then(together).then(() => {
      directory.enter("closing");
      for (const storage of storages) if (!storage.host.life.outcome) storage.suspend();
    })
    : Promise.all(storages.map((storage, at) => drains[at].then(() => leave(storage))));
  const ended = storages.map(({ host }) => host.loss.closed);
  await Promise.race([Promise.all([left, ...ended]), deadline]);
  const late = storages.filter(({ host }) => !host.life.outcome && host.exchange.callee.queued[0]);
  for (const storage of late) storage.suspendNow();
  await pause(directory.clock, HAND_OVER_GRACE_MS, Promise.all(late.map((one) => one.committed())));
}

async function leave(storage: SessionStorage): Promise<void> {
  const { life, loss, exchange } = storage.host;
  if (life.outcome) return;
  exchange.holds = "all";
  // A loop that was dropped looks like one that is still at work, so this wait has a limit.
  await pause(life.clock, MOVE_WAIT_MS, Promise.race([storage.pauseLoops(), loss.closed]));
  if (!life.outcome) storage.suspend();
}
