import type { Clock } from "../session/clock.ts";
import type { OpenStore } from "../store/store.ts";
import { pause } from "../endpoint/runtime.ts";
import * as modules from "../transport/node/modules.ts";
import { SERVER_PREFIX } from "./records.ts";

/**
 * Finds this server's share of the sessions that have no owner. Each server takes those that hash to
 * its place among the live ones. At its next look it takes all that are left, since another may be
 * stopping.
 */
export class Orphans {
  readonly #store: OpenStore;
  readonly #clock: Clock;
  #leftSome = false;

  constructor(store: OpenStore, clock: Clock) {
    this.#clock = clock;
    this.#store = store;
  }

  /** Yields IDs. */
  async *pages(): AsyncGenerator<string[]> {
    const store = this.#store;
    const pages = store.unownedPages?.(SERVER_PREFIX) ?? [await store.unowned(SERVER_PREFIX)];
    const takesAll = this.#leftSome;
    let isOurs: ((key: string) => boolean) | undefined;
    this.#leftSome = false;
    for await (const keys of pages) {
      const ours = takesAll ? keys : keys.filter(isOurs ??= await this.#share());
      this.#leftSome ||= ours.length < keys.length;
      yield ours.map((key) => key.slice(SERVER_PREFIX.length));
    }
  }

  async #share(): Promise<(key: string) => boolean> {
    const { servers } = this.#store;
    let others: string[] = [];
    // If the list is out of reach, sessions matter more than fair shares.
    const listed = servers?.others().then((ids) => others = ids, () => {});
    if (listed) await pause(this.#clock, this.#store.adoptEveryMs, listed);
    const { length } = others;
    const place = others.filter((id) => id < servers!.id).length;
    const hash = (key: string) =>
      modules.crypto().createHash("sha1").update(key).digest().readUInt32LE(4);
    return (key) => length === 0 || hash(key) % (length + 1) === place;
  }
}
