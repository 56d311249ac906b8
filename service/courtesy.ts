import { MAX_HOGGING_MS } from "../limits.ts";
import type { Clock } from "../session/clock.ts";
import { RESOLVED } from "./promises.ts";
import { pause } from "./runtime.ts";

/**
 * Has a loop of sends give way to its link. Such a loop runs in microtasks, so it would keep the
 * peer's receipts unread until the window is full, and the two sides would work in turns.
 */
export class Courtesy {
  /** Whether the link has frames to write, and waits for something that the event loop brings. */
  heldUp = false;
  readonly #clock: Clock;
  #gaveWayAt = -Infinity;
  #resume: (() => void) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Resolves at once, or else at the link's next read or the next tick of a timer. */
  giveWay(): Promise<void> {
    if (!this.heldUp) return RESOLVED;
    this.heldUp = false;
    const now = this.#clock.now();
    if (now - this.#gaveWayAt < MAX_HOGGING_MS) return RESOLVED;
    this.#gaveWayAt = now;
    // Deno runs dozens of `setImmediate` callbacks in a row before it looks at a socket.
    return pause(this.#clock, 0, new Promise<void>((resolve) => this.#resume = resolve));
  }

  heard(): void {
    this.#resume?.();
    this.#resume = undefined;
  }
}
