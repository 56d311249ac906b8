import { OVERDRAFT_GAIN } from "../../limits.ts";

/**
 * Guesses at the receipts that lie unread. A loop of sends runs in microtasks, so the link is not
 * read until the window is full. If the sender stopped at the cap meanwhile, the two sides would
 * work in turns.
 */
export class Overdraft {
  /** Bytes per millisecond that the peer has read lately. */
  #pace = 0;
  #measuredAt = -Infinity;
  #readByPeer = 0;
  #deafSince = Infinity;

  /**
   * How far a sender that has reached the cap may go past it. `deaf` says that the application is
   * keeping the event loop from the link.
   */
  allowance(now: number, readByPeer: number, deaf: boolean): number {
    if (readByPeer > this.#readByPeer || this.#measuredAt === -Infinity) {
      const pace = (readByPeer - this.#readByPeer) / Math.max(1, now - this.#measuredAt);
      // It fades, so that one idle spell does not start the estimate again from nothing.
      this.#pace = Math.max(pace, this.#pace / 2);
      this.#measuredAt = now;
      this.#readByPeer = readByPeer;
      this.#deafSince = Infinity;
    }
    this.#deafSince = deaf ? Math.min(this.#deafSince, now) : Infinity;
    return deaf ? OVERDRAFT_GAIN * this.#pace * (now - this.#deafSince) : 0;
  }
}
