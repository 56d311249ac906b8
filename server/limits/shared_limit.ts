/** Who gives way when a limit that all sessions share is reached. */
import { REST_FACTOR } from "../../server_limits.ts";
import type { Clock } from "../../session/clock.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";

export interface Holding {
  host: SessionHost;
  size: number;
  /** What its user holds, once those of the user's sessions that go before it have gone. */
  ofUser: number;
  /** Whether it is then its user's only session. */
  isOnly: boolean;
}

interface Standings {
  /** The last is the first to give way: the largest session of the user who holds most. */
  holdings: Holding[];
  byUser: Map<string | SessionHost, Holding>;
}

export function rank(
  hosts: Iterable<SessionHost>,
  sizeOf: (host: SessionHost) => number,
): Standings {
  const hasLink = ({ host }: Holding): number => Number(host.life.state === "connected");
  const holdings = Array.from(hosts, (host) => (
    { host, size: sizeOf(host), ofUser: 0, isOnly: true }
  ));
  // Among sessions of one size, those with no link go first, and then the oldest.
  holdings.reverse().sort((a, b) => a.size - b.size || hasLink(b) - hasLink(a));
  const byUser: Standings["byUser"] = new Map();
  for (const holding of holdings) {
    const user = holding.host.session.user ?? holding.host;
    const smaller = byUser.get(user);
    holding.ofUser = holding.size + (smaller?.ofUser ?? 0);
    holding.isOnly = !smaller;
    byUser.set(user, holding);
  }
  return { holdings: holdings.sort((a, b) => a.ofUser - b.ofUser), byUser };
}

interface Rule {
  hosts(): Iterable<SessionHost>;
  isFull(): boolean;
  sizeOf(host: SessionHost): number;
  /** Whether its user holds more than ordinary use explains. Nobody else gives way. */
  isUnusual(holding: Holding): boolean;
  /** It may have gone already. */
  giveWay(holding: Holding): void;
}

export class SharedLimit {
  readonly #clock: Clock;
  readonly #rule: Rule;
  /** One ranking serves a crowd of newcomers. It must not keep ended sessions in memory. */
  #standings: WeakRef<Standings> | undefined;
  #staleAt = 0;

  constructor(clock: Clock, rule: Rule) {
    this.#clock = clock;
    this.#rule = rule;
  }

  /** Returns whether there is room, once those who hold over twice what this user does have made it. */
  makeRoomFor(user: string | undefined): boolean {
    const rule = this.#rule;
    if (!rule.isFull()) return true;
    const { holdings, byUser } = this.#recentStandings();
    const own = (user !== undefined && byUser.get(user)?.ofUser) || 0;
    while (rule.isFull()) {
      if ((holdings.at(-1)?.ofUser ?? 0) <= 2 * own) return false;
      rule.giveWay(holdings.pop()!);
    }
    return true;
  }

  #recentStandings(): Standings {
    const startedAt = this.#clock.now();
    const recent = startedAt < this.#staleAt && this.#standings?.deref();
    if (recent) return recent;
    const standings = rank(this.#rule.hosts(), this.#rule.sizeOf);
    standings.holdings = standings.holdings.filter(this.#rule.isUnusual);
    this.#standings = new WeakRef(standings);
    this.#staleAt = startedAt + REST_FACTOR * (this.#clock.now() - startedAt);
    return standings;
  }
}
