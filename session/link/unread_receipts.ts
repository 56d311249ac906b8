import { UNREAD_RECEIPTS_GAIN } from "../../limits.ts";

/**
 * Guesses at the receipts that lie unread. A loop of sends runs in microtasks, so the link is not
 * read until the window is full. If the sender stopped at the cap meanwhile, the two sides would
 * work in turns.
 */
export class UnreadReceipts {
  /** Bytes per millisecond that the peer has read lately. */
  #pace = 0;
  #measuredAt = -Infinity;
  #readByPeer = 0;
  #blockedSince = Infinity;

  /**
   * How far a sender that has reached the cap may go past it. `readsBlocked` says that the application is
   * keeping the event loop from the link.
   */
  allowance(now: number, readByPeer: number, readsBlocked: boolean): number {
    if (readByPeer > this.#readByPeer || this.#measuredAt === -Infinity) {
      const pace = (readByPeer - this.#readByPeer) / Math.max(1, now - this.#measuredAt);
      // It fades, so that one idle spell does not start the estimate again from nothing.
      this.#pace = Math.max(pace, this.#pace / 2);
      this.#measuredAt = now;
      this.#readByPeer = readByPeer;
      this.#blockedSince = Infinity;
    }
    this.#blockedSince = readsBlocked ? Math.min(this.#blockedSince, now) : Infinity;
    return readsBlocked ? UNREAD_RECEIPTS_GAIN * this.#pace * (now - this.#blockedSince) : 0;
  }
}
