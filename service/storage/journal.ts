import { encode } from "../../codec/encode.ts";
import type { Slab } from "../../codec/slab.ts";
import type { Change } from "../../store/store.ts";

/** A part of a session that has a record in the store. */
export interface Recorded {
  /** Writes its record to the journal, and may return what to do once that is committed. */
  checkpoint(): (() => void) | void;
}

/** Whoever carries a journal's changes to the store. */
export interface JournalKeeper {
  /** There is something to commit. Unless it is urgent, it can wait for company. */
  dirty(urgent: boolean): void;
  /**
   * Reads the next page of a log, and calls back later unless the store fails. The callback returns
   * whether it still needed the page, in which case an empty one means that the store has lost it.
   */
  read(log: string, from: number, then: (entries: Uint8Array[]) => boolean): void;
}

/**
 * Gathers what a session has changed since its last commit. Each commit is a consistent picture of
 * the whole session, and nothing that the peer sees runs ahead of the last one.
 */
export class Journal {
  keeper!: JournalKeeper;
  /** Commits are numbered from 1. */
  commitsDone = 0;
  /** The bytes of frames that are not committed yet, and so have to stay in memory. */
  uncommittedBytes = 0;
  #commitsStarted = 0;
  #change: Change = { records: [], append: [], remove: [] };
  readonly #touched = new Set<Recorded>();
  #afterwards: (() => void)[] = [];

  /** The commit that will hold a change made now. */
  get next(): number {
    return this.#commitsStarted + 1;
  }

  get isDirty(): boolean {
    return this.#touched.size > 0 || this.#afterwards.length > 0;
  }

  touch(part: Recorded, urgent: boolean): void {
    this.#touched.add(part);
    this.keeper.dirty(urgent);
  }

  /** Calls back once everything up to now is committed. */
  afterCommit(callback: () => void): void {
    this.#afterwards.push(callback);
    this.keeper.dirty(true);
  }

  /** For `checkpoint` methods. `undefined` deletes the record. */
  record(name: string, value: unknown): void {
    this.#change.records.push([name, value === undefined ? undefined : encode(value)]);
  }

  /** The journal becomes a user of the slab until the frame is committed. */
  append(log: string, offset: number, slab: Slab, start: number, end: number): void {
    this.#change.append.push({ log, offset, bytes: slab.retain().view(start, end) });
    this.uncommittedBytes += end - start;
    this.#afterwards.push(() => {
      this.uncommittedBytes -= end - start;
      slab.release();
    });
  }

  remove(log: string, from: number, to: number): void {
    const last = this.#change.remove.at(-1);
    if (last?.log === log && last.to === from) last.to = to;
    else this.#change.remove.push({ log, from, to });
  }

  /** Takes the next commit's change. Call `confirm` once the store has it. */
  checkpoint(): { change: Change; confirm(): void } {
    const confirmations = Array.from(this.#touched, (part) => part.checkpoint());
    const afterwards = this.#afterwards;
    const change = this.#change;
    this.#touched.clear();
    this.#afterwards = [];
    this.#change = { records: [], append: [], remove: [] };
    const number = ++this.#commitsStarted;
    return {
      change,
      confirm: () => {
        this.commitsDone = number;
        for (const callback of [...confirmations, ...afterwards]) callback?.();
      },
    };
  }
}
