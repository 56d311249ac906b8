import { encode } from "../../codec/encode.ts";
import { HoldfastError, messageOf, SessionLostError, type Unacknowledged } from "../../errors.ts";
import type { Outcome } from "../../session/lifecycle.ts";
import { handBack } from "../../session/lanes/hand_back.ts";
import { type Terms, termsOf } from "../../session/handshake.ts";
import { CALLS_LANE, type LaneName } from "../../session/lanes/lane.ts";
import type { Recorded } from "./journal.ts";
import { SESSION_RECORD, type SessionRecord } from "./records.ts";
import type { StoredCore } from "./stored_core.ts";
import type { StoredSender } from "./stored_sender.ts";
import { ClaimEndedError } from "../../store/store.ts";
import { type SessionFacts, SessionHost } from "../host/session_host.ts";
import type { Settings } from "../api/settings.ts";
import type { Keeper } from "./committer.ts";
import type { Shelf } from "./kept_messages.ts";

const SUSPENDED: Outcome = {
  reason: "suspended",
  message: "it is kept in the store for the next start",
};

/** The IDs of clients' sessions whose `onLost` is running, which must not be offered again. */
export const lossesInHand: Set<string> = new Set();

/** A session that outlives its process. */
export class StoredHost extends SessionHost implements Recorded {
  declare readonly core: StoredCore;
  readonly keeper: Keeper;
  readonly record: SessionRecord;
  /** Whether a restart would remember how the session ended. */
  endIsCommitted = false;
  /** Called after each commit of a session that has ended, as less and less of it is needed. */
  onAftermath: (() => void) | undefined;
  /** Called when the session starts to wait for the store so that it can end or be suspended. */
  onLeaving: ((left: Promise<unknown>) => void) | undefined;
  /** `closed` waits for what this returns. */
  onSettled: (() => Promise<void> | undefined) | undefined;
  readonly #shelf: Shelf;
  /** Whether an earlier process saw the session end. */
  readonly #endedBefore: boolean;
  /** Whether it was over when it came from the store. Whoever found it then offers the loss. */
  #foundEnded = false;
  #suspending: Promise<void> | undefined;

  constructor(
    core: StoredCore,
    settings: Settings,
    facts: SessionFacts,
    record: SessionRecord,
    keeper: Keeper,
    shelf: Shelf,
  ) {
    super(core, settings, facts);
    this.record = record;
    this.keeper = keeper;
    this.#shelf = shelf;
    this.#endedBefore = record.outcome !== undefined;
    this.main.countFrom(record.sentBefore, record.receivedBefore);
    keeper.onFailure = (error) => this.#storeFailed(error);
    keeper.onCommitted = () => this.record.outcome && this.onAftermath?.();
  }

  /** Whether the application has yet to finish with messages that arrived. */
  get hasUnfinished(): boolean {
    return this.#unfinishedChannels().length > 0;
  }

  /** Whether there are messages to hand back that the application has not discarded. */
  get hasUndiscarded(): boolean {
    return !this.record.discarded &&
      this.core.channelSenders.some((sender) => sender.undelivered > 0);
  }

  /** Takes up a session whose lanes have been restored, where its last process left it. */
  async revive(): Promise<void> {
    const { core, record, keeper } = this;
    const { lanes, clock } = core;
    for (const sender of lanes.senders.values()) {
      while (sender.needsLoading && keeper.active) {
        await keeper.whenDone((done) => sender.loadPage(done));
      }
    }
    if (record.peer) lanes.budget.agree(record.peer);
    this.#foundEnded = true;
    if (record.outcome) return core.end(record.outcome);
    this.exchange.restarted(lanes.receivers.get(CALLS_LANE)!.arrivedCount);
    if (record.peer) {
      const leftMs = (record.linkLostAt ?? clock.date()) + lanes.budget.agreed.resumeTimeoutMs -
        clock.date();
      if (leftMs > 0) core.awaitLink(leftMs);
      else core.expire();
    }
    this.#foundEnded = this.outcome !== undefined;
    if (lanes.stopped || lanes.channels.size === 0) this.beginClose();
  }

