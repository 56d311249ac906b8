import { MAX_FEED_READS } from "../../server_limits.ts";

/** Runs a server's reads of feeds a few at a time, so that they leave its store to the commits too. */
export class ReadQueue {
  readonly #waiting = new Set<() => Promise<void>>();
  #workers = 0;

  /** `read` starts later, and must not reject. */
  add(read: () => Promise<void>): void {
    this.#waiting.add(read);
    if (this.#workers === MAX_FEED_READS) return;
    this.#workers++;
    queueMicrotask(async () => {
      for (const read of this.#waiting) {
        this.#waiting.delete(read);
        await read();
      }
      this.#workers--;
    });
  }
}
