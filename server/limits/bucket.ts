import { RATE_STEP_MS } from "../../server_limits.ts";
import type { Clock, Timer } from "../../session/clock.ts";

/** Tokens that come at a steady rate, up to a second's worth. Those who wait are served in turn. */
export class Bucket {
  /** Below zero it is a debt, which is how a message larger than the bucket gets through. */
  tokens: number;
  readonly #perSecond: number;
  readonly #size: number;
  readonly #clock: Clock;
  readonly #timed: Set<Bucket>;
  readonly #waiters = new Set<() => void>();
  #filledAt: number;
  #timer: Timer | undefined;

  /** It is in `timed` for as long as it has a timer. */
  constructor(perSecond: number, clock: Clock, timed: Set<Bucket>) {
    this.tokens = this.#size = Math.max(1, perSecond);
    this.#perSecond = perSecond;
    this.#clock = clock;
    this.#timed = timed;
    this.#filledAt = clock.now();
  }

  /** Whether a newcomer has to wait: there is no token, or others are first. */
  get isShort(): boolean {
    return this.#timer !== undefined || this.#fill() < 1;
  }

  get isFull(): boolean {
    return this.#fill() === this.#size;
  }

  spend(tokens: number): void {
    this.tokens -= tokens;
  }

  /** Calls back once, when there is a token. Returns how to withdraw. */
  wait(callback: () => void): () => void {
    this.#waiters.add(callback);
    this.#serveLater();
    return () => this.#waiters.delete(callback) && this.#waiters.size === 0 && this.clear();
  }

  clear(): void {
    this.#waiters.clear();
    this.#stopTimer();
  }

  #fill(): number {
    const now = this.#clock.now();
    const added = (now - this.#filledAt) * this.#perSecond / 1000;
    this.#filledAt = now;
    return this.tokens = Math.min(this.#size, this.tokens + added);
  }

  #serveLater(): void {
    const ms = Math.max(RATE_STEP_MS, Math.ceil(1000 * (1 - this.tokens) / this.#perSecond));
    this.#timer ??= this.#clock.after(ms, () => this.#serve());
    this.#timed.add(this);
  }

  #serve(): void {
    this.#stopTimer();
    for (const callback of this.#waiters) {
      if (this.isShort) return this.#serveLater();
      this.#waiters.delete(callback);
      callback();
    }
  }

  #stopTimer(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
    this.#timed.delete(this);
  }
}
