import { MAX_ENDINGS_BYTES } from "../../limits.ts";
import type { Clock } from "../../session/clock.ts";

/** About what an entry costs beyond its farewell. */
const ENTRY_BYTES = 512;

export interface RememberedEnding {
  secret: Uint8Array;
  /** The identity that a resume has to match. */
  identity: Uint8Array;
  farewell: Uint8Array;
  expiresAt: number;
  /** Until then the client is likely enough to come back that a shutdown waits for it. */
  awaitedUntil: number;
}

/**
 * A server's memory of how sessions ended, for clients that lost the link before they heard. It has
 * no timers, so it keeps no process alive.
 */
export class Endings {
  readonly #clock: Clock;
  readonly #entries = new Map<string, RememberedEnding>();
  #bytes = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(id: string, ending: RememberedEnding): void {
    this.delete(id);
    this.#entries.set(id, ending);
    this.#bytes += ENTRY_BYTES + ending.farewell.length;
    for (const [oldestId, oldest] of this.#entries) {
      if (this.#bytes <= MAX_ENDINGS_BYTES && oldest.expiresAt > this.#clock.now()) break;
      this.delete(oldestId);
    }
  }

  get(id: string): RememberedEnding | undefined {
    const ending = this.#entries.get(id);
    return ending && ending.expiresAt > this.#clock.now() ? ending : undefined;
  }

  /** The endings that a shutdown should wait to see confirmed, and for how long at most. */
  awaited(): { ids: Set<string>; ms: number } {
    const now = this.#clock.now();
    const awaited = [...this.#entries].filter(([, ending]) => ending.awaitedUntil > now);
    const ms = awaited.reduce((most, [, ending]) => Math.max(most, ending.awaitedUntil - now), 0);
    return { ids: new Set(awaited.map(([id]) => id)), ms };
  }

  delete(id: string): void {
    const ending = this.#entries.get(id);
    if (!ending) return;
    this.#entries.delete(id);
    this.#bytes -= ENTRY_BYTES + ending.farewell.length;
  }
}
