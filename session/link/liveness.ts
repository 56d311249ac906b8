import { HEARTBEAT_SLOTS, MISSED_HEARTBEATS } from "../../limits.ts";
import type { Clock } from "../clock.ts";
import { type Beater, Beats } from "./beats.ts";

/** A link that is heard from all the time is still pinged this often, to keep `roundTripMs` fresh. */
const BEATS_PER_MEASUREMENT = 4;

export interface WatchedLink {
  ping(): void;
  wentSilent(): void;
}

/** Watches one link for silence. Any bytes prove life, so a busy link cannot time out. */
export class Liveness implements Beater {
  /** Whether the peer was heard from a full heartbeat after the link began. */
  lasted = false;
  readonly #schedule: Beats;
  readonly #periodMs: number;
  readonly #link: WatchedLink;
  #dueAt: number;
  #heardAt: number;
  #beats = 0;
  #silentBeats = 0;

  constructor(clock: Clock, periodMs: number, link: WatchedLink) {
    this.#schedule = Beats.of(clock);
    this.#periodMs = periodMs;
    this.#link = link;
    this.#heardAt = clock.now();
    this.#schedule.add(this, this.#dueAt = this.#nextBeatAfter(this.#heardAt));
  }

  heard(now: number): void {
    this.#heardAt = now;
    this.#silentBeats = 0;
    this.lasted = this.#beats > 0;
  }

  stop(): void {
    this.#schedule.remove(this, this.#dueAt);
  }

  beat(now: number): void {
    const deadAt = this.#heardAt + MISSED_HEARTBEATS * this.#periodMs;
    // Beats are counted as well as time, because after a blocked event loop or a sleep the timer
    // fires before the bytes that are waiting have been read.
    if (++this.#silentBeats >= MISSED_HEARTBEATS && deadAt <= now) return this.#link.wentSilent();
    this.#dueAt = Math.min(deadAt > now ? deadAt : Infinity, this.#nextBeatAfter(now));
    this.#schedule.add(this, this.#dueAt);
    const isQuiet = now - this.#heardAt >= this.#periodMs / 2;
    if (++this.#beats % BEATS_PER_MEASUREMENT === 0 || isQuiet) this.#link.ping();
  }

  #nextBeatAfter(now: number): number {
    const slotMs = this.#periodMs / HEARTBEAT_SLOTS;
    return Math.round(now / slotMs + HEARTBEAT_SLOTS) * slotMs;
  }
}
