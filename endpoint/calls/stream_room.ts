import { STARTS_PER_TURN } from "../../limits.ts";
import type { Lifecycle } from "../../session/lifecycle.ts";
import { afterPromises } from "../runtime.ts";

/**
 * The room that a session's streams share. An item cannot be refused once its source has made it, so
 * while they hold the session's limit, none of them asks for another.
 */
export class StreamRoom {
  readonly life: Lifecycle;
  readonly #waiting = new Set<() => void>();
  #waking = false;

  constructor(life: Lifecycle) {
    this.life = life;
  }

  get isFull(): boolean {
    const { streamBytes, sessionBytes } = this.life.lanes.budget;
    return streamBytes > sessionBytes;
  }

  /** Calls back when there is room, unless the function that this returns is called first. */
  whenFree(wake: () => void): () => void {
    this.#waiting.add(wake);
    return () => this.#waiting.delete(wake);
  }

  /** Lets a few go on, and sees what their items take before it lets the next. */
  freed(): void {
    if (this.#waiting.size === 0 || this.#waking || this.isFull) return;
    for (const wake of [...this.#waiting].slice(0, STARTS_PER_TURN)) wake();
    this.#waking = true;
    afterPromises(() => {
      this.#waking = false;
      this.freed();
    });
  }
}
