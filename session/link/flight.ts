import {
  DIRECT_WRITE_BYTES,
  MAX_FLIGHT_BYTES,
  MAX_PAYLOAD_BYTES,
  MAX_QUEUE_MS,
  MIN_FLIGHT_BYTES,
  PROBE_MS,
  SOLO_AFTER_MS,
  SOLO_FLIGHT_BYTES,
  SOLO_FLIGHT_MS,
} from "../../limits.ts";
import { UnreadReceipts } from "./unread_receipts.ts";

/** A side reports what it has read at this interval, until the sender asks for another. */
export const FIRST_RECEIPT_BYTES = MIN_FLIGHT_BYTES / 2;
/** The cap of a link that is slow, or has yet to show that it is not. */
const ONE_FRAME = MAX_PAYLOAD_BYTES + 1024;

/**
 * Caps the bytes that are on one link and not yet read by the peer, so that an urgent frame does not
 * queue behind megabytes in the kernel. The cap is twice what the link carries in a round trip, so
 * that a long, fast link is still kept full. It has a floor, which is lower on a slow link.
 */
export class Flight {
  #written = 0;
  #readByPeer = 0;
  /** The greater of the floor and the cap that applies. */
  #limit: number;
  #solo = false;
  #lastLane = -1;
  #shared = false;
  /** The latest measurement. */
  roundTripMs: number | undefined;
  readonly #lowestFloor: number;
  #floor: number;
  /** When the last large write left, and whether the cap has held any frame back since. */
  #wroteAt = 0;
  #wasFull = false;
  #cap = 0;
  /** Receipts are costly on a fast link, and a lane that has it to itself delays nobody. */
  #soloCap = 0;
  #sharedAt: number | undefined;
  #shortestTripMs = Infinity;
  #pingedAt = -Infinity;
  /** While a ping is out, how much the peer had read when it left. */
  #readAtPing: number | undefined;
  #unreadReceipts: UnreadReceipts | undefined;

  /** Only a peer that has promised `fastReceipts` can be held to one frame. */
  constructor(fastReceipts = false) {
    this.#limit = this.#floor = this.#lowestFloor = fastReceipts ? ONE_FRAME : MIN_FLIGHT_BYTES;
  }

  /** How many more bytes may be written. It can be negative, as control frames never wait. */
  get room(): number {
    return this.#limit - (this.#written - this.#readByPeer);
  }

  /** How often the peer should report, so that the cap never leaves the link empty. */
  get receiptBytes(): number {
    return this.#limit >> 1;
  }

  /** Whether so little is out that no receipt is due, so that any frame has to be let through. */
  get isLight(): boolean {
    return this.#written - this.#readByPeer < this.receiptBytes;
  }

  /** Notes that `room` has run out, and returns how far past it a lone lane may go. */
  roomPastCap(now: number, readsBlocked: boolean): number {
    this.#wasFull = true;
    const bytes = (this.#unreadReceipts ??= new UnreadReceipts()).allowance(
      now,
      this.#readByPeer,
      readsBlocked,
    );
    return this.#solo ? Math.min(bytes, MAX_FLIGHT_BYTES - this.#soloCap) : 0;
  }

  /** A frame of this lane is about to go. It may still use the room that there was before it. */
  carry(lane: number): void {
    if (lane !== this.#lastLane && this.#lastLane >= 0) this.#shared = true;
    this.#lastLane = lane;
  }

  wrote(bytes: number, now: number): void {
    if (bytes >= DIRECT_WRITE_BYTES) this.#wroteAt = now;
    this.#written += bytes;
    if (this.#shared && this.#solo) this.#setLimit(false);
  }

  receipt(readByPeer: number, now: number): void {
    const more = Math.min(this.#written, readByPeer) - this.#readByPeer;
    if (more <= 0) return;
    this.#readByPeer += more;
    if (!this.#wasFull || more < DIRECT_WRITE_BYTES) return;
    const travelMs = this.#shortestTripMs === Infinity ? 0 : this.#shortestTripMs;
    const rate = more / Math.max(1, now - this.#wroteAt - travelMs);
    const bytes = rate * (travelMs + MAX_QUEUE_MS);
    this.#floor = Math.min(MIN_FLIGHT_BYTES, Math.max(this.#lowestFloor, bytes)) | 0;
    this.#setLimit(this.#solo);
    this.#wasFull = false;
  }

  /** Whether it is time to measure the link again. One ping is out at a time. */
  mayPing(now: number): boolean {
    return this.#readAtPing === undefined && now - this.#pingedAt >= PROBE_MS;
  }

  pinged(now: number): void {
    this.#pingedAt = now;
    this.#readAtPing = this.#readByPeer;
  }

  pong(now: number): void {
    if (this.#readAtPing === undefined) return;
    const trip = this.roundTripMs = now - this.#pingedAt;
    this.#shortestTripMs = Math.min(this.#shortestTripMs, trip);
    const rate = trip > 0 ? (this.#readByPeer - this.#readAtPing) / trip : 0;
    this.#readAtPing = undefined;
    const inTwoTrips = rate * 2 * this.#shortestTripMs;
    this.#cap = bounded(inTwoTrips);
    this.#soloCap = bounded(inTwoTrips + Math.min(rate * SOLO_FLIGHT_MS, SOLO_FLIGHT_BYTES));
    if (this.#shared) this.#sharedAt = now;
    this.#shared = false;
    this.#setLimit(now - (this.#sharedAt ?? -Infinity) >= SOLO_AFTER_MS);
  }

  #setLimit(solo: boolean): void {
    this.#solo = solo;
    this.#limit = Math.max(this.#floor, solo ? this.#soloCap : this.#cap);
  }
}

function bounded(bytes: number): number {
  return Math.min(MAX_FLIGHT_BYTES, bytes) | 0;
}
