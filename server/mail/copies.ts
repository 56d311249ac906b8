import type { Copies } from "../../session/lanes/sender.ts";

/** The messages on one lane that are copies of a mailbox's, until the peer has them or they are dropped. */
export class LaneCopies implements Copies {
  readonly positions: Map<number, number> = new Map();
  readonly #onMoved: (acknowledged: number[]) => void;

  /** `onMoved` gets the numbers of letters. It is also called when the lane may have more room. */
  constructor(onMoved: (acknowledged: number[]) => void) {
    this.#onMoved = onMoved;
  }

  acknowledge(end: number): void {
    this.#onMoved(this.#take(0, end));
  }

  drop(first: number, end: number): void {
    if (this.#take(first, end).length > 0) this.#onMoved([]);
  }

  #take(first: number, end: number): number[] {
    const numbers: number[] = [];
    for (const [position, number] of this.positions) {
      if (position >= end) break;
      if (position >= first && this.positions.delete(position)) numbers.push(number);
    }
    return numbers;
  }
}
