import { RefusedError } from "../errors.ts";
import { PAGE_BYTES } from "../server_limits.ts";
import { isSameUser, OTHER_USER } from "../client/refusals.ts";
import type { SessionStorage } from "./session_storage.ts";

/**
 * Moves a lost session's undelivered messages to the next session, before that dials. Each commit
 * records how many it has taken, so after a crash the move goes on with no gap or repeat.
 */
export async function resend(lost: SessionStorage, next: SessionStorage): Promise<void> {
  const { record, committer, host: { life } } = next;
  const { id: from, userTag } = lost.host;
  const before = record.resent?.from === from ? record.resent.count : 0;
  const commit = async (): Promise<void> => {
    await committer.committed();
    committer.throwIfFailed();
  };
  let count = 0;
  for await (const { channel, value } of lost.end.handBack()) {
    if (life.outcome) return;
    if (++count <= before) continue;
    try {
      next.host.userTag ??= userTag;
      if (!isSameUser(userTag, next.host.userTag)) throw new RefusedError(OTHER_USER);
      life.lanes.enqueue(channel, value);
    } catch (error) {
      // Otherwise the options have been lowered since it was accepted.
      next.host.settings.report(error, lost.host.session);
      return lost.host.loss.giveBack();
    }
    record.resent = { from, count };
    committer.journal.touch(next, true);
    if (committer.journal.uncommittedBytes >= PAGE_BYTES) await commit();
  }
  // A lost session still commits while it is read. After a failure it lists and discards nothing.
  lost.committer.throwIfFailed();
  if (count === 0) return;
  await commit();
  if (!life.outcome) await lost.end.discard();
  lost.committer.throwIfFailed();
}
