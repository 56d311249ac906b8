import { MAX_REDIAL_MS, MIN_REDIAL_MS } from "../limits.ts";
import type { Random } from "./clock.ts";

/** The waits between attempts: none at first, then doubling, with jitter to spread out a crowd. */
export class Backoff {
  readonly #random: Random;
  #ceiling = 0;

  constructor(random: Random) {
    this.#random = random;
  }

  next(): number {
    const ceiling = this.#ceiling;
    this.#ceiling = Math.min(MAX_REDIAL_MS, 2 * (ceiling || MIN_REDIAL_MS));
    return ceiling * (0.5 + this.#random(new Uint8Array(1))[0] / 510);
  }

  reset(): void {
    this.#ceiling = 0;
  }
}
