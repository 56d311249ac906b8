/**
 * Keeps one session in a store: restores it, commits its transitions, and lets go of its key.
 *
 * A session that has ended is erased, unless it is still needed: it has messages that the application
 * has not finished, or messages to hand back, or a client that may yet ask how it ended.
 */
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import {
  count,
  HoldfastError,
  messageOf,
  SessionLostError,
  type Unacknowledged,
} from "../../errors.ts";
import { LINGER_MS } from "../../limits.ts";
import { dateOf } from "../../session/clock.ts";
import { type Terms, termsOf } from "../../session/handshake.ts";
import { handBack } from "../../session/lanes/hand_back.ts";
import type { Outcome, Transition } from "../../session/lifecycle.ts";
import { ClaimEndedError } from "../../store/store.ts";
import { SessionHost } from "../host/session_host.ts";
import type { GroupPlace, MailPlace, StoragePart } from "../session/storage.ts";
import type { Committer } from "./committer.ts";
import { takeOverCalls } from "./hand_over.ts";
import type { Recorded } from "./journal.ts";
import { KeptMessages } from "./kept_messages.ts";
import { LaneLogs } from "./lane_logs.ts";
import type { SavedSession } from "./load.ts";
import {
  deadlinesOf,
  GROUP_PREFIX,
  MAILBOX_RECORD,
  peekOpen,
  readPrefixed,
  readRecord,
  SERVER_PREFIX,
  SESSION_RECORD,
  type SessionRecord,
} from "./records.ts";
import type { StorageContext } from "./storage_context.ts";

const SUSPENDED: Outcome = {
  reason: "suspended",
  message: "it is kept in the store for the next start",
};

export class SessionStorage implements StoragePart, Recorded {
  readonly host: SessionHost;
  readonly committer: Committer;
  readonly record: SessionRecord;
  endIsCommitted = false;
  wasFoundEnded = false;
  readonly endedBefore: boolean;
  /** When its last owner lost the link, in milliseconds since 1970. Absent if that died with one. */
  readonly linkLostBefore: number | undefined;
  /** Resolves once the key is let go of. A client adds the closing of its store. */
  released: Promise<void>;
  readonly #context: StorageContext;
  readonly #kept: KeptMessages;
  #logs!: LaneLogs;
  #mail: (Recorded & { place(): MailPlace | undefined }) | undefined;
  /** Starts the calls that the last owner passed on. */
  #onWelcome: (() => void) | undefined;
  #suspending: Promise<void> | undefined;
  #retiring: Promise<void> | undefined;

