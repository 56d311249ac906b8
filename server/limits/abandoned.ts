/**
 * Sessions that have ended, and that stay in memory because a handler or a method is still running
 * with them. Past a limit their unread messages are dropped. Nothing can free the rest, so their user
 * has to wait for it.
 */
import { ABANDONED_MS, IDLE_SESSION_BYTES, REST_FACTOR } from "../../server_limits.ts";
import type { Clock } from "../../session/clock.ts";
import { stopReading } from "../../endpoint/channels/all_channels.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import { UserTotals } from "./user_totals.ts";

interface Entry {
  host: WeakRef<SessionHost>;
  user: string | undefined;
  /** What it held at the last look. */
  bytes: number;
  /** Code that never finishes must not keep its user out for good. */
  forgottenAt: number;
}

export class Abandoned {
  readonly #clock: Clock;
  readonly #limit: number;
  readonly #entries = new Map<string, Entry>();
  readonly #totals = new UserTotals();
  #bytes = 0;
  #restUntil = 0;

  constructor(clock: Clock, limit: number) {
    this.#clock = clock;
    this.#limit = limit;
  }

  add(host: SessionHost): void {
    const now = this.#clock.now();
    for (const [id, { forgottenAt }] of this.#entries) {
      if (forgottenAt > now) break;
      this.#count(id, 0);
    }
    this.#count(host.id, 0);
    const bytes = bytesOf(host);
    if (bytes === 0) return;
    const { user } = host.session;
    const forgottenAt = now + ABANDONED_MS;
    this.#entries.set(host.id, { host: new WeakRef(host), user, bytes: 0, forgottenAt });
    this.#count(host.id, bytes);
  }

  isOverLimit(user: string | undefined): boolean {
    if (this.#isOver(user) && this.#clock.now() >= this.#restUntil) this.#lookAgain();
    return this.#isOver(user);
  }

  #isOver(user: string | undefined): boolean {
    return this.#bytes >= this.#limit || this.#totals.of(user) >= this.#limit / 2;
  }

  #lookAgain(): void {
    const now = this.#clock.now();
    for (const mayDrop of [false, true]) {
      for (const [id, entry] of this.#entries) {
        const host = entry.forgottenAt > now && entry.host.deref();
        if (host && mayDrop && this.#isOver(entry.user)) dropUnread(host);
        this.#count(id, host ? bytesOf(host) : 0);
      }
    }
    this.#restUntil = now + REST_FACTOR * (this.#clock.now() - now);
  }

  #count(id: string, bytes: number): void {
    const entry = this.#entries.get(id);
    if (!entry) return;
    this.#totals.add(entry.user, bytes - entry.bytes);
    this.#bytes += bytes - entry.bytes;
    entry.bytes = bytes;
    if (bytes === 0) this.#entries.delete(id);
  }
}

/** With no store, a lost session's unread messages have been handed back to their sender. */
export function dropUnread(host: SessionHost): void {
  const { life, storage, loss: { error } } = host;
  if (!storage && error && life.lanes.budget.unread > 0) stopReading(host, error);
}

/** A store has the messages of its own sessions, and counts them until they are parked. */
function bytesOf({ life, storage, runningHandlers, calls }: SessionHost): number {
  const { heldBytes, overhead } = life.lanes.budget;
  const isRunning = runningHandlers > 0 || calls.length > 0;
  const own = isRunning ? IDLE_SESSION_BYTES + (storage ? overhead : heldBytes) : 0;
  return own + (storage?.finishingBytes ?? 0);
}
