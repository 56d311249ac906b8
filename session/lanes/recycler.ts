import { MAX_PAYLOAD_BYTES } from "../../limits.ts";
import type { Budget } from "./budget.ts";

/**
 * The buffers of one lane whose loop has said that it keeps no payload. Fresh memory is slow: the
 * system has to clear it, and the collector runs for every few megabytes. Each holds one frame, or one
 * split message. None passes to another lane, so no application sees another session's bytes.
 */
export class Recycler {
  /** Buffers whose messages have all been taken. The loop may use them until it asks for more. */
  spent: Uint8Array[] = [];
  readonly #free: Uint8Array[] = [];
  readonly #budget: Budget;

  constructor(budget: Budget) {
    this.#budget = budget;
  }

  /** Small frames get none. A buffer has little room to spare, since only its contents are counted. */
  take(length: number): Uint8Array | undefined {
    if (2 * length < MAX_PAYLOAD_BYTES) return;
    const free = this.#pop();
    const most = length + Math.min(length / 8, MAX_PAYLOAD_BYTES);
    // The length is 0 if the application has transferred the buffer.
    return free && length <= free.length && free.length <= most ? free : new Uint8Array(length);
  }

  /** The loop has asked for more. */
  release(): void {
    for (let buffer; (buffer = this.spent.pop());) {
      this.#free.push(buffer);
      this.#budget.addSpare(buffer.length);
    }
  }

  rest(): void {
    while (this.#pop());
  }

  #pop(): Uint8Array | undefined {
    const buffer = this.#free.pop();
    if (buffer) this.#budget.addSpare(-buffer.length);
    return buffer;
  }
}
