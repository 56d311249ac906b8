/** Keeps one session in a store: restores it, commits its transitions, and suspends it. */
import { messageOf, SessionLostError } from "../errors.ts";
import { LINGER_MS, MAX_SLAB_BYTES } from "../limits.ts";
import { ENDED_SESSION_BYTES, STORED_LANE_BYTES, STORED_SESSION_BYTES } from "../server_limits.ts";
import { dateOf } from "../session/clock.ts";
import { type PeerTerms, termsOf } from "../session/handshake.ts";
import { handBack } from "../session/lanes/hand_back.ts";
import type { Outcome, Transition } from "../session/lifecycle.ts";
import { ClaimEndedError } from "../store/store.ts";
import { restoreRejections } from "../endpoint/calls/rejections.ts";
import { SessionHost } from "../endpoint/session_host.ts";
import { decodeIdentity } from "../server/identity.ts";
import type { GroupPlace, MailPlace, StoragePart } from "../endpoint/storage_part.ts";
import type { Committer } from "./committer.ts";
import { handOverCalls, takeOverCalls } from "./hand_over.ts";
import type { Recorded } from "./journal.ts";
import { LaneLogs } from "./lane_logs.ts";
import type { SavedSession } from "./load.ts";
import {
  GROUP_PREFIX,
  type Leftover,
  MAILBOX_RECORD,
  PARKED_RECORD,
  peekOpen,
  readRecord,
  SESSION_RECORD,
  type SessionRecord,
} from "./records.ts";
import type { StorageContext } from "./storage_context.ts";
import { StoredEnd } from "./stored_end.ts";

const SUSPENDED: Outcome = {
  reason: "suspended",
  message: "it is kept in the store for the next start",
};

export class SessionStorage implements StoragePart, Recorded {
  readonly host: SessionHost;
  readonly committer: Committer;
  readonly record: SessionRecord;
  readonly end: StoredEnd;
  logs!: LaneLogs;
  /** When its last owner lost the link, in milliseconds since 1970. Absent if that died with one. */
  readonly linkLostBefore: number | undefined;
  /** Resolves once the key is let go of. A client adds the closing of its store. */
  released: Promise<void>;
  /** Called when the peer has proved itself, before any of its calls can start. */
  onWelcome: (() => void) | undefined;
  /** On a server, whether `onSession` has yet to get it, and whether it is about to be parked. */
  awaitsHandler: boolean;
  isParking = false;
  readonly #context: StorageContext;
  #mail: (Recorded & { place(): MailPlace | undefined }) | undefined;
  /** Starts the calls that the last owner passed on. */
  #startCalls: (() => void) | undefined;
  #suspending: Promise<void> | undefined;

