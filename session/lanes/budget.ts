import { MAX_CALLS, MAX_CHANNELS, MAX_SESSION_BYTES } from "../../limits.ts";
import type { PeerTerms, Terms } from "../handshake.ts";

/** What all of a server's sessions hold. */
export interface Total {
  bytes: number;
  /** The part of that which is the size of buffers, and so repeats or exceeds their contents. */
  spareBytes: number;
  /** While `bytes` is over this, each growth is told to `grew`. */
  readonly limit: number;
  grew(bytes: number): void;
}

/** A running count of bytes, which may also count toward a server's total. */
export class Usage {
  bytes = 0;
  #total: Total | undefined;
  readonly #isSpare: boolean;

  constructor(total?: Total, isSpare = false) {
    this.#total = total;
    this.#isSpare = isSpare;
  }

  add(bytes: number): void {
    const total = this.#total;
    this.bytes += bytes;
    if (!total) return;
    if (this.#isSpare) total.spareBytes += bytes;
    if ((total.bytes += bytes) > total.limit && bytes > 0) total.grew(bytes);
  }

  leaveTotal(): void {
    const { bytes } = this;
    this.add(-bytes);
    this.bytes = bytes;
    this.#total = undefined;
  }
}

export function sessionBytes({ windowBytes, maxMessageBytes, maxSessionBytes }: Terms): number {
  const fixed = Math.max(MAX_SESSION_BYTES, 2 * (windowBytes + maxMessageBytes));
  return Math.min(fixed, maxSessionBytes ?? fixed);
}

export interface OwnOptions extends Terms {
  useToJSON?: boolean;
}

/** What all the lanes of one session share: its limits, and how much of them is in use. */
export class Budget {
  /** This side's options, which bound what it receives. */
  readonly own: OwnOptions;
  /** The smaller of the two sides' options, which bound what it sends. */
  agreed!: Required<Terms>;
  /** The handshake's `revision`, or 0 for a peer that names none. */
  revision = 0;
  /** The most that the session sends without hearing that it was read. */
  sessionBytes = 0;
  /** Accepted by `send`, and not yet acknowledged. */
  readonly sending: Usage;
  /** The part of `sending` that is in streams, which must not use up the channels' share. */
  streamBytes = 0;
  /** The part of that which streams hold because their windows have grown. */
  grownStreamBytes = 0;
  /** Received, and not yet read by the application. */
  readonly unread: Usage;
  /** All else that the peer can make it hold: lanes, calls and their results. */
  readonly overhead: Usage;
  /** The buffers that lanes are filling. One small message can keep the whole of one. */
  readonly spare: Usage;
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

  constructor(own: OwnOptions, total?: Total) {
    this.own = own;
    this.agree(own);
    this.sending = new Usage(total);
    this.unread = new Usage(total);
    this.overhead = new Usage(total);
    this.spare = new Usage(total, true);
  }

  get heldBytes(): number {
    return this.sending.bytes + this.unread.bytes + this.overhead.bytes + this.spare.bytes;
  }

  agree(peer: PeerTerms): void {
    this.revision = peer.revision ?? 0;
    const least = (name: keyof Terms, most = Infinity): number =>
      Math.min(this.own[name] ?? most, peer[name] ?? most, most);
    this.agreed = {
      heartbeatMs: least("heartbeatMs"),
      resumeTimeoutMs: least("resumeTimeoutMs"),
      windowBytes: least("windowBytes"),
      maxMessageBytes: least("maxMessageBytes"),
      maxSessionBytes: least("maxSessionBytes"),
      maxChannels: least("maxChannels", MAX_CHANNELS),
      maxCalls: least("maxCalls", MAX_CALLS),
    };
    this.sessionBytes = sessionBytes(this.agreed);
  }

  /** A session that has ended holds only what its application keeps. */
  leaveTotal(): void {
    for (const usage of [this.sending, this.unread, this.overhead, this.spare]) usage.leaveTotal();
  }
}
