import type { Clock, Timer } from "../../session/clock.ts";
import type { FeedLogs } from "../../store/logs/types.ts";
import { atEndOfTurn } from "../../endpoint/runtime.ts";

/** Hears when a feed may have changed: by a write, which its store announces, or by expiring. */
export class Changes {
  /** Grows with each change, before `onChange` runs. */
  count = 0;
  readonly #clock: Clock;
  readonly #unwatch: () => void;
  #onChange: (() => void) | undefined;
  #isAnnouncing = false;
  #expiresAt = Infinity;
  #timer: Timer | undefined;

  /** `onChange` runs once for all the changes of a turn, and `onWrite` at once for each write. */
  constructor(
    logs: FeedLogs,
    name: string,
    clock: Clock,
    onChange: () => void,
    onWrite?: () => void,
  ) {
    this.#clock = clock;
    this.#onChange = onChange;
    this.#unwatch = logs.watch(name, () => {
      onWrite?.();
      this.#changed();
    });
  }

  expiresIn(ms: number): void {
    const expiresAt = this.#clock.now() + ms;
    if (expiresAt >= this.#expiresAt || !this.#onChange) return;
    this.#expiresAt = expiresAt;
    this.#timer?.cancel();
    this.#timer = this.#clock.after(Math.max(1, Math.ceil(ms)), () => {
      this.#expiresAt = Infinity;
      this.#changed();
    });
  }

  stop(): void {
    this.#onChange = undefined;
    this.#timer?.cancel();
    this.#unwatch();
  }

  #changed(): void {
    this.count++;
    if (this.#isAnnouncing) return;
    this.#isAnnouncing = true;
    atEndOfTurn(() => {
      this.#isAnnouncing = false;
      this.#onChange?.();
    });
  }
}
