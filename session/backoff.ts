import { MAX_REDIAL_MS, MIN_REDIAL_MS } from "../limits.ts";
import type { Random } from "./clock.ts";

/** The waits between attempts: none at first, then doubling, with jitter to spread out a crowd. */
export class Backoff {
  /** The waits since it was last reset. */
  tries = 0;
  readonly #random: Random;

  constructor(random: Random) {
    this.#random = random;
  }

  next(mostMs: number = MAX_REDIAL_MS): number {
    const ceiling = this.tries && Math.min(mostMs, MIN_REDIAL_MS * 2 ** this.tries);
    this.tries++;
    return ceiling * (0.5 + this.#random(new Uint8Array(1))[0] / 510);
  }

  reset(): void {
    this.tries = 0;
  }
}
