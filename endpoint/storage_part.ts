import type { Unacknowledged } from "../errors.ts";
import type { PeerTerms } from "../session/handshake.ts";
import type { CopyRun } from "../session/lanes/copies.ts";
import type { Cursor } from "../store/logs/types.ts";

/** A session's record of one of its groups. Its fields are for a group that spans servers. */
export interface GroupPlace {
  /** The last broadcast that the session has queued. */
  cursor?: Cursor;
  /** Whether it has left, though the group may not know yet. */
  leaving?: boolean;
}

/** A session's record of its place in its user's mailbox. Letters go by their numbers. */
export interface MailPlace {
  user: string;
  /** The last letter that it has copied or passed. Absent until it has joined. */
  cursor: number | undefined;
  /** For each lane, the messages that are copies and have not been delivered. */
  copies: [lane: number, [position: number, number: number][]][];
  /** The letters that have been delivered, though the mailbox may not know yet. */
  acknowledged: number[];
  /** Where its latest copies were, delivered or not. */
  runs?: CopyRun[];
}

/** What a store has to do with a session's end. */
export interface EndPart {
  /** Whether a restart would remember how the session ended, and that the client has heard so. */
  readonly isCommitted: boolean;
  readonly isConfirmed: boolean;
  /** Whether the session was over when it came from the store. */
  readonly wasFound: boolean;
  /** Whether an earlier process saw the session end. */
  readonly wasSeenBefore: boolean;
  /** Whether an earlier process saw the end, and nothing is left to hand back. */
  readonly isOld: boolean;
  /** Whether a handler is at work on what is left, and the session ended only a moment ago. */
  readonly isFinishing: boolean;
  /** The client has heard how the session ended. */
  confirm(): void;
  /** Resolves once the end is committed and the key is let go of, unless it is still in use. */
  settle(): Promise<void>;
  handBack(): Unacknowledged;
  discard(): Promise<void>;
  /** Writes a record, or with `undefined` deletes it, though the key may have been let go of. */
  write(name: string, value: unknown): Promise<void>;
  /** A handler is running, so the session stays in memory even if it has ended. */
  keepDuring(work: Promise<void>): Promise<void>;
}

/** The optional part of a session that keeps it in a store. */
export interface StoragePart {
  readonly end: EndPart;
  /** Whether this process still owns the session's key. */
  readonly isOwned: boolean;
  /** Whether another owner has it, or may have since this one let go of it. */
  readonly mayHaveNewOwner: boolean;
  /** Resolves once this process has let go of the key. */
  readonly released: Promise<void>;
  /** When the session was opened, in milliseconds since 1970. */
  readonly createdAt: number;
  /** Whether all of its undelivered messages are in memory too. */
  readonly isInMemory: boolean;
  /** How much of what the session counts is not in memory. */
  readonly bytesInStoreOnly: number;
  /** What it holds while a handler that has had to give way finishes its message. */
  readonly finishingBytes: number;
  /** What to do about unread messages that keep an ended session from being replaced. */
  readonly unreadAdvice: string;
  /** Resolves to whether everything up to now has been committed, once it has or never will be. */
  committed(): Promise<boolean>;
  /** Once another owner may have it, whether the store has it as a session that has not ended. */
  goesOnElsewhere(): Promise<boolean>;
  /** Commits a handshake, which also proves that this process still owns the session. */
  welcomed(peer: PeerTerms): Promise<unknown>;
  /** Records the session's place in a group, or with `undefined` that it has left. */
  setGroup(name: string, place: GroupPlace | undefined): void;
  /** Its place in a mailbox when it came from the store. Only the first call gets it. */
  takeMail(): MailPlace | undefined;
  /** Has the next commit, whenever that is, record the place as it stands then. */
  setMail(place: () => MailPlace | undefined, hasCopied?: boolean): void;
  /** Has the next commit record the session as it stands then. */
  save(): void;
  /** The application is about to abort the session. */
  aborting(): void;
  suspend(): Promise<void>;
  /** Suspends without waiting for the store. */
  abandon(): void;
}
