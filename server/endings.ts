import { MAX_ENDINGS_BYTES } from "../server_limits.ts";
import type { Clock } from "../session/clock.ts";
import { pause } from "../endpoint/runtime.ts";
import type { Proof } from "./proof.ts";

/** About what an entry costs beyond its farewell. */
const ENTRY_BYTES = 512;

/** What a client that resumes an ended session is told. */
export interface LastWords {
  origin: string | undefined;
  farewell: Uint8Array;
}

export interface RememberedEnding extends Proof, LastWords {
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
  #onConfirmed: ((id: string) => unknown) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(id: string, ending: RememberedEnding): void {
    this.#delete(id);
    this.#entries.set(id, ending);
    this.#bytes += ENTRY_BYTES + ending.farewell.length;
    for (const [oldestId, oldest] of this.#entries) {
      if (this.#bytes <= MAX_ENDINGS_BYTES && oldest.expiresAt > this.#clock.now()) break;
      this.#delete(oldestId);
    }
  }

  get(id: string): RememberedEnding | undefined {
    const ending = this.#entries.get(id);
    return ending && ending.expiresAt > this.#clock.now() ? ending : undefined;
  }

  /** The client has heard how its session ended. */
  confirm(id: string): void {
    this.#delete(id);
    this.#onConfirmed?.(id);
  }

  /** Resolves when the clients that were here lately know how their sessions ended, or `until`. */
  async confirmations(until: Promise<void>): Promise<void> {
    const now = this.#clock.now();
    const awaited = new Map([...this.#entries].filter(([, ending]) => ending.awaitedUntil > now));
    if (awaited.size === 0) return;
    const last = [...awaited.values()].reduce((at, next) => Math.max(at, next.awaitedUntil), now);
    const all = new Promise<void>((resolve) => {
      this.#onConfirmed = (id) => awaited.delete(id) && awaited.size === 0 && resolve();
    });
    await pause(this.#clock, last - now, Promise.race([all, until]));
  }

  #delete(id: string): void {
    const ending = this.#entries.get(id);
    if (!ending) return;
    this.#entries.delete(id);
    this.#bytes -= ENTRY_BYTES + ending.farewell.length;
  }
}
