import { DEFAULTS, MAX_CALLS, MAX_CHANNELS, MAX_SESSION_BYTES } from "../../limits.ts";
import type { PeerTerms, Terms } from "../handshake.ts";

/** What all of a server's sessions hold. */
export interface Total {
  bytes: number;
  /** The part of that which is the size of buffers, and so repeats or exceeds their contents. */
  spareBytes: number;
  /** While `bytes` is over this, each growth is told to `grew`. */
  readonly limit: number;
  grew(bytes: number): void;
  /** The most that a session may hold while its broadcasts wait for a heartbeat to be acknowledged. */
  readonly unhurriedBytes: number;
}

export function sessionBytes({ windowBytes, maxMessageBytes, maxSessionBytes }: Terms): number {
  const fixed = Math.max(MAX_SESSION_BYTES, 2 * (windowBytes + maxMessageBytes));
  return Math.min(fixed, maxSessionBytes ?? fixed);
}

export interface OwnOptions extends Terms {
  useToJSON?: boolean;
}

/** The latest terms. Most sessions agree on the same, and share one copy. */
let usual: Required<Terms> | undefined;

/** What all the lanes of one session share: its limits, and how much of them is in use. */
export class Budget {
  /** This side's options, which bound what it receives. */
  readonly own: OwnOptions;
  /** The smaller of the two sides' options, which bound what it sends. */
  agreed!: Readonly<Required<Terms>>;
  /** The handshake's `revision`, or 0 for a peer that names none. */
  revision = 0;
  /** The most that the session sends without hearing that it was read. */
  sessionBytes = 0;
  /** Accepted by `send`, and not yet acknowledged. */
  sending = 0;
  /** The part of `sending` that is in streams, which must not use up the channels' share. */
  streamBytes = 0;
  /** The part of that which streams hold because their windows have grown. */
  grownStreamBytes = 0;
  /** Received, and not yet read by the application. */
  unread = 0;
  /** All else that the peer can make it hold: lanes, calls and their results. */
  overhead = 0;
  /** The buffers that lanes are filling. One small message can keep the whole of one. */
  spare = 0;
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
  #total: Total | undefined;

  constructor(own: OwnOptions, total?: Total) {
    this.own = own;
    this.#total = total;
    this.agree(own);
  }

  get heldBytes(): number {
    return this.sending + this.unread + this.overhead + this.spare;
  }

  /** Whether the peer may put off acknowledging a broadcast, until this side's next ping. */
  get isUnhurried(): boolean {
    const most = Math.min(this.#total?.unhurriedBytes ?? 0, this.sessionBytes / 8);
    return this.revision > 1 && this.sending <= most &&
      this.own.heartbeatMs <= 2 * DEFAULTS.heartbeatMs;
  }

  addSending(bytes: number): void {
    this.sending += bytes;
    this.#count(bytes);
  }

  addUnread(bytes: number): void {
    this.unread += bytes;
    this.#count(bytes);
  }

  addOverhead(bytes: number): void {
    this.overhead += bytes;
    this.#count(bytes);
  }

  addSpare(bytes: number): void {
    this.spare += bytes;
    if (this.#total) this.#total.spareBytes += bytes;
    this.#count(bytes);
  }

  agree(peer: PeerTerms): void {
    const least = (name: keyof Terms, most = Infinity): number =>
      Math.min(this.own[name] ?? most, peer[name] ?? most, most);
    const agreed = {
      heartbeatMs: least("heartbeatMs"),
      resumeTimeoutMs: least("resumeTimeoutMs"),
      windowBytes: least("windowBytes"),
      maxMessageBytes: least("maxMessageBytes"),
      maxSessionBytes: least("maxSessionBytes"),
      maxChannels: least("maxChannels", MAX_CHANNELS),
      maxCalls: least("maxCalls", MAX_CALLS),
    };
    const isUsual = Object.entries(agreed).every(([name, value]) =>
      usual?.[name as keyof Terms] === value
    );
    this.agreed = usual = isUsual ? usual! : agreed;
    this.revision = peer.revision ?? 0;
    this.sessionBytes = sessionBytes(agreed);
  }

  /** A session that has ended holds only what its application keeps. */
  leaveTotal(): void {
    if (this.#total) this.#total.spareBytes -= this.spare;
    this.#count(-this.heldBytes);
    this.#total = undefined;
  }

  #count(bytes: number): void {
    const total = this.#total;
    if (total && (total.bytes += bytes) > total.limit && bytes > 0) total.grew(bytes);
  }
}