  /** For a session from the store, the caller adds its watchers and then calls `resume`. */
  constructor(
    context: StorageContext,
    key: string,
    committer: Committer,
    start: SavedSession | { record: SessionRecord; identity?: unknown },
  ) {
    const { record } = start;
    const identity = "lanes" in start
      ? decodeIdentity(record.identity, record.jsonForms)
      : start.identity;
    this.#context = context;
    this.committer = committer;
    this.record = record;
    this.awaitsHandler = "lanes" in start;
    this.released = committer.stopped;
    this.end = new StoredEnd(this, context, key);
    this.linkLostBefore = record.linkLostAt;
    const host = this.host = new SessionHost(context.endpoint, record, identity, (life) => {
      this.logs = new LaneLogs(life, committer, context.spoolBytes);
      if ("lanes" in start) this.logs.restore(start);
      else life.lanes.start();
    });
    host.storage = this;
    host.origin = record.origin;
    host.userTag = record.userTag;
    host.channels.main.countFrom(record.sentBefore, record.receivedBefore);
    host.watch((_, transition) => this.#changed(transition));
    committer.onFailure = (error) => this.#storeFailed(error);
    // A loop that waits for a commit or a page has to find out that none will come.
    committer.stopped.then(() => {
      for (const log of this.logs.channelLogs) log.putBack();
      for (const receiver of host.life.lanes.receivers.values()) receiver.reader?.poll();
    });
    if (!("lanes" in start)) this.save();
  }

  get isOwned(): boolean {
    return this.committer.active;
  }

  get mayHaveNewOwner(): boolean {
    return this.committer.mayHaveNewOwner;
  }

  get createdAt(): number {
    return this.record.createdAt;
  }

  /** Whether the application has yet to finish with messages that arrived. */
  get hasUnfinished(): boolean {
    return this.#unfinishedChannels().length > 0;
  }

  get isInMemory(): boolean {
    return this.host.life.lanes.channelSenders.every(({ log }) => log!.isInMemory);
  }

  get bytesInStoreOnly(): number {
    return this.logs.bytesInStoreOnly;
  }

  /** Once it has ended, about the most that it takes in memory while its messages are read. */
  get endedBytes(): number {
    const { overhead } = this.host.life.lanes.budget;
    const pages = this.logs.channelLogs.map(({ receiver: { unreadBytes, arrivals } }) =>
      Math.min(unreadBytes, MAX_SLAB_BYTES + arrivals.largest)
    );
    const records = Array.from(this.committer.claim.records.values(), ({ length }) => length);
    return [...pages, ...records].reduce((a, b) => a + b, ENDED_SESSION_BYTES + overhead);
  }

  get finishingBytes(): number {
    const isWorking = this.isParking && this.logs.channelLogs.some((log) => log.isWorking);
    return isWorking ? this.endedBytes : 0;
  }

  get leftover(): Leftover {
    const { session: { user }, life: { lanes: { budget, senders } }, rejectedBytes } = this.host;
    const bytes = STORED_SESSION_BYTES + senders.size * STORED_LANE_BYTES + rejectedBytes +
      budget.sending + budget.unread;
    return { user, bytes, hasUnread: this.hasUnfinished };
  }

  get unreadAdvice(): string {
    if (!this.host.life.outcome || !this.hasUnfinished) return "";
    const channels = this.#unfinishedChannels().map((name) => JSON.stringify(name)).join(", ");
    return ` (it stays in the store until channel ${channels} is read, or abort drops the rest at a later start)`;
  }

  /** Takes the session up where its last process left it. */
  resume({ lanes }: SavedSession): void {
    const { host, record: { peer, linkLostAt, outcome } } = this;
    const { life } = host;
    if (peer) life.lanes.budget.agree(peer);
    if (!outcome) this.#startCalls = takeOverCalls(host.exchange, this.committer);
    if (!this.record.unreadDropped) restoreRejections(host, this.committer.claim.records);
    // A process that died with its link up recorded no time, so the wait starts now. So does a
    // client's, since a device's clock may have been set, and only the server knows what it still has.
    const isKnown = linkLostAt !== undefined && (host.isServer || outcome);
    const waitedMs = isKnown ? life.clock.date() - linkLostAt : 0;
    life.restore(lanes.stopped, peer && waitedMs, outcome);
    this.end.wasFound = life.outcome !== undefined;
    host.checkIdle();
  }

  checkpoint(): void {
    const { linkLostAt, clock } = this.host.life;
    this.record.linkLostAt = dateOf(clock, linkLostAt);
    this.record.userTag = this.host.userTag;
    this.committer.journal.record(SESSION_RECORD, this.record);
  }

  committed(): Promise<boolean> {
    return this.committer.committed();
  }

  async goesOnElsewhere(): Promise<boolean> {
    return await peekOpen(this.#context.store, this.host.id) !== undefined;
  }

  welcomed(peer: PeerTerms): Promise<unknown> {
    this.record.peer = { ...termsOf(peer), revision: peer.revision };
    this.record.origin = this.host.origin;
    this.onWelcome?.();
    this.#startCalls?.();
    this.#startCalls = undefined;
    this.save();
    return this.committed();
  }

  setGroup(name: string, place: GroupPlace | undefined): void {
    const { journal } = this.committer;
    journal.touch({ checkpoint: () => journal.record(GROUP_PREFIX + name, place) }, true);
  }

  takeMail(): MailPlace | undefined {
    const records = this.committer.claim.records as Map<string, Uint8Array>;
    const place = readRecord<MailPlace>(records, MAILBOX_RECORD);
    records.delete(MAILBOX_RECORD);
    return place;
  }

  setMail(place: () => MailPlace | undefined, hasCopied = false): void {
    const { journal } = this.committer;
    if (hasCopied) journal.freesSpace();
    this.#mail ??= { place, checkpoint: () => journal.record(MAILBOX_RECORD, this.#mail!.place()) };
    this.#mail.place = place;
    journal.touch(this.#mail, false);
  }

  save(): void {
    this.committer.journal.touch(this, true);
  }

  /** The application is done with the messages that it has taken. */
  finishTaken(): void {
    for (const log of this.logs.channelLogs) log.finishAll();
  }

  aborting(): void {
    this.finishTaken();
    this.end.dropUnread();
  }

  suspend(): Promise<void> {
    return this.#suspending ??= this.#withDeadline(this.#suspend());
  }

  /** Suspends without waiting for the sends in progress. */
  suspendNow(): void {
    this.host.life.end(SUSPENDED);
  }

  /** Leaves an ended session to the store, where no server adopts it. */
  async park(): Promise<void> {
    const { committer } = this;
    if (this.hasUnfinished) this.#interruptReaders();
    committer.onCommitted = undefined;
    if (!committer.claim.records.has(PARKED_RECORD)) committer.journal.record(PARKED_RECORD, true);
    this.save();
    await committer.committed();
    // A server that is shutting down may have told the others of its parked sessions already.
    await committer.stop(this.#context.endpoint.isDraining ? "release" : "park");
  }

  abandon(): void {
    this.committer.stop("release");
    this.host.life.end(SUSPENDED);
    this.#interruptReaders();
  }

  #changed(transition: Transition): void {
    const { journal } = this.committer;
    const { lanes } = this.host.life;
    journal.touch(this, false);
    if (transition === "closing") journal.touch(this.logs, true);
    // What a lossy lane may transmit goes by whether its last commit saw a link.
    for (const { lossy, log } of lanes.channelSenders) if (lossy) log!.changed(true);
    if (transition === "ended") this.#ended();
  }

  #ended(): void {
    const { committer, host: { life, loss, channels } } = this;
    const { reason } = life.outcome!;
    const logs = this.logs.channelLogs;
    this.#withDeadline(loss.closed);
    // If the store has lost what arrived, the copy in memory is the application's only chance.
    if (reason === "suspended" || !(committer.active || logs.every((log) => log.isInMemory))) {
      channels.interrupt({ error: loss.error });
    }
    // A peer that dialled before the last commit could have the next owner fence that commit off.
    if (reason === "suspended") {
      if (this.#context.endpoint.isDraining) handOverCalls(this.host, committer);
      return void this.committed().then(() => this.host.connection?.drop());
    }
    this.end.save();
    committer.journal.afterCommit(() => {
      // What is left may wait a long time for the application, outside every limit on memory.
      for (const sender of life.lanes.senders.values()) sender.unload();
      for (const log of logs) log.unload();
    });
  }

  async #suspend(): Promise<void> {
    const { life } = this.host;
    // First, so that the sends in progress resolve.
    await this.committed();
    if (!life.outcome) life.end(SUSPENDED);
    else if (this.hasUnfinished) this.#interruptReaders();
    await this.end.settle();
    this.committer.stop("release");
    await this.host.released();
  }

  /**
   * Closes a client's store if `waiting` takes too long. That fails whatever still waits for it, so
   * a store that is down cannot hold the process. A server's shutdown has a deadline of its own.
   */
  #withDeadline<T>(waiting: Promise<T>): Promise<T> {
    const { store, endpoint: { clock, settings, server } } = this.#context;
    if (server) return waiting;
    const timer = clock.after(Math.max(LINGER_MS, settings.closeTimeoutMs), () => store.close());
    return waiting.finally(() => timer.cancel());
  }

  #unfinishedChannels(): unknown[] {
    const logs = this.record.unreadDropped ? [] : this.logs.channelLogs;
    return logs.filter((log) => log.hasUnfinished).map(({ receiver }) => receiver.name);
  }

  #interruptReaders(): void {
    const error = new SessionLostError("suspended", SUSPENDED.message, handBack([]));
    this.host.channels.interrupt({ error });
  }

  #storeFailed(cause: unknown): void {
    const { life, settings, session } = this.host;
    const reason = cause instanceof ClaimEndedError ? cause.reason : undefined;
    if (life.outcome && this.hasUnfinished) this.#interruptReaders();
    if (reason === "taken") {
      return life.end({ reason: "suspended", message: "another owner has taken it over" });
    }
    const message = `the store failed: ${messageOf(cause)}`;
    // A store that refused a commit still has the last one, and the session can go on from there.
    life.end({ reason: reason === "data-lost" ? "aborted" : "suspended", message, cause });
    settings.report(cause, session);
  }
}
