import { setTimeout as sleep } from "node:timers/promises";
import { BROADCAST_STALL_MS, GROUP_PACE_MS, MAX_GROUP_LOG_BYTES } from "../../server_limits.ts";

/** A number that changes while members get on, and about how many bytes the fastest has yet to queue. */
export type Lead = [progress: number, bytes: number];

/**
 * Holds a shared group's sender to the pace of the fastest member, wherever that is, or the log would
 * outgrow its limit. Members that have all stopped are waited for once.
 */
export class GroupPace {
  readonly #leadOf: (group: string) => Promise<Lead>;
  readonly #stalledAt = new Map<string, number>();

  constructor(leadOf: (group: string) => Promise<Lead>) {
    this.#leadOf = leadOf;
  }

  async wait(group: string, [progress, bytes]: Lead): Promise<void> {
    for (let since = performance.now(); bytes > MAX_GROUP_LOG_BYTES / 8;) {
      if (this.#stalledAt.get(group) === progress) return;
      await sleep(GROUP_PACE_MS);
      const before = progress;
      [progress, bytes] = await this.#leadOf(group);
      if (progress !== before) since = performance.now();
      else if (performance.now() - since > 2 * BROADCAST_STALL_MS) {
        this.#stalledAt.set(group, progress);
      }
    }
    this.#stalledAt.delete(group);
  }
}
