import { encode } from "../codec/encode.ts";
import type { Slab } from "../codec/slab.ts";
import type { Change } from "../store/store.ts";

/** A part of a session that has a record in the store. */
export interface Recorded {
  /** Writes its record to the journal, and may return what to do once that is committed. */
  checkpoint(): (() => void) | void;
}

/**
 * Gathers what a session has changed since its last commit. Each commit is a consistent picture of
 * the whole session, and nothing that the peer sees runs ahead of the last one.
 */
export class Journal {
  /** Commits are numbered from 1. */
  commitsDone = 0;
  /** The bytes of frames that are not committed yet, and so have to stay in memory. */
  uncommittedBytes = 0;
  #commitsStarted = 0;
  #change: Change = { records: [], append: [], remove: [] };
  readonly #touched = new Set<Recorded>();
  #afterwards: (() => void)[] = [];
  readonly #onChange: (urgent: boolean) => void;

  /** `onChange` hears that there is something to commit, and whether anyone waits for it. */
  constructor(onChange: (urgent: boolean) => void) {
    this.#onChange = onChange;
  }

  /** The commit that will hold a change made now. */
  get next(): number {
    return this.#commitsStarted + 1;
  }

  touch(part: Recorded, urgent: boolean): void {
    this.#touched.add(part);
    this.#onChange(urgent);
  }

  /** Calls back once everything up to now is committed. */
  afterCommit(callback: () => void): void {
    this.#afterwards.push(callback);
    this.#onChange(true);
  }

  /** Puts a record in the next commit. `undefined` deletes it. */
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

  /** What the next commit adds is on its way out of the store. */
  freesSpace(): void {
    this.#change.freesSpace = true;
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
