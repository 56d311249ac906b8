import { count } from "../../errors.ts";
import { SHED_TO } from "../../limits.ts";
import type { Total } from "../../session/lanes/budget.ts";
import { checkNumber } from "../api/checks.ts";
import type { ServeOptions } from "../api/option_types.ts";
import type { SessionHost } from "../host/session_host.ts";
import { fittedDefaults } from "./fitted_defaults.ts";

/**
 * What all of a server's sessions hold, and its two limits. Past `maxBufferedBytes` the server takes
 * no more sessions. Past `maxMemoryBytes` it ends those that hold most.
 */
export class Memory implements Total {
  /** This includes backlogs that are in a store and not in memory. */
  bytes = 0;
  spareBytes = 0;
  readonly limit: number;
  readonly maxBufferedBytes: number;
  /** The sessions that have not ended. */
  readonly #hosts: () => SessionHost[];
  /** How much more the sessions may take before it has to look at each of them again. */
  #slack = 0;

  constructor(options: ServeOptions, hosts: () => SessionHost[]) {
    const defaults = fittedDefaults();
    const buffered = options.maxBufferedBytes ?? defaults.maxBufferedBytes;
    this.maxBufferedBytes = checkNumber("maxBufferedBytes", buffered, 1);
    const memory = options.maxMemoryBytes ?? Math.max(defaults.maxMemoryBytes, 2 * buffered);
    this.limit = checkNumber("maxMemoryBytes", memory, 1);
    this.#hosts = hosts;
  }

  /** What is left of `maxBufferedBytes`. */
  get room(): number {
    return this.maxBufferedBytes - this.bytes + this.spareBytes;
  }

  get isFull(): boolean {
    return this.room <= 0;
  }

  grew(bytes: number): void {
    if ((this.#slack -= bytes) >= 0) return;
    this.#slack = Infinity;
    // Later, because this happens in the middle of accepting a message.
    queueMicrotask(() => this.#shed());
  }

  #shed(): void {
    const holders = this.#hosts().map(({ life, storage }) => (
      { life, bytes: life.lanes.budget.heldBytes - (storage?.bytesInStoreOnly ?? 0) }
    ));
    let total = holders.reduce((sum, { bytes }) => sum + bytes, 0);
    const target = total > this.limit ? SHED_TO * this.limit : total;
    // Growth below the limit is not told here, so a large slack could be out of date by its next use.
    const room = Math.min(this.limit - target, (1 - SHED_TO) * this.limit);
    this.#slack = Math.max(room, this.limit / 100);
    for (const { life, bytes } of holders.sort((a, b) => b.bytes - a.bytes)) {
      if (total <= target) return;
      total -= bytes;
      const message = `it held ${count(bytes)} bytes, and the server was over its limit of ` +
        `${count(this.limit)} (maxMemoryBytes)`;
      life.end({ reason: "aborted", message });
    }
  }
}