  checkpoint(): void {
    this.keeper.journal.record(SESSION_RECORD, this.record);
  }

  /** The link waits for a commit, which also proves that this process still owns the session. */
  override welcomed(peer: Terms): Promise<void> {
    this.record.peer = termsOf(peer);
    this.core.lanes.setLinked(true);
    this.keeper.journal.touch(this, true);
    return this.keeper.committed();
  }

  override stateChanged(): void {
    const { state, clock, lanes } = this.core;
    if (state !== "closed") {
      lanes.setLinked(state === "connected");
      this.record.linkLostAt = state === "connected"
        ? undefined
        : this.record.linkLostAt ?? clock.date();
      this.keeper.journal.touch(this, false);
    }
    super.stateChanged();
  }

  override ended(outcome: Outcome, farewell: Uint8Array): void {
    const { record, keeper } = this;
    if (record.peer) record.linkLostAt ??= this.core.clock.date();
    if (outcome.reason === "suspended") this.core.lanes.setLinked(false);
    else {
      const { reason, message, byPeer } = outcome;
      record.outcome = { reason, message, byPeer };
      record.farewell ??= farewell;
      keeper.journal.afterCommit(() => {
        this.endIsCommitted = true;
        // What is left may wait a long time for the application, outside every limit on memory.
        for (const sender of this.core.lanes.senders.values()) sender.unload();
        for (const receiver of this.core.lanes.channelReceivers) receiver.unload();
      });
    }
    keeper.journal.touch(this, true);
    super.ended(outcome, farewell);
    this.onLeaving?.(this.closed);
    // If the store has lost what arrived, the copy in memory is the application's only chance.
    const readable = keeper.active ||
      this.core.lanes.channelReceivers.every((receiver) => receiver.isInMemory);
    if (outcome.reason === "suspended" || !readable) {
      this.channels.interrupt({ error: this.loss });
    }
  }

