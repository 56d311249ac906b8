import assert from "node:assert/strict";

/** A count of arrivals that the harness can wait on. */
export class Tally {
  #count = 0;
  #goal = Infinity;
  #wake = () => {};

  add(count: number): void {
    this.#count += count;
    if (this.#count >= this.#goal) this.#wake();
  }

  async reach(goal: number): Promise<void> {
    this.#goal = goal;
    if (this.#count < goal) await new Promise<void>((resolve) => this.#wake = resolve);
    assert.equal(this.#count, goal, `${this.#count} arrived, but only ${goal} were sent`);
  }
}
