import { MAX_FLIGHT_BYTES, MIN_FLIGHT_BYTES, PROBE_MS } from "../limits.ts";

/**
 * Caps the bytes that are on one link and not yet read by the peer, so that an urgent frame does not
 * queue behind megabytes in the kernel. The cap is twice what the link carries in a round trip, so
 * that a long, fast link is still kept full.
 */
export class Flight {
  /** The latest measurement. */
  roundTripMs: number | undefined;
  #written = 0;
  #readByPeer = 0;
  #cap: number = MIN_FLIGHT_BYTES;
  #shortestTripMs = Infinity;
  #pingedAt = -Infinity;
  /** While a ping is out, how much the peer had read when it left. */
  #readAtPing: number | undefined;

  /** How many more bytes may be written. It can be negative, as control frames never wait. */
  get room(): number {
    return this.#cap - (this.#written - this.#readByPeer);
  }

  wrote(bytes: number): void {
    this.#written += bytes;
  }

  receipt(readByPeer: number): void {
    this.#readByPeer = Math.min(this.#written, Math.max(this.#readByPeer, readByPeer));
  }

  /** Returns whether to send a ping now. One is out at a time. */
  ping(now: number): boolean {
    if (this.#readAtPing !== undefined || now - this.#pingedAt < PROBE_MS) return false;
    this.#pingedAt = now;
    this.#readAtPing = this.#readByPeer;
    return true;
  }

  pong(now: number): void {
    if (this.#readAtPing === undefined) return;
    const trip = this.roundTripMs = now - this.#pingedAt;
    this.#shortestTripMs = Math.min(this.#shortestTripMs, trip);
    const perTrip = trip > 0
      ? (this.#readByPeer - this.#readAtPing) * this.#shortestTripMs / trip
      : 0;
    this.#cap = Math.min(MAX_FLIGHT_BYTES, Math.max(MIN_FLIGHT_BYTES, 2 * perTrip));
    this.#readAtPing = undefined;
  }
}
