/**
 * Lets the idle sessions of a server that is shutting down go a batch at a time. All at once, their
 * handshakes would be more than the other servers take. A batch follows when the last has arrived, or
 * sooner if there would otherwise not be time for them all.
 */
import {
  MAX_MOVE_BATCH_MS,
  MOVE_BATCH,
  MOVE_POLL_MS,
  MOVE_SAMPLE,
  MOVE_SHARE,
  MOVE_WAIT_MS,
} from "../server_limits.ts";
import type { OpenStore } from "../store/store.ts";
import { pause } from "../endpoint/runtime.ts";
import type { Deadline, Directory } from "../server/directory.ts";
import { peekOpen } from "./records.ts";
import type { SessionStorage } from "./session_storage.ts";

export class Departures {
  readonly #store: OpenStore;
  readonly #directory: Directory;
  readonly #deadline: Deadline;
  readonly #startedAt: number;
  readonly #waiting = new Set<SessionStorage>();
  #batch: SessionStorage[] = [];
  #isRunning = false;

  constructor(store: OpenStore, directory: Directory, deadline: Deadline) {
    this.#store = store;
    this.#directory = directory;
    this.#deadline = deadline;
    this.#startedAt = directory.clock.now();
  }

  add(storage: SessionStorage): void {
    if (storage.host.life.state !== "connected") return void leave(storage);
    this.#waiting.add(storage);
    if (!this.#isRunning) this.#run();
  }

  async #run(): Promise<void> {
    const { clock } = this.#directory;
    this.#isRunning = true;
    while (this.#waiting.size > 0) {
      if (this.#batch.length === MOVE_BATCH) await this.#awaitArrivals(this.#batch.splice(0));
      const next = this.#next().slice(0, MOVE_BATCH - this.#batch.length);
      for (const storage of next) {
        this.#waiting.delete(storage);
        this.#batch.push(storage);
        leave(storage);
      }
      if (next.length === 0) await pause(clock, MOVE_POLL_MS, this.#deadline.passed);
      if (clock.now() >= this.#deadline.at) break;
    }
    this.#isRunning = false;
  }

  /** Those whose calls are being held for their next owner come first. */
  #next(): SessionStorage[] {
    // The application may have called a client while that waited its turn.
    const idle = [...this.#waiting].filter(({ host: { life, exchange } }) =>
      life.outcome || !(exchange.caller.busy || exchange.callee.isRunning)
    );
    return idle.sort((a, b) => Number(b.host.busy) - Number(a.host.busy));
  }

  async #awaitArrivals(batch: SessionStorage[]): Promise<void> {
    const { clock } = this.#directory;
    const finishAt = this.#startedAt + MOVE_SHARE * (this.#deadline.at - this.#startedAt);
    const shareMs = (finishAt - clock.now()) / Math.ceil(this.#waiting.size / MOVE_BATCH);
    let isWaiting = true;
    const over = Promise.withResolvers<void>();
    const look = async (): Promise<void> => {
      const sample = batch.filter((_, at) => at % (MOVE_BATCH / MOVE_SAMPLE) === 0);
      while (isWaiting) {
        const arrivals = await Promise.all(sample.map((storage) => this.#hasArrived(storage)));
        // A few clients are always slow, or gone.
        if (arrivals.filter(Boolean).length >= 0.75 * MOVE_SAMPLE) return;
        await pause(clock, MOVE_POLL_MS, over.promise);
      }
    };
    const waitMs = Math.max(0, Math.min(shareMs, MAX_MOVE_BATCH_MS));
    // With nowhere for them to go, there is nothing to wait for.
    const alone = this.#directory.hasSuccessor().then((has) => has ? over.promise : undefined);
    const ends = [look(), alone, this.#deadline.passed].map((end) => end.catch(() => {}));
    await pause(clock, waitMs, Promise.race(ends));
    isWaiting = false;
    over.resolve();
  }

  async #hasArrived({ isOwned, host }: SessionStorage): Promise<boolean> {
    if (isOwned) return false;
    return (await peekOpen(this.#store, host.id))?.linkLostAt === undefined;
  }
}

async function leave(storage: SessionStorage): Promise<void> {
  const { life, loss, exchange } = storage.host;
  if (life.outcome) return;
  exchange.holds = "all";
  // A loop that was dropped looks like one that is still at work, so this wait has a limit.
  await pause(life.clock, MOVE_WAIT_MS, Promise.race([storage.logs.pauseLoops(), loss.closed]));
  if (!life.outcome) storage.suspend();
}
