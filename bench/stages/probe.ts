/** Counts buffers and copied bytes, and charges them to the scope that is open. */
import { setTraps } from "./traps.ts";

/** A measurement that must not be recorded. Its message gives the reason. */
export class InvalidMeasurement extends Error {
  override name = "InvalidMeasurement";
}

export interface Tally {
  buffers: number;
  bufferBytes: number;
  copiedBytes: number;
}

function emptyTally(): Tally {
  return { buffers: 0, bufferBytes: 0, copiedBytes: 0 };
}

export class Probe<Scope extends string> implements Disposable {
  readonly #tallies = new Map<Scope, Tally>();
  readonly #outside = emptyTally();
  #open = this.#outside;
  readonly #traps = setTraps({
    allocated: (bytes) => {
      this.#open.buffers++;
      this.#open.bufferBytes += bytes;
    },
    copied: (bytes) => void (this.#open.copiedBytes += bytes),
  });

  enter(scope: Scope): void {
    if (this.#open !== this.#outside) {
      throw new InvalidMeasurement(`"${scope}" began while another scope was open`);
    }
    this.#checkInstalled();
    this.#open = this.#tallies.get(scope) ?? emptyTally();
    this.#tallies.set(scope, this.#open);
  }

  leave(): void {
    this.#open = this.#outside;
    this.#checkInstalled();
  }

  /** Throws if any work was done between scopes, since it may belong to this one. */
  tally(scope: Scope): Tally {
    const { buffers, copiedBytes } = this.#outside;
    if (buffers > 0 || copiedBytes > 0) {
      throw new InvalidMeasurement(
        `work escaped the measured scopes (buffers: ${buffers}, copied bytes: ${copiedBytes})`,
      );
    }
    return { ...this.#tallies.get(scope) ?? emptyTally() };
  }

  [Symbol.dispose](): void {
    this.#traps[Symbol.dispose]();
  }

  /** A count of zero means nothing unless a known copy and allocation do show. */
  #checkInstalled(): void {
    const canary = this.#open = emptyTally();
    new Uint8Array(1).set([1]);
    this.#open = this.#outside;
    if (canary.buffers !== 1 || canary.copiedBytes !== 1) {
      throw new InvalidMeasurement("the probe is not installed");
    }
  }
}
