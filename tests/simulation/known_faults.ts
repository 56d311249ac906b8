/**
 * Faults of the library that the simulator steps around. A flag that is `true` turns off one narrow
 * check, or keeps the stories out of one situation. Once its fault is fixed, delete the flag and the code that reads it.
 * `deno task simulate --expose NAME` shows the fault.
 */
export const KNOWN_FAULTS = {
  /**
   * On a store that is not shared, a failed commit suspends a group's member, which then silently
   * misses the broadcasts in that commit and all others until its client is back.
   */
  failedCommitDropsBroadcasts: true,

  /**
   * On a store that is not shared, a `group.send` that is waiting for its commit resolves, and counts
   * its members, when a shutdown runs out of time or the server's signal aborts. It was not stored.
   */
  shutdownDropsBroadcasts: true,

  /** A failed commit to a stored client's name, as its ended session is put away, is not reported. */
  failedNameCommitIsSilent: true,

  /**
   * With several URLs and no shared store, a client that never gets its WELCOME opens the same
   * session on the next server, and may later resume on the first. That session then ends as
   * "protocol", or carries on with the wrong server's messages.
   */
  resumesOnAbandonedOpening: true,

  /**
   * On a shared store, `group.delete` leaves the store's group before the session's own record says
   * so. If that commit never lands, the next owner joins again with a cursor that the log has let go
   * of, and aborts the session for missing broadcasts. Or it gets broadcasts that did not count it.
   */
  interruptedDeleteAborts: true,

  /**
   * When a failed commit suspends a session, a `stream` call with items that had arrived and were
   * not yet committed never yields, ends or throws.
   */
  streamHangsAfterFailedCommit: true,

  /**
   * On a shared store, a server can let go of a lost session's key before the session has left its
   * groups. `discard` then erases the key, and the group keeps that member for good.
   */
  lateDiscardKeepsMember: true,
};
