import { HEARTBEAT_SLOTS, MISSED_HEARTBEATS } from "../../limits.ts";
import type { Clock, Timer } from "../clock.ts";

/** A link that is heard from all the time is still pinged this often, to keep `roundTripMs` fresh. */
const BEATS_PER_MEASUREMENT = 4;

/** Watches one link for silence. Any bytes prove life, so a busy link cannot time out. */
export class Liveness {
  /** Whether the peer was heard from a full heartbeat after the link began. */
  lasted = false;
  heardAt: number;
  readonly #clock: Clock;
  readonly #periodMs: number;
  readonly #ping: () => void;
  readonly #dead: () => void;
  #timer: Timer;
  #beats = 0;
  #silentBeats = 0;

  constructor(clock: Clock, periodMs: number, ping: () => void, dead: () => void) {
    this.#clock = clock;
    this.#periodMs = periodMs;
    this.#ping = ping;
    this.#dead = dead;
    this.heardAt = clock.now();
    this.#timer = clock.after(this.#untilNextBeat(this.heardAt), this.#beat);
  }

  heard(now: number): void {
    this.heardAt = now;
    this.#silentBeats = 0;
    this.lasted = this.#beats > 0;
  }

  stop(): void {
    this.#timer.cancel();
  }

  #untilNextBeat(now: number): number {
    const slotMs = this.#periodMs / HEARTBEAT_SLOTS;
    return slotMs === Infinity
      ? Infinity
      : Math.ceil(Math.round(now / slotMs + HEARTBEAT_SLOTS) * slotMs - now);
  }

  readonly #beat = (): void => {
    const now = this.#clock.now();
    const silentMs = now - this.heardAt;
    const leftMs = Math.ceil(MISSED_HEARTBEATS * this.#periodMs - silentMs);
    // Beats are counted as well as time, because after a blocked event loop or a sleep the timer
    // fires before the bytes that are waiting have been read.
    if (++this.#silentBeats >= MISSED_HEARTBEATS && leftMs <= 0) return this.#dead();
    const waitMs = Math.min(leftMs > 0 ? leftMs : Infinity, this.#untilNextBeat(now));
    this.#timer = this.#clock.after(waitMs, this.#beat);
    if (++this.#beats % BEATS_PER_MEASUREMENT === 0 || silentMs >= this.#periodMs / 2) this.#ping();
  };
}
