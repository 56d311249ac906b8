/**
 * What becomes of a stored session once it has ended.
 *
 * It is erased, unless it is still needed: it has messages that are unfinished, to hand back, or
 * rejected and not returned, or a client that may yet ask how it ended.
 */
import { encode } from "../codec/encode.ts";
import { count, HoldfastError, type Unacknowledged } from "../errors.ts";
import { KEEP_LOST_MS, PAGE_BYTES, RENEW_WAIT_MS } from "../server_limits.ts";
import { handBack } from "../session/lanes/hand_back.ts";
import type { Claim } from "../store/store.ts";
import { SerialQueue } from "../endpoint/promises.ts";
import type { EndPart } from "../endpoint/storage_part.ts";
import { keptMessages } from "./kept_messages.ts";
import { deadlinesOf, GROUP_PREFIX, readPrefixed, SESSION_RECORD } from "./records.ts";
import type { SessionStorage } from "./session_storage.ts";
import { claimOptions, type StorageContext } from "./storage_context.ts";

/** One use of a session's key at a time, because each may have to claim it. */
const keyUses = new SerialQueue<StoredEnd>();

export class StoredEnd implements EndPart {
  isCommitted = false;
  wasFound = false;
  readonly wasSeenBefore: boolean;
  /** How many handlers are running with the session. */
  uses = 0;
  readonly #owner: SessionStorage;
  readonly #context: StorageContext;
  readonly #key: string;
  #retiring: Promise<void> | undefined;

  constructor(owner: SessionStorage, context: StorageContext, key: string) {
    const { record, committer } = owner;
    this.#owner = owner;
    this.#context = context;
    this.#key = key;
    this.wasSeenBefore = record.outcome !== undefined;
    committer.onCommitted = () => {
      if (!this.isCommitted) return;
      this.#letGo();
      context.used?.(owner.host);
    };
  }

  get isConfirmed(): boolean {
    return this.#owner.record.confirmed === true;
  }

  get isOld(): boolean {
    return this.wasSeenBefore && !this.#hasUndiscarded;
  }

  get isFinishing(): boolean {
    const { hasUnfinished, record: { endedAt }, host: { life } } = this.#owner;
    return this.uses > 0 && hasUnfinished && life.clock.date() - endedAt! < RENEW_WAIT_MS;
  }

  /** Records how the session has just ended. */
  save(): void {
    const { record, committer, host: { life, isServer } } = this.#owner;
    const { reason, message, byPeer, renew, unloaded } = life.outcome!;
    record.outcome = { reason, message, byPeer, renew, unloaded };
    record.endedAt ??= life.clock.date();
    // What a client could not deliver may be a person's only copy, so it has no such default.
    if (isServer) record.keptSince ??= life.clock.date();
    if (this.wasSeenBefore) this.checkDeadlines();
    committer.journal.afterCommit(() => this.isCommitted = true);
  }

  confirm(): void {
    this.#owner.record.confirmed = true;
    this.#owner.save();
  }

  /** Gives up on what the session has been kept for, once it is too late for that. */
  checkDeadlines(): void {
    const { record, host: { life, settings } } = this.#owner;
    const { messages, confirmation } = deadlinesOf(record, settings);
    if (messages <= life.clock.date()) {
      this.giveUp(`${count(settings.keepLostMs ?? KEEP_LOST_MS)} ms after it ended (keepLostMs)`);
    } else if (confirmation <= life.clock.date()) this.confirm();
  }

