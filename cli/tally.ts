/** Checks a stream of messages numbered from 0 for gaps, repeats and changes of order. */
export class Tally {
  received = 0;
  repeated = 0;
  reordered = 0;
  #next = 0;
  readonly #skipped = new Set<number>();

  record(number: number): void {
    this.received++;
    if (number >= this.#next) {
      while (this.#next < number) this.#skipped.add(this.#next++);
      this.#next++;
    } else if (this.#skipped.delete(number)) this.reordered++;
    else this.repeated++;
  }

  /** How many are missing, of the first `sent` if that is given, or else before the latest. */
  lost(sent: number = this.#next): number {
    return this.#skipped.size + sent - this.#next;
  }
}
