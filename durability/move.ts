/**
 * Takes the sessions off a server that is shutting down, at a moment when that interrupts nothing.
 * New requests wait for the next server, and the calls in progress deliver their results first.
 */
import { pause } from "../endpoint/runtime.ts";
import type { Deadline } from "../server/directory.ts";
import { HAND_OVER_GRACE_MS } from "../server_limits.ts";
import { Departures } from "./departures.ts";
import type { ServerStorage } from "./server_storage.ts";
import type { SessionStorage } from "./session_storage.ts";

/**
 * On a store that no other server shares, they all stay until `workDone` resolves, since what is
 * running may send to any of them.
 */
export async function move(
  storages: SessionStorage[],
  { store, endpoint: directory, isShared }: ServerStorage,
  deadline: Deadline,
  workDone: () => Promise<void>,
): Promise<void> {
  const drains = storages.map(({ host: { exchange } }) => {
    exchange.holds = "most";
    return exchange.drain();
  });
  const departures = new Departures(store, directory, deadline);
  const left = !isShared
    ? Promise.all(drains).then(workDone).then(() => {
      directory.enter("closing");
      for (const storage of storages) if (!storage.host.life.outcome) storage.suspend();
    })
    : Promise.all(storages.map((storage, at) => drains[at].then(() => departures.add(storage))));
  const ended = storages.map(({ host }) => host.loss.closed);
  await Promise.race([Promise.all([left, ...ended]), deadline.passed]);
  const late = storages.filter(({ host }) => !host.life.outcome && host.exchange.callee.queued[0]);
  for (const storage of late) storage.suspendNow();
  await pause(directory.clock, HAND_OVER_GRACE_MS, Promise.all(late.map((one) => one.committed())));
}
