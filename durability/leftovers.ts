import { UserTotals } from "../server/limits/user_totals.ts";
import type { Leftover } from "./records.ts";

/** What each user's ended sessions take in the store: those with unread messages, and the others. */
export class Leftovers {
  readonly #totals = [new UserTotals(), new UserTotals()];

  of({ user, hasUnread }: Omit<Leftover, "bytes">): number {
    return this.#totals[Number(hasUnread)].of(user);
  }

  count(leftover: Leftover | undefined, sign: 1 | -1): void {
    if (leftover) {
      this.#totals[Number(leftover.hasUnread)].add(leftover.user, sign * leftover.bytes);
    }
  }
}