  /** For a session from the store, the caller adds its watchers and then calls `resume`. */
  constructor(
    context: StorageContext,
    key: string,
    committer: Committer,
    start: SavedSession | { record: SessionRecord; identity?: unknown },
  ) {
    const { record } = start;
    const identity = "lanes" in start ? record.identity && decode(record.identity) : start.identity;
    this.#context = context;
    this.committer = committer;
    this.record = record;
    this.released = committer.stopped;
    this.#kept = new KeptMessages(context, key, committer);
    this.endedBefore = record.outcome !== undefined;
    this.linkLostBefore = record.linkLostAt;
    const host = this.host = new SessionHost(context.endpoint, record, identity, (life) => {
      this.#logs = new LaneLogs(life, committer, context.spoolBytes);
      if ("lanes" in start) this.#logs.restore(start);
      else life.lanes.start();
    });
    host.storage = this;
    host.origin = record.origin;
    host.channels.main.countFrom(record.sentBefore, record.receivedBefore);
    host.watch((_, transition) => this.#changed(transition));
    committer.onFailure = (error) => this.#storeFailed(error);
    committer.onCommitted = () => this.endIsCommitted && this.#letGo();
    // A loop that waits for a commit or a page has to find out that none will come.
    committer.stopped.then(() => {
      for (const { loops } of this.#logs.channelLogs) loops!.forgetAll();
      for (const receiver of host.life.lanes.receivers.values()) receiver.onReadable?.();
    });
    if (!("lanes" in start)) this.#save();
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

  get endIsConfirmed(): boolean {
    return this.record.confirmed === true;
  }

  get lossIsOld(): boolean {
    return this.endedBefore && !this.#hasUndiscarded;
  }

  /** Whether the application has yet to finish with messages that arrived. */
  get hasUnfinished(): boolean {
    return this.#unfinishedChannels().length > 0;
  }

  get bytesInStoreOnly(): number {
    return this.#logs.bytesInStoreOnly;
  }

  /** The first unfinished message of each channel, and whether the application has taken it. */
  get progress(): { log: string; position: number; taken: boolean }[] {
    return this.#logs.channelLogs.map(({ name, position, receiver }) => (
      { log: name, position, taken: receiver.position > position }
    ));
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
    if (!outcome) this.#onWelcome = takeOverCalls(host.exchange, this.committer);
    // A process that died with its link up recorded no time, so the wait starts now.
    const waitedMs = linkLostAt === undefined ? 0 : life.clock.date() - linkLostAt;
    life.restore(lanes.stopped, peer && waitedMs, outcome);
    this.wasFoundEnded = life.outcome !== undefined;
    host.checkIdle();
  }

  checkpoint(): void {
    const { linkLostAt, clock } = this.host.life;
    this.record.linkLostAt = dateOf(clock, linkLostAt);
    this.committer.journal.record(SESSION_RECORD, this.record);
  }

  committed(): Promise<boolean> {
    return this.committer.committed();
  }

  async goesOnElsewhere(): Promise<boolean> {
    return await peekOpen(this.#context.store, SERVER_PREFIX + this.host.id) !== undefined;
  }

  welcomed(peer: Terms): Promise<unknown> {
    this.record.peer = termsOf(peer);
    this.record.origin = this.host.origin;
    this.#onWelcome?.();
    this.#onWelcome = undefined;
    this.#save();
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

  setMail(place: () => MailPlace | undefined): void {
    const { journal } = this.committer;
    this.#mail ??= { place, checkpoint: () => journal.record(MAILBOX_RECORD, this.#mail!.place()) };
    this.#mail.place = place;
    journal.touch(this.#mail, false);
  }

  confirmEnd(): void {
    this.record.confirmed = true;
    this.#save();
  }

  /** Gives up on what an ended session has been kept for, once it is too late for that. */
  checkDeadlines(): void {
    const { record, host: { id, life, settings, session, channels } } = this;
    const { messages, confirmation } = deadlinesOf(record, settings);
    if (Math.min(messages, confirmation) > life.clock.date()) return;
    this.confirmEnd();
    if (messages > life.clock.date() || !(this.hasUnfinished || this.#hasUndiscarded)) return;
    const error = new HoldfastError(
      `the unread and undelivered messages of session ${id} were deleted, ` +
        `${count(settings.keepLostMs!)} ms after it ended (keepLostMs)`,
    );
    record.discarded = record.unreadDropped = true;
    channels.interrupt({ error });
    settings.report(error, session);
  }

  async runHandler(onSession: () => unknown): Promise<void> {
    this.#logs.handlerRuns = true;
    try {
      await onSession();
      this.finishTaken();
    } finally {
      this.#logs.handlerRuns = false;
    }
  }

  /** The application is done with the messages that it has taken. */
  finishTaken(): void {
    for (const { loops } of this.#logs.channelLogs) loops!.clear();
  }

  /**
   * On a session that was over when it came from the store, an abort drops what is unread. On any
   * other, the application may not know that it has ended, and must lose nothing by the call.
   */
  aborting(): void {
    const { id, settings, session, channels, loss: { error } } = this.host;
    this.finishTaken();
    if (!this.endedBefore || !this.hasUnfinished) return;
    const dropped = new HoldfastError(`abort dropped the unread messages of ended session ${id}`);
    settings.report(dropped, session);
    this.record.unreadDropped = true;
    channels.interrupt(error ? { error } : "done");
    this.#save();
  }

  async afterEnd(): Promise<void> {
    await this.committed();
    if (this.host.life.outcome!.reason === "suspended") this.committer.stop("release");
    await this.#letGo();
  }

  handBack(): Unacknowledged {
    const { outcome, lanes: { channelSenders } } = this.host.life;
    if (outcome?.reason === "suspended" || this.record.discarded) return handBack([]);
    if (!this.committer.failure) return this.#kept.handBack(channelSenders);
    // With the store's copy gone, what is still in memory is all that there is.
    return handBack(channelSenders.filter(({ log }) => log!.isInMemory));
  }

  async discard(): Promise<void> {
    const { record, committer } = this;
    if (!record.outcome || !this.#hasUndiscarded || committer.failure) return;
    record.discarded = true;
    if (committer.active) {
      this.#save();
      await this.afterEnd();
      return committer.throwIfFailed();
    }
    await this.#kept.use(async (claim) => {
      if (claim.records.size === 0) return;
      // A session that is in a group still is erased by its next owner, once that has left it.
      const isInGroup = readPrefixed(claim.records, GROUP_PREFIX).length > 0;
      if (!this.hasUnfinished && !isInGroup) return await claim.erase();
      await claim.commit({ records: [[SESSION_RECORD, encode(record)]], append: [], remove: [] });
    });
  }

  suspend(): Promise<void> {
    return this.#suspending ??= this.#withDeadline(this.#suspend());
  }

  /** Suspends without waiting for the sends in progress. */
  suspendNow(): void {
    this.host.life.end(SUSPENDED);
  }

  pauseLoops(): Promise<void> {
    return this.#logs.pauseLoops();
  }

  abandon(): void {
    this.committer.stop("release");
    this.host.life.end(SUSPENDED);
    this.#interruptReaders();
  }

  get #hasUndiscarded(): boolean {
    return !this.record.discarded &&
      this.host.life.lanes.channelSenders.some((sender) => sender.returnable > 0);
  }

  get #awaitsConfirmation(): boolean {
    const { isServer, life: { outcome, linkLostAt, resumeLeftMs } } = this.host;
    const mayAsk = isServer && linkLostAt !== undefined && resumeLeftMs > 0;
    return mayAsk && !outcome?.byPeer && !this.endIsConfirmed;
  }

  #save(): void {
    this.committer.journal.touch(this, true);
  }

  #changed(transition: Transition): void {
    const { journal } = this.committer;
    const { lanes } = this.host.life;
    journal.touch(this, false);
    if (transition === "closing") journal.touch(this.#logs, true);
    // What a lossy lane may transmit goes by whether its last commit saw a link.
    for (const { lossy, log } of lanes.channelSenders) if (lossy) log!.changed(true);
    if (transition === "ended") this.#ended();
  }

  #ended(): void {
    const { committer, record, host: { life, loss, channels } } = this;
    const { reason, message, byPeer } = life.outcome!;
    const logs = this.#logs.channelLogs;
    this.#withDeadline(loss.closed);
    // If the store has lost what arrived, the copy in memory is the application's only chance.
    if (reason === "suspended" || !(committer.active || logs.every((log) => log.isInMemory))) {
      channels.interrupt({ error: loss.error });
    }
    // A peer that dialled before the last commit could have the next owner fence that commit off.
    if (reason === "suspended") return void this.committed().then(() => life.lastPort?.drop());
    record.outcome = { reason, message, byPeer };
    record.farewell ??= life.farewell;
    record.endedAt ??= life.clock.date();
    if (this.endedBefore) this.checkDeadlines();
    committer.journal.afterCommit(() => {
      this.endIsCommitted = true;
      // What is left may wait a long time for the application, outside every limit on memory.
      for (const sender of life.lanes.senders.values()) sender.unload();
      for (const log of logs) log.unload();
    });
  }

  /**
   * Lets go of the key of a session that has ended. A server holds on for as long as the session is
   * needed. A client holds on only while its application is still reading, and so has not closed.
   */
  #letGo(): Promise<void> | undefined {
    const { committer, host } = this;
    if (!committer.active) return this.released;
    const isNeeded = () => this.hasUnfinished || this.#hasUndiscarded || this.#awaitsConfirmation;
    if (host.isServer ? isNeeded() : this.hasUnfinished && !host.closeWasCalled) return;
    return this.#retiring ??= this.#context.retire(host).then(async (mayErase) => {
      if (this.hasUnfinished) host.channels.interrupt("done");
      await this.committed();
      committer.stop(mayErase && !isNeeded() ? "erase" : "release");
      await this.released;
    });
  }

  async #suspend(): Promise<void> {
    const { life } = this.host;
    for (const { loops } of this.#logs.channelLogs) loops!.finishOvertaken();
    // First, so that the sends in progress resolve.
    await this.committed();
    if (!life.outcome) life.end(SUSPENDED);
    else if (this.hasUnfinished) this.#interruptReaders();
    await this.afterEnd();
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
    const logs = this.record.unreadDropped ? [] : this.#logs.channelLogs;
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
