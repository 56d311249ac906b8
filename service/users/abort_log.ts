/** The reason that a user was aborted for since a handshake began, if they were. */
export type AbortsSince = (user: string | undefined) => string | undefined;

interface Entry {
  user?: string;
  reason?: string;
  next?: Entry;
}

/**
 * Tells a handshake of the aborts that came while it had no session for them to end. The log holds
 * only its newest entry, so the others last as long as some handshake is older than they are.
 */
export class AbortLog {
  #newest: Entry = {};

  add(user: string, reason: string): void {
    const entry = { user, reason };
    this.#newest.next = entry;
    this.#newest = entry;
  }

  fromNow(): AbortsSince {
    const start = this.#newest;
    return (user) => {
      for (let entry = start.next; entry; entry = entry.next) {
        if (entry.user === user) return entry.reason;
      }
    };
  }
}