  override suspend(): Promise<void> {
    if (this.#suspending) return this.#suspending;
    this.#suspending = this.#suspend();
    this.onLeaving?.(this.#suspending);
    return this.#suspending;
  }

  /** Suspends at once, for when the store does not answer. */
  abandon(): void {
    this.keeper.stop("release");
    this.core.end(SUSPENDED);
    this.#interruptReaders();
  }

  /**
   * On a session that was over when it came from the store, this drops what is unread. On any other,
   * the application may not know that it has ended, and must lose nothing by the call.
   */
  override abort(reason: unknown): void {
    this.finishTaken();
    if (this.#endedBefore && this.hasUnfinished) {
      const dropped = new HoldfastError(
        `abort dropped the unread messages of ended session ${this.id}`,
      );
      this.settings.report(dropped, this.session);
      this.record.unreadDropped = true;
      this.channels.interrupt(this.loss ? { error: this.loss } : "done");
      this.keeper.journal.touch(this, true);
    }
    super.abort(reason);
  }

  override unreadAdvice(): string {
    if (!this.outcome || !this.hasUnfinished) return "";
    const channels = this.#unfinishedChannels().map((name) => JSON.stringify(name)).join(", ");
    return ` (it stays in the store until channel ${channels} is read, or abort drops the rest at a later start)`;
  }

  /** The application is done with the messages that it has taken. */
  finishTaken(): void {
    for (const receiver of this.core.lanes.channelReceivers) receiver.finishTaken();
  }

  override dispose(): Promise<void> {
    return this.suspend();
  }

  /** Has `onSession` start again from the message that it had not finished. */
  retake(): void {
    this.channels.supersedeLoops();
    for (const receiver of this.core.lanes.channelReceivers) receiver.retake();
  }

  override async released(): Promise<void> {
    await this.closed;
    await this.onSettled?.();
    await super.released();
  }

  /** If the session was lost while it lay in the store, tells the application. */
  offerFoundLoss(): void {
    // A loss that had nothing left to hand back was offered by the process that saw it happen.
    if (!this.#endedBefore || this.hasUndiscarded) super.offerLoss();
  }

  /** The end of a session that was found ended is not news: `offerFoundLoss` decides for it. */
  protected override offerLoss(): void {
    if (!this.#foundEnded) super.offerLoss();
  }

  protected override async runOnLost(loss: SessionLostError): Promise<void> {
    if (this.settings.onLost) {
      const isClient = !this.session.server;
      if (isClient) lossesInHand.add(this.id);
      await super.runOnLost(loss);
      if (isClient) lossesInHand.delete(this.id);
    } else if (this.#foundEnded && loss.unacknowledged.length > 0) {
      // Nothing else would say that messages wait in the store.
      this.settings.report(loss, this.session);
    }
  }

  protected override async settled(): Promise<void> {
    await this.keeper.committed();
    if (this.outcome!.reason === "suspended") await this.keeper.stop("release");
    await this.onSettled?.();
  }

  protected override unacknowledged(outcome: Outcome): Unacknowledged {
    if (outcome.reason === "suspended" || this.record.discarded) return handBack([]);
    const senders = this.core.channelSenders as StoredSender[];
    // With the store's copy gone, what is still in memory is all that there is.
    return this.keeper.failure
      ? handBack(senders.filter((sender) => sender.isInMemory))
      : this.#shelf.handBack(senders);
  }

  protected override async discard(listed: number): Promise<void> {
    const { record, keeper } = this;
    // A flush rejects while the peer is still closing, when more may yet be sent. The close waits
    // for running calls, so one of those cannot wait for the close.
    if (!this.outcome && !this.busy()) await this.closed;
    if (listed !== this.loss?.unacknowledged.length) {
      throw new HoldfastError(
        "cannot discard: the session has not ended with just these messages " +
          "(use the error that closed or onLost gives)",
      );
    }
    if (!record.outcome || !this.hasUndiscarded || keeper.failure) return;
    record.discarded = true;
    if (keeper.active) {
      keeper.journal.touch(this, true);
      await keeper.committed();
      keeper.throwIfFailed();
      if (!keeper.active) await keeper.stopped;
      return;
    }
    await this.#shelf.use(async (claim) => {
      if (claim.records.size === 0) return;
      if (this.hasUnfinished) {
        await claim.commit({ records: [[SESSION_RECORD, encode(record)]], append: [], remove: [] });
      } else await claim.erase();
    });
  }

  async #suspend(): Promise<void> {
    // First, so that the sends in progress resolve.
    await this.keeper.committed();
    if (!this.outcome) this.core.end(SUSPENDED);
    else if (this.hasUnfinished) this.#interruptReaders();
    await this.keeper.committed();
    // A session that has ended, and has just been read to its end, is erased and not kept.
    if (this.record.outcome) await this.onSettled?.();
    await this.keeper.stop("release");
    await this.released();
  }

  #unfinishedChannels(): LaneName[] {
    const receivers = this.record.unreadDropped ? [] : this.core.lanes.channelReceivers;
    return receivers.filter((receiver) => receiver.hasUnfinished).map(({ name }) => name);
  }

  #interruptReaders(): void {
    this.channels.interrupt({
      error: new SessionLostError("suspended", SUSPENDED.message, handBack([])),
    });
  }

  #storeFailed(cause: unknown): void {
    const reason = cause instanceof ClaimEndedError ? cause.reason : undefined;
    if (this.outcome && this.hasUnfinished) this.#interruptReaders();
    if (reason === "taken") {
      this.core.end({ reason: "suspended", message: "another owner has taken it over" });
    } else {
      const message = `the store failed: ${messageOf(cause)}`;
      // A store that refused a commit still has the last one, and the session can go on from there.
      this.core.end({ reason: reason === "data-lost" ? "aborted" : "suspended", message, cause });
      this.settings.report(cause, this.session);
    }
  }
}
