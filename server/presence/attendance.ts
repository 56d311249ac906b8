import type { Clock, Timer } from "../../session/clock.ts";
import type { SessionHost, Watcher } from "../../endpoint/session_host.ts";
import { Tally } from "./tally.ts";

/** A session that has a user and is in a group. */
interface Seat {
  groups: Set<string>;
  isPresent: boolean;
  /** Runs while it is present with no link. */
  grace: Timer | undefined;
}

/** A user who stays present for a time, because a session that has left this server may go on. */
export type Stay = [group: string, user: string, ms: number];

/** Who is present in each group through the sessions of this server. */
export class Attendance {
  readonly graceMs: number;
  readonly #clock: Clock;
  readonly #tallies = new Map<string, Tally>();
  readonly #seats = new Map<SessionHost, Seat>();
  readonly #stays = new Map<Timer, [group: string, user: string, until: number]>();
  #isClosed = false;

  constructor(clock: Clock, graceMs: number) {
    this.#clock = clock;
    this.graceMs = graceMs;
  }

  /** Returns who is present now, and how to stop hearing of changes. */
  listen(
    group: string,
    listener: (user: string, isPresent: boolean) => void,
  ): { users: string[]; stop(): void } {
    const { users } = this.#tally(group);
    this.#use(group, ({ listeners }) => listeners.add(listener));
    return { users, stop: () => this.#use(group, ({ listeners }) => listeners.delete(listener)) };
  }

  add(group: string, host: SessionHost): void {
    if (host.session.user === undefined || host.life.outcome) return;
    let seat = this.#seats.get(host);
    if (!seat) {
      this.#seats.set(host, seat = { groups: new Set(), isPresent: false, grace: undefined });
      host.watch(this.#follow);
      this.#review(host, seat);
    }
    if (seat.groups.has(group)) return;
    seat.groups.add(group);
    if (seat.isPresent) this.#count(group, host.session.user, true);
  }

  delete(group: string, host: SessionHost): void {
    const seat = this.#seats.get(host);
    if (!seat?.groups.delete(group)) return;
    const user = host.session.user!;
    if (host.life.outcome?.reason === "suspended") {
      this.stay([group, user, this.#graceLeftMs(host)]);
    }
    if (seat.isPresent) this.#count(group, user, false);
    if (seat.groups.size > 0) return;
    seat.grace?.cancel();
    this.#seats.delete(host);
  }

  stay([group, user, ms]: Stay): void {
    if (ms <= 0 || this.#isClosed) return;
    const timer = this.#clock.after(ms, () => {
      this.#stays.delete(timer);
      this.#count(group, user, false);
    });
    this.#stays.set(timer, [group, user, this.#clock.now() + ms]);
    this.#count(group, user, true);
  }

  /** Returns what is left of the stays, for another server to see out. */
  close(): Stay[] {
    const now = this.#clock.now();
    this.#isClosed = true;
    for (const timer of this.#stays.keys()) timer.cancel();
    return Array.from(this.#stays.values(), ([group, user, until]) => [group, user, until - now]);
  }

  readonly #follow: Watcher = (host, transition) => {
    const seat = this.#seats.get(host);
    if (seat && (transition === "linked" || transition === "unlinked")) this.#review(host, seat);
  };

  #review(host: SessionHost, seat: Seat): void {
    const isLinked = host.life.state === "connected";
    const leftMs = isLinked ? 0 : this.#graceLeftMs(host);
    seat.grace?.cancel();
    seat.grace = leftMs > 0
      ? this.#clock.after(leftMs, () => this.#mark(host, seat, false))
      : undefined;
    this.#mark(host, seat, isLinked || leftMs > 0);
  }

  #mark({ session }: SessionHost, seat: Seat, isPresent: boolean): void {
    if (seat.isPresent === isPresent) return;
    seat.isPresent = isPresent;
    for (const group of seat.groups) this.#count(group, session.user!, isPresent);
  }

  #graceLeftMs({ life: { linkLostAt = -Infinity } }: SessionHost): number {
    return Math.ceil(linkLostAt + this.graceMs - this.#clock.now());
  }

  #count(group: string, user: string, isReason: boolean): void {
    this.#use(group, (tally) => tally.count(user, isReason));
  }

  #tally(group: string): Tally {
    return this.#tallies.get(group) ?? new Tally();
  }

  #use(group: string, change: (tally: Tally) => void): void {
    const tally = this.#tally(group);
    change(tally);
    if (tally.isUnused) this.#tallies.delete(group);
    else this.#tallies.set(group, tally);
  }
}
