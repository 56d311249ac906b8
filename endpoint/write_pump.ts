import { Scratch } from "../codec/scratch.ts";
import { MAX_BATCH_DELAY_MS, WRITE_BYTES } from "../limits.ts";
import type { Scheduler } from "../session/link/scheduler.ts";
import type { Link } from "../transport/link.ts";
import type { Driver } from "./driver.ts";

/** A write that took no more messages than this was a lone reply. */
const LONE_WAKES = 2;

/**
 * Decides when a link is written to. A lone message leaves in the next microtask. Messages that keep
 * coming leave together, when the application yields, a write's worth is ready, or time is up.
 */
export abstract class WritePump {
  readonly link: Link;
  protected readonly driver: Driver;
  protected scheduler: Scheduler | undefined;
  /** Set by a read, and cleared by the next write: what comes in between is probably a reply. */
  protected isAnswering = false;
  /** Bytes that go before the scheduler's, or after it has gone. */
  #own: Scratch | undefined;
  #isWriting = false;
  /** Whether the scheduler may have something to write. */
  #isWoken = false;
  /** Whether to write again as soon as the link has taken the pending write. */
  #isDue = false;
  /** Whether it is in each of the driver's lists. */
  #isSoon = false;
  #isLater = false;
  /** A write ends with its slab. While more is coming, what lies past that joins the next write. */
  #isMidBurst = false;
  #wakes = 0;
  #lastWriteWakes = 0;
  #readyBytes = 0;
  #waitingSince: number | undefined;

  constructor(link: Link, driver: Driver) {
    this.link = link;
    this.driver = driver;
  }

  wake(bytes: number): void {
    this.#isWoken = true;
    if (bytes > 0) this.#wakes++;
    this.#readyBytes += bytes;
    if (this.#isSoon) return;
    if (bytes === 0 || !this.#shouldWriteSoon()) return this.#awaitTurn();
    this.#isSoon = true;
    this.driver.addSoon(this);
  }

  writeSoon(now: number): void {
    this.#isSoon = false;
    this.#flush(now, this.#readyBytes >= WRITE_BYTES && this.#readyBytes < 2 * WRITE_BYTES);
    if (this.#isMidBurst) this.#awaitTurn();
  }

  writeLater(now: number): void {
    this.#isLater = false;
    if (this.#isWoken || this.scheduler?.backlog) this.#flush(now, false);
  }

  /** Writes what is ready, without waiting for more. */
  flush(): void {
    this.#flush(this.driver.clock.now(), false);
  }

  drained(): void {
    this.#isWriting = false;
    if (this.#isDue || (this.scheduler?.backlog && !this.#isMidBurst)) this.flush();
  }

  /** Writes bytes that are not the scheduler's. */
  protected write(bytes: Uint8Array): void {
    (this.#own ??= new Scratch()).put(bytes);
    this.flush();
  }

  abstract writeFailed(cause: unknown): void;

  /** There is no scheduler, and the link has taken all the other bytes. */
  protected abstract written(): void;

  #shouldWriteSoon(): boolean {
    const { driver } = this;
    if (this.isAnswering && this.#lastWriteWakes <= LONE_WAKES) return true;
    if (this.#readyBytes >= WRITE_BYTES) return true;
    // Reading the clock for each link of a fan-out would be slow.
    if (this.#wakes === 1 && !this.#isLater && driver.hasLater) return false;
    const now = driver.clock.now();
    this.#waitingSince ??= Math.floor(now);
    return now - this.#waitingSince >= MAX_BATCH_DELAY_MS || driver.claimWrite(now);
  }

  #awaitTurn(): void {
    if (!this.#isLater) this.driver.addLater(this);
    this.#isLater = true;
  }

  #flush(now: number, isMidBurst: boolean): void {
    try {
      this.#writeReady(now, isMidBurst);
    } catch (cause) {
      // The driver has other links to write to.
      this.#isWriting = true;
      this.writeFailed(cause);
    }
  }

  #writeReady(now: number, isMidBurst: boolean): void {
    if (this.#own && !this.#isWriting) {
      const chunk = this.#own.toChunk();
      this.#own = undefined;
      this.#isWriting = !this.link.write(chunk);
    }
    this.#isDue = this.#isWriting;
    if (this.#isWriting) return;
    if (!this.scheduler) return this.written();
    if (this.#wakes > 0) this.#lastWriteWakes = this.#wakes;
    this.#isMidBurst = isMidBurst;
    do {
      this.#isWoken = false;
      this.#wakes = this.#readyBytes = 0;
      this.#waitingSince = undefined;
      const chunk = this.scheduler.pull(now, this.#isLater);
      if (!chunk) return;
      this.isAnswering = false;
      this.#isWriting = !this.link.write(chunk);
    } while (!this.#isWriting && !isMidBurst && this.scheduler?.backlog);
  }
}
