/**
 * The logs that belong to no session. Each is read by cursor and has a rule for what it keeps: a feed
 * its newest messages, and a mailbox those that are still owed to someone.
 *
 * A caller has one `write` or `post` pending for a name at a time. Each is applied once, whole, and
 * resolves once a crash cannot lose it. Every method waits while the database cannot be reached.
 */

export interface Cursor {
  /** Messages are numbered consecutively from 1. */
  sequence: number;
  /** Tells this message from another of the same number, in an earlier log or in data that was lost. */
  stamp: string;
}

export interface Watched {
  /** Calls back whenever there may be more to read, as after an outage. Returns how to stop. */
  watch(name: string, onChange: () => void): () => void;
}

export interface FeedRule {
  maxMessages: number;
  /** The newest message stays, however large. */
  maxBytes: number;
  /** How long the feed outlives its last write. */
  ttlMs: number;
}

export interface FeedWrite {
  messages: Uint8Array[];
  /** Ends the feed. It is never empty. */
  ending?: Uint8Array;
  /** Used if this write makes the feed. */
  rule: FeedRule;
  /** The era of this writer's last write. The feed must not have been deleted since. */
  era?: string;
  /** What the feed's last message must be, or `null` if it must have none. */
  after?: Cursor | null;
}

export type WriteResult = { last: Cursor; era: string } | "conflict" | "ended";

/** Where a read starts: after a cursor, before the last so many messages, or before the first. */
export type FeedStart = Cursor | number | "first";

export interface FeedState {
  /** Changes when the feed is deleted. It is `""` if no deletion is remembered. */
  era: string;
  /** Absent if there is no such feed. */
  head?: {
    /** Tells it from other feeds of its name. */
    id: string;
    last: Cursor;
    /** In milliseconds since 1970. */
    writtenAt: number;
    expiresInMs: number;
    ending?: Uint8Array;
  };
}

export interface FeedPage extends FeedState {
  /** What the messages follow. Absent if some of those that were asked for are gone. */
  after?: Cursor;
  messages: { stamp: string; bytes: Uint8Array }[];
}

export interface FeedLogs extends Watched {
  /** All of a write's messages have the stamp of its `last`. */
  write(name: string, write: FeedWrite): Promise<WriteResult>;
  /** Stops once the messages, at their size plus `FEED_MESSAGE_COST`, have reached `maxBytes`. */
  read(name: string, start: FeedStart, maxBytes: number): Promise<FeedPage>;
  /** Counts as a write. The deletion is remembered for the feed's `ttlMs`, or this if there is none. */
  delete(name: string, ttlMs: number): Promise<void>;
  /** Frees some expired feeds, unless the database does that. Resolves to when it has more to do. */
  sweep?(): Promise<number>;
  /** Present where the application's data is in the same database. Both are as of one moment. */
  snapshot?<T>(name: string, take: (transaction: never) => T): Promise<[FeedState, Awaited<T>]>;
}

/** A message in a mailbox. Numbers only grow, and are never used again. */
export interface Letter {
  number: number;
  bytes: Uint8Array;
}

export type OverdueLetter = Letter & { user: string };

export interface MailLimits {
  /** For one mailbox's unacknowledged letters, and again for its acknowledged ones. */
  maxBytes: number;
  /** For all the letters of all mailboxes. Each counts its size plus `LETTER_COST`. See `room.ts`. */
  maxTotalBytes: number;
}

/** `"store-full"` is `"all-full"` under a lower limit that the database has. */
export type PostResult = "stored" | "mailbox-full" | "all-full" | "store-full";

export interface MailUpdate {
  acknowledged: number[];
  /** Letters that `takeOverdue` gave, and that are dealt with. */
  expired: number[];
  /** Members that have safely queued everything up to a number. */
  cursors: [member: string, number: number][];
  left: string[];
}

/**
 * A letter is owed to every member that joined before it was acknowledged. It is kept until it has
 * been acknowledged and each of those has passed it, or until it expires.
 */
export interface MailLogs extends Watched {
  /** Resolves to what became of each letter. One that is alone in its mailbox may exceed `maxBytes`. */
  post(
    user: string,
    letters: { bytes: Uint8Array; ttlMs: number }[],
    limits: MailLimits,
  ): Promise<PostResult[]>;
  /** Adds a member unless it is one. */
  join(user: string, member: string): Promise<void>;
  /**
   * The letters that a member is owed, from those after a number and `through` another, stopping once
   * they have reached `maxBytes`. If `through` is `after`, there are no more.
   */
  read(
    user: string,
    member: string,
    after: number,
    maxBytes: number,
  ): Promise<{ letters: Letter[]; through: number } | "not-a-member">;
  /**
   * Safe to repeat. It drops the slowest members while they keep too much from being deleted. And
   * while acknowledged letters take over half of `maxTotalBytes`, it drops the members, of any
   * mailbox, that the oldest is owed to. So those that never come back leave room for new letters.
   */
  update(user: string, update: MailUpdate, limits: MailLimits): Promise<void>;
  /**
   * Some letters that expire unacknowledged within `aheadMs`, and when to ask again. No other caller
   * gets them for `MAIL_LEASE_MS` after that. `lost` counts those that the database was found to have lost.
   */
  takeOverdue(
    aheadMs: number,
  ): Promise<{ letters: OverdueLetter[]; nextMs: number; lost?: number }>;
}
