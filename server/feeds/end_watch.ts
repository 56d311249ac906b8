import { FeedError } from "../../errors.ts";
import type { Clock } from "../../session/clock.ts";
import type { FeedLogs, FeedState } from "../../store/logs/types.ts";
import { coalesced } from "../../endpoint/promises.ts";
import { Changes } from "./changes.ts";

export class DeletedError extends FeedError {
  constructor(name: string) {
    super("feed-ended", `feed "${name}" was deleted`);
  }
}

interface Watch {
  controller: AbortController;
  /** The feed's era and ID at the last read. */
  era: string | undefined;
  id?: string;
  /** When it gives up on a feed that has not been made. */
  deadline: number;
}

/** Aborts one feed's signals when it ends or goes. Handles share them, so taking many costs nothing. */
export class EndWatch {
  readonly #name: string;
  readonly #clock: Clock;
  readonly #changes: Changes;
  readonly #onEmpty: () => void;
  /** By the era of their handles. */
  readonly #watches = new Map<string | undefined, Watch>();
  /** Resolves once the signals show all that was written before the call. Never rejects. */
  readonly check: () => Promise<unknown>;

  constructor(logs: FeedLogs, name: string, clock: Clock, onEmpty: () => void) {
    this.#name = name;
    this.#clock = clock;
    this.#onEmpty = onEmpty;
    this.check = coalesced(async () => {
      const watches = [...this.#watches];
      if (watches.length === 0) return;
      try {
        const state = await logs.read(name, "first", 0);
        for (const [key, watch] of watches) {
          const fate = this.#fateOf(watch, state);
          if (fate) this.#abort(key, fate);
        }
      } catch (error) {
        // A signal that could no longer tell would let a writer run on for ever.
        this.abortAll(error);
      }
    });
    this.#changes = new Changes(logs, name, clock, this.check);
  }

  signal(era: string | undefined, ttlMs: number): AbortSignal {
    const watch = this.#watches.get(era) ?? { controller: new AbortController(), era, deadline: 0 };
    watch.deadline = Math.max(watch.deadline, this.#clock.now() + ttlMs);
    this.#watches.set(era, watch);
    this.check();
    return watch.controller.signal;
  }

  abortAll(reason: unknown): void {
    for (const key of [...this.#watches.keys()]) this.#abort(key, reason);
  }

  #fateOf(watch: Watch, { era, head }: FeedState): FeedError | undefined {
    const ended = (how: string) => new FeedError("feed-ended", `feed "${this.#name}" ${how}`);
    if (head?.ending) return ended("has ended");
    if (era !== "" && era !== (watch.era ?? era)) return new DeletedError(this.#name);
    if (watch.id !== undefined && watch.id !== head?.id) return ended("has expired");
    const leftMs = head?.expiresInMs ?? watch.deadline - this.#clock.now();
    if (!head && leftMs <= 0) return ended("was not made within its ttlMs");
    watch.era = era;
    watch.id = head?.id;
    this.#changes.expiresIn(leftMs);
  }

  #abort(key: string | undefined, reason: unknown): void {
    const watch = this.#watches.get(key);
    if (this.#watches.delete(key) && this.#watches.size === 0) {
      this.#changes.stop();
      this.#onEmpty();
    }
    watch?.controller.abort(reason);
  }
}