  /** Deletes whatever the session has been kept for. */
  giveUp(why: string): void {
    const { record, host: { id, settings, session, channels } } = this.#owner;
    this.confirm();
    if (!this.#hasMessages) return;
    const error = new HoldfastError(
      `the unread and undelivered messages of session ${id} were deleted, ${why}`,
    );
    record.discarded = record.unreadDropped = true;
    channels.interrupt({ error });
    settings.report(error, session);
  }

  /**
   * On a session that was over when it came from the store, an abort drops what is unread. On any
   * other, the application may not know that it has ended, and must lose nothing by the call.
   */
  dropUnread(): void {
    const owner = this.#owner;
    if (!this.wasSeenBefore || !owner.hasUnfinished) return;
    const { id, settings, session, channels, loss: { error } } = owner.host;
    const dropped = new HoldfastError(`abort dropped the unread messages of ended session ${id}`);
    settings.report(dropped, session);
    owner.record.unreadDropped = true;
    channels.interrupt(error ? { error } : "done");
    owner.save();
  }

  async settle(): Promise<void> {
    const { committer, host } = this.#owner;
    await committer.committed();
    if (host.life.outcome!.reason === "suspended") committer.stop("release");
    await this.#letGo();
  }

  handBack(): Unacknowledged {
    const { record, committer, host: { life: { outcome, lanes } } } = this.#owner;
    if (outcome?.reason === "suspended" || record.discarded) return handBack([]);
    const senders = lanes.channelSenders;
    // With the store's copy gone, what is still in memory is all that there is.
    if (committer.failure) return handBack(senders.filter(({ log }) => log!.isInMemory));
    const readPage = (log: string, from: number) =>
      this.#withClaim((claim) => claim.read(log, from, PAGE_BYTES));
    return keptMessages(senders, committer, readPage);
  }

  async discard(): Promise<void> {
    const { record, committer } = this.#owner;
    if (!record.outcome || !this.#hasUndiscarded || committer.failure) return;
    record.discarded = true;
    await this.write(SESSION_RECORD, record);
  }

  /** Resolves once the session is out of its groups and its mailbox. */
  leaveRosters(): Promise<unknown> {
    return this.#context.retire(this.#owner.host);
  }

  async keepDuring(work: Promise<void>): Promise<void> {
    this.uses++;
    this.used();
    await work;
    this.uses--;
    this.used();
  }

  async write(name: string, value: unknown): Promise<void> {
    const { committer, record } = this.#owner;
    if (committer.active) {
      committer.journal.record(name, value);
      await (record.outcome ? this.settle() : committer.committed());
      return committer.throwIfFailed();
    }
    await this.#withClaim(async (claim) => {
      if (claim.records.size === 0) return;
      // A session that is in a group still is erased by its next owner, once that has left it.
      const isInGroup = readPrefixed(claim.records, GROUP_PREFIX).length > 0;
      if (record.outcome && !this.isNeeded && !isInGroup) return await claim.erase();
      const bytes = value === undefined ? undefined : encode(value);
      await claim.commit({ records: [[name, bytes]], append: [], remove: [] });
    });
  }

  /** If the session has ended, has the server decide again whether it stays in memory. */
  used(): void {
    if (this.isCommitted || this.wasFound) this.#context.used?.(this.#owner.host);
  }

  /** The application may keep a `SessionLostError` for longer than the session keeps its key. */
  #withClaim<T>(action: (claim: Claim) => Promise<T>): Promise<T> {
    const { committer } = this.#owner;
    const use = () => committer.active ? action(committer.claim) : this.#borrowKey(action);
    return keyUses.run(this, use);
  }

  async #borrowKey<T>(action: (claim: Claim) => Promise<T>): Promise<T> {
    const { endpoint } = this.#context;
    await this.#owner.committer.stopped;
    const store = await endpoint.settings.store!.open();
    try {
      const claim = await store.claim(this.#key, claimOptions(endpoint, false));
      if (claim) return await action(claim);
      throw new HoldfastError(
        "the lost session has another owner now, whose onLost has its messages",
      );
    } finally {
      await store.close();
    }
  }

  get #hasMessages(): boolean {
    const { hasUnfinished, record, host } = this.#owner;
    return hasUnfinished || this.#hasUndiscarded ||
      (host.rejectedBytes > 0 && !record.unreadDropped);
  }

  get #hasUndiscarded(): boolean {
    const { record, host: { life } } = this.#owner;
    return !record.discarded && life.lanes.channelSenders.some((sender) => sender.returnable > 0);
  }

  get #awaitsConfirmation(): boolean {
    const { isServer, life: { outcome, linkLostAt, resumeLeftMs } } = this.#owner.host;
    const mayAsk = isServer && linkLostAt !== undefined && resumeLeftMs > 0;
    return mayAsk && !outcome?.byPeer && !this.isConfirmed;
  }

  get isNeeded(): boolean {
    return this.#hasMessages || this.#awaitsConfirmation;
  }

  /**
   * A server holds on to the key for as long as the session is needed. A client holds on only while
   * its application is still reading, and so has not closed.
   */
  #letGo(): Promise<void> | undefined {
    const owner = this.#owner;
    const { committer, host } = owner;
    if (!committer.active) return owner.released;
    if (host.isServer ? this.isNeeded : owner.hasUnfinished && !host.closeWasCalled) return;
    return this.#retiring ??= this.#context.retire(host).then(async (mayErase) => {
      if (owner.hasUnfinished) host.channels.interrupt("done");
      await committer.committed();
      committer.stop(mayErase && !this.isNeeded ? "erase" : "release");
      await owner.released;
    });
  }
}
