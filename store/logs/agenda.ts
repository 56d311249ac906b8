import { type LocalTables, Rows } from "./tables.ts";

const KEY = "due";
export const SLOTS_PER_MS = 1024;

/** The names of what falls due, in the order of time. Each has a slot, which is its time made unique. */
export class Agenda<About extends unknown[]> {
  readonly #log: string;
  /** Where the search for a free slot starts, when many fall due at once. */
  #latest = { date: 0, slot: 0 };

  constructor(log: string) {
    this.#log = log;
  }

  /** Returns the slot. */
  add(tables: LocalTables, date: number, ...about: About): number {
    const rows = this.#rows(tables);
    const own = Math.ceil(date) * SLOTS_PER_MS;
    let slot = date >= this.#latest.date ? Math.max(own, this.#latest.slot + 1) : own;
    // Many may be due at once, so the end of a run of taken slots is found by doubling and halving.
    if (rows.get(slot)) {
      let step = 1;
      for (; rows.get(slot + step); step *= 2) slot += step;
      while (step > 1) if (rows.get(slot + (step /= 2))) slot += step;
      slot++;
    }
    rows.add([slot, ...about]);
    this.#latest = { date, slot };
    return slot;
  }

  remove(tables: LocalTables, slot: number): void {
    this.#rows(tables).remove(slot);
  }

  /** When the first falls due. */
  next(tables: LocalTables): number {
    return Math.floor((this.#rows(tables).first()?.[0] ?? Infinity) / SLOTS_PER_MS);
  }

  /** Removes the first, if it is due by this date. */
  take(tables: LocalTables, date: number): About | undefined {
    const row = this.#rows(tables).first();
    if (!row || Math.floor(row[0] / SLOTS_PER_MS) > date) return;
    const [slot, ...about] = row;
    this.remove(tables, slot);
    return about;
  }

  #rows(tables: LocalTables): Rows<[slot: number, ...About]> {
    return new Rows(tables, KEY, this.#log);
  }
}
