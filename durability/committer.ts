import { LAZY_COMMIT_MS } from "../server_limits.ts";
import type { Clock, Timer } from "../session/clock.ts";
import { Journal } from "./journal.ts";
import { type Claim, ClaimEndedError } from "../store/store.ts";
import { atEndOfTurn } from "../endpoint/runtime.ts";

/** Carries one session's journal to the store, one commit at a time. */
export class Committer {
  readonly journal: Journal = new Journal((urgent) => this.#schedule(urgent));
  /** Whether it still owns its key. Only `stop` changes this. */
  active = true;
  /** Why the store can no longer be used, if it cannot. */
  failure: { error: unknown } | undefined;
  onFailure: ((error: unknown) => void) | undefined;
  onCommitted: (() => void) | undefined;
  readonly claim: Claim;
  readonly #clock: Clock;
  readonly #stopped = Promise.withResolvers<void>();
  /** By the number of the commit. Those that wait for the same one share a promise. */
  readonly #awaited = new Map<number, PromiseWithResolvers<boolean>>();
  #committing = false;
  #urgent = false;
  #timer: Timer | undefined;

  constructor(claim: Claim, clock: Clock) {
    this.claim = claim;
    this.#clock = clock;
  }

  /** Whether another owner has the key, or may have since this one let go of it. */
  get mayHaveNewOwner(): boolean {
    const error = this.failure?.error;
    return !this.active && !(error instanceof ClaimEndedError && error.reason === "data-lost");
  }

  /** Resolves once it has let go of its key. */
  get stopped(): Promise<void> {
    return this.#stopped.promise;
  }

  #schedule(urgent: boolean): void {
    if (this.#urgent || !this.active) return;
    if (!urgent) this.#timer ??= this.#clock.after(LAZY_COMMIT_MS, () => this.#schedule(true));
    else {
      this.#urgent = true;
      if (!this.#committing) atEndOfTurn(this.#commit);
    }
  }

  /**
   * Reads the next page of a log, and calls back unless the store fails. The callback returns whether
   * it still needed the page, in which case an empty one means that the store has lost it.
   */
  read(
    log: string,
    from: number,
    pageBytes: number,
    then: (entries: Uint8Array[]) => boolean,
  ): void {
    if (!this.active) return;
    this.claim.read(log, from, pageBytes).then((entries) => {
      if (this.active && then(entries) && entries.length === 0) {
        throw new ClaimEndedError("data-lost", `the store has lost the frames of ${log}`);
      }
    }).catch((error) => this.fail(error));
  }

  /** Resolves to whether everything up to now has been committed, once it has or never will be. */
  committed(): Promise<boolean> {
    if (!this.active) return Promise.resolve(false);
    const { next } = this.journal;
    if (!this.#awaited.has(next)) {
      const waiter = Promise.withResolvers<boolean>();
      this.#awaited.set(next, waiter);
      this.journal.afterCommit(() => this.#awaited.delete(next) && waiter.resolve(true));
    }
    return this.#awaited.get(next)!.promise;
  }

  throwIfFailed(): void {
    if (this.failure) throw this.failure.error;
  }

  fail(error: unknown): void {
    if (!this.active) return;
    this.failure = { error };
    this.stop("release");
    this.onFailure?.(error);
  }

  /** Lets go of the key at once, whatever is uncommitted. It never rejects. */
  stop(how: "release" | "park" | "erase"): Promise<void> {
    if (!this.active) return this.stopped;
    this.active = false;
    this.#timer?.cancel();
    for (const { resolve } of this.#awaited.values()) resolve(false);
    // What could not be erased is found again, and erased then.
    const stopping = how === "erase"
      ? this.claim.erase().catch(() => this.claim.release())
      : (how === "park" ? this.claim.park?.() : undefined) ?? this.claim.release();
    stopping.then(this.#stopped.resolve);
    return this.stopped;
  }

  readonly #commit = async (): Promise<void> => {
    if (!this.active) return;
    this.#committing = true;
    this.#timer?.cancel();
    try {
      const { change, confirm } = this.journal.checkpoint();
      this.#urgent = false;
      this.#timer = undefined;
      if (change.records.length > 0) await this.claim.commit(change);
      if (!this.active) return;
      confirm();
      this.onCommitted?.();
    } catch (error) {
      return this.fail(error);
    }
    this.#committing = false;
    if (this.#urgent) atEndOfTurn(this.#commit);
  };
}
