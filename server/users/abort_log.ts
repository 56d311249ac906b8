import type { MethodScope } from "../../endpoint/loss.ts";
import * as modules from "../../transport/node/modules.ts";

/** The reason that a user was aborted for since a handshake began, if they were. */
export type AbortsSince = (user: string | undefined) => string | undefined;

interface Entry {
  user?: string;
  reason?: string;
  /** The session whose `authenticate` asked for it, if that is known. */
  by?: string;
  next?: Entry;
}

/**
 * Tells a handshake of the aborts that came while it had no session for them to end. The log holds
 * only its newest entry, so the others last as long as some handshake is older than they are.
 */
export class AbortLog {
  #author: MethodScope | undefined;
  #newest: Entry = {};

  /** The session that `runFor` is running for. */
  get author(): string | undefined {
    return this.#author?.getStore();
  }

  /** Use only for a second `authenticate`: on Node 22 it slows every promise from then on. */
  runFor<T>(id: string, authenticate: () => T): T {
    this.#author ??= new (modules.asyncHooks().AsyncLocalStorage)<string>();
    return this.#author.run(id, authenticate);
  }

  add(user: string, reason: string, by: string | undefined): void {
    const entry = { user, reason, by };
    this.#newest.next = entry;
    this.#newest = entry;
  }

  /** It leaves out a session's own aborts, as when signing in ends the user's other sessions. */
  fromNow(id: string): AbortsSince {
    const start = this.#newest;
    return (user) => {
      for (let entry = start.next; entry; entry = entry.next) {
        if (entry.user === user && entry.by !== id) return entry.reason;
      }
    };
  }
}
