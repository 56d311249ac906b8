import type { Clock, Timer } from "../../session/clock.ts";
import type { SessionHost, Watcher } from "../../endpoint/session_host.ts";
import { fromText, type Stay, toText } from "./news.ts";
import { type Data, type Listener, Tally } from "./tally.ts";

/** A session that has a user and is in a group, as a member or through a loop. */
interface Seat {
  places: Map<string, Place>;
  isPresent: boolean;
  /** Runs while it is present with no link. */
  grace: Timer | undefined;
}

/** Why a session is in one group, and what it shows there. */
interface Place {
  isMember: boolean;
  loops: number;
  data: Data | undefined;
}

/** Who is present in each group through the sessions of this server. */
export class LocalPresence {
  readonly graceMs: number;
  readonly #clock: Clock;
  readonly #tallies = new Map<string, Tally>();
  readonly #seats = new Map<SessionHost, Seat>();
  readonly #stays = new Map<Timer, { stay: Stay; startedAt: number }>();
  #isClosed = false;

  constructor(clock: Clock, graceMs: number) {
    this.#clock = clock;
    this.graceMs = graceMs;
  }

  /** Returns who is present, and how to stop hearing of changes. */
  listen(group: string, listener: Listener): { tally: Tally; stop(): void } {
    const tally = this.#use(group, ({ listeners }) => listeners.add(listener));
    return { tally, stop: () => this.#use(group, ({ listeners }) => listeners.delete(listener)) };
  }

  add(group: string, host: SessionHost): void {
    const place = this.#enter(group, host);
    if (place) place.isMember = true;
  }

  delete(group: string, host: SessionHost): void {
    const place = this.#seats.get(host)?.places.get(group);
    if (!place) return;
    place.isMember = false;
    if (place.loops === 0) this.#leave(group, host, false);
  }

  /** Counts one loop, until the function that this returns is called. */
  visit(group: string, host: SessionHost): () => void {
    const place = this.#enter(group, host);
    if (place) place.loops++;
    return () => {
      if (!place || --place.loops > 0) return;
      if (place.isMember) this.setData(group, host, undefined);
      // A shutdown stops a follow, which its client then makes again on the next server.
      else this.#leave(group, host, host.endpoint.isDraining!);
    };
  }

  /** Returns whether the session is in the group. */
  setData(group: string, host: SessionHost, data: Data | undefined): boolean {
    const seat = this.#seats.get(host), place = seat?.places.get(group);
    if (!place) return false;
    place.data = data;
    if (seat!.isPresent) this.#tallies.get(group)!.setData(host.session.user!, place, data);
    return true;
  }

  /** For data from a session that is not in the group, where others of its user's may be. */
  setUserData(group: string, user: string, data: Data): void {
    const tally = this.#tallies.get(group);
    tally?.setData(user, tally, data);
  }

  /** Keeps a user present for a time with no session here. */
  stay(stay: Stay): void {
    const [group, user, ms, data] = stay;
    if (ms <= 0 || this.#isClosed) return;
    const source = { data: fromText(data) };
    const timer = this.#clock.after(ms, () => {
      this.#stays.delete(timer);
      this.#count(group, user, source, false);
    });
    this.#stays.set(timer, { stay, startedAt: this.#clock.now() });
    this.#count(group, user, source, true);
  }

  /** Returns what is left of the stays, for another server to see out. */
  close(): Stay[] {
    const now = this.#clock.now();
    this.#isClosed = true;
    for (const timer of this.#stays.keys()) timer.cancel();
    return Array.from(
      this.#stays.values(),
      ({ stay: [group, user, ms, data], startedAt }) => [group, user, startedAt + ms - now, data],
    );
  }

  #enter(group: string, host: SessionHost): Place | undefined {
    if (host.session.user === undefined || host.life.outcome) return;
    let seat = this.#seats.get(host);
    if (!seat) {
      this.#seats.set(host, seat = { places: new Map(), isPresent: false, grace: undefined });
      host.watch(this.#follow);
      this.#updateSeat(host, seat);
    }
    let place = seat.places.get(group);
    if (place) return place;
    seat.places.set(group, place = { isMember: false, loops: 0, data: undefined });
    if (seat.isPresent) this.#count(group, host.session.user, place, true);
    return place;
  }

  #leave(group: string, host: SessionHost, mayGoOn: boolean): void {
    const seat = this.#seats.get(host), place = seat?.places.get(group);
    if (!seat || !place) return;
    const { life, session: { user } } = host;
    seat.places.delete(group);
    if (life.outcome ? life.outcome.reason === "suspended" : mayGoOn) {
      const ms = life.state === "connected" ? this.graceMs : this.#graceLeftMs(host);
      this.stay([group, user!, ms, toText(place.data)]);
    }
    if (seat.isPresent) this.#count(group, user!, place, false);
    if (seat.places.size > 0) return;
    seat.grace?.cancel();
    this.#seats.delete(host);
  }

  readonly #follow: Watcher = (host, transition) => {
    const seat = this.#seats.get(host);
    if (!seat) return;
    if (transition === "linked" || transition === "unlinked") this.#updateSeat(host, seat);
    if (transition !== "ended") return;
    for (const group of seat.places.keys()) this.#leave(group, host, false);
  };

  #updateSeat(host: SessionHost, seat: Seat): void {
    const isLinked = host.life.state === "connected";
    const leftMs = isLinked ? 0 : this.#graceLeftMs(host);
    seat.grace?.cancel();
    seat.grace = leftMs > 0
      ? this.#clock.after(leftMs, () => this.#setPresent(host, seat, false))
      : undefined;
    this.#setPresent(host, seat, isLinked || leftMs > 0);
  }

  #setPresent({ session }: SessionHost, seat: Seat, isPresent: boolean): void {
    if (seat.isPresent === isPresent) return;
    seat.isPresent = isPresent;
    for (const [group, place] of seat.places) this.#count(group, session.user!, place, isPresent);
  }

  #graceLeftMs({ life: { linkLostAt = -Infinity } }: SessionHost): number {
    return Math.ceil(linkLostAt + this.graceMs - this.#clock.now());
  }

  #count(group: string, user: string, source: Pick<Place, "data">, isReason: boolean): void {
    this.#use(group, (tally) => tally.count(user, isReason, source, source.data));
  }

  #use(group: string, change: (tally: Tally) => void): Tally {
    const tally = this.#tallies.get(group) ?? new Tally();
    change(tally);
    if (tally.isUnused) this.#tallies.delete(group);
    else this.#tallies.set(group, tally);
    return tally;
  }
}
