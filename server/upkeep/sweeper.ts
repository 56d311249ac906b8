import { LOG_RETRY_MS } from "../../server_limits.ts";
import type { Timer } from "../../session/clock.ts";
import type { Directory } from "../directory.ts";

/** Runs a sweep whenever something falls due. It holds no timer while nothing will. */
export class Sweeper {
  readonly #directory: Directory;
  readonly #sweep: () => Promise<number>;
  #dueAt = Infinity;
  #timer: Timer | undefined;
  #running: Promise<void> | undefined;
  #hasFailed = false;
  #isClosed = false;

  /** `sweep` resolves to when it has more to do. */
  constructor(directory: Directory, sweep: () => Promise<number>) {
    this.#directory = directory;
    this.#sweep = sweep;
  }

  /** Makes sure of a sweep this soon. */
  within(ms: number): void {
    const dueAt = this.#directory.clock.now() + ms;
    if (dueAt >= this.#dueAt) return;
    this.#dueAt = dueAt;
    if (!this.#running) this.#wait();
  }

  /** Starts no more. Resolves when the one that is running has finished. */
  close(): Promise<void> | undefined {
    this.#isClosed = true;
    this.#timer?.cancel();
    return this.#running;
  }

  #wait(): void {
    const { clock } = this.#directory;
    this.#timer?.cancel();
    if (this.#isClosed || this.#dueAt === Infinity) return;
    const ms = Math.max(1, Math.ceil(this.#dueAt - clock.now()));
    this.#timer = clock.after(ms, () => this.#running = this.#run());
  }

  async #run(): Promise<void> {
    this.#dueAt = Infinity;
    const nextMs = await this.#sweep().then((ms) => (this.#hasFailed = false, ms), (error) => {
      if (!this.#hasFailed && !this.#isClosed) this.#directory.settings.report(error);
      this.#hasFailed = true;
      return LOG_RETRY_MS;
    });
    this.within(nextMs);
    this.#running = undefined;
    this.#wait();
  }
}
