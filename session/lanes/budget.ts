import { MAX_SESSION_BYTES } from "../../limits.ts";
import type { Terms } from "../handshake.ts";

/** A running total of bytes, which may also count toward a server's total. */
export class Usage {
  bytes = 0;
  #total: Usage | undefined;

  constructor(total?: Usage) {
    this.#total = total;
  }

  add(bytes: number): void {
    this.bytes += bytes;
    if (this.#total) this.#total.bytes += bytes;
  }

  leaveTotal(): void {
    this.#total?.add(-this.bytes);
    this.#total = undefined;
  }
}

export function sessionBytes({ windowBytes, maxMessageBytes }: Terms): number {
  return Math.max(MAX_SESSION_BYTES, 2 * (windowBytes + maxMessageBytes));
}

/** What all the lanes of one session share: its limits, and how much of them is in use. */
export class Budget {
  /** This side's options, which bound what it receives. */
  readonly own: Terms;
  /** The smaller of the two sides' options, which bound what it sends. */
  agreed: Terms;
  /** The most that the session sends without hearing that it was read. */
  sessionBytes: number;
  /** Accepted by `send`, and not yet acknowledged. */
  readonly sending: Usage;
  /** The part of `sending` that is in streams, which must not use up the channels' share. */
  streamBytes = 0;
  /** Received, and not yet read by the application. */
  readonly unread: Usage;
  /** No less than the peer's `unread`. */
  unreadAtPeer = 0;
  /** Numbers each run of messages on one channel, to hand them back in the order they were sent. */
  run = 0;
  lastLane = -1;
  /** Totals over the session's life, for its statistics. */
  sentMessages = 0;
  receivedMessages = 0;
  sentBytes = 0;
  receivedBytes = 0;

  constructor(own: Terms, total?: Usage) {
    this.own = this.agreed = own;
    this.sessionBytes = sessionBytes(own);
    this.sending = new Usage(total);
    this.unread = new Usage(total);
  }

  agree(peer: Terms): void {
    this.agreed = {
      heartbeatMs: Math.min(this.own.heartbeatMs, peer.heartbeatMs),
      resumeTimeoutMs: Math.min(this.own.resumeTimeoutMs, peer.resumeTimeoutMs),
      windowBytes: Math.min(this.own.windowBytes, peer.windowBytes),
      maxMessageBytes: Math.min(this.own.maxMessageBytes, peer.maxMessageBytes),
    };
    this.sessionBytes = sessionBytes(this.agreed);
  }
}
