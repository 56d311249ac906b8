import { count, messageOf } from "../../errors.ts";
import { MAX_REASON_LENGTH } from "../../limits.ts";
import type { Clock } from "../../session/clock.ts";
import type { ServeOptions } from "../api/option_types.ts";
import { checkNumber } from "../api/settings.ts";
import type { SessionSummary } from "../api/user_types.ts";
import type { SessionHost, Watcher } from "../host/session_host.ts";
import type { Servers, Topic } from "../servers/servers.ts";
import { checkName } from "../session/channel_table.ts";
import { checkUserName } from "./names.ts";
import { byId, Listing, type SessionFilter } from "./listing.ts";

/** What users need of their server. */
export interface UsersOwner {
  readonly clock: Clock;
  /** The sessions that have not ended. */
  readonly open: ReadonlyMap<string, SessionHost>;
  readonly storage: StoredSessions | undefined;
}

export interface StoredSessions {
  /** The IDs of a user's sessions that no server has. */
  unownedOf(user: string): Promise<string[]>;
  /** Takes a session from the store, and from any owner, and runs this before anything else can. */
  seize<T>(id: string, step: () => T): Promise<T>;
}

type Rank = { id: string; createdAt: number; hasLink: boolean };
type Refusal = { message: string } & ({ id: string } | { user: string });

/** Finds and ends sessions, by user or by ID, on whichever server. */
export class Users {
  readonly #owner: UsersOwner;
  readonly #servers: Servers;
  readonly #maxSessions: number;
  /** Each user's sessions here, with when they were opened. */
  readonly #hosts = new Map<string, Map<SessionHost, number>>();
  readonly #listing: Listing;
  readonly #ranks: Topic<string, Rank[]>;
  readonly #refuse: Topic<Refusal, string[]>;

  constructor(
    owner: UsersOwner,
    servers: Servers,
    isInGroup: (group: string, host: SessionHost) => boolean,
    { maxSessionsPerUser, userOf }: ServeOptions,
  ) {
    if (maxSessionsPerUser !== undefined && !userOf) {
      throw new TypeError("maxSessionsPerUser needs userOf, which says whose a session is");
    }
    this.#owner = owner;
    this.#servers = servers;
    this.#maxSessions = Math.floor(
      checkNumber("maxSessionsPerUser", maxSessionsPerUser ?? Infinity, 1),
    );
    this.#listing = new Listing(servers, ({ user, group }) => {
      const hosts = user === undefined ? owner.open.values() : this.#hostsOf(user);
      return group === undefined ? hosts : [...hosts].filter((host) => isInGroup(group, host));
    });
    this.#ranks = servers.topic("sessions/ranks", (user) => this.#ranksOf(user));
    this.#refuse = servers.topic("sessions/refuse", (refusal) => this.#refuseHere(refusal));
  }

  add(host: SessionHost): void {
    const { session: { user }, storage } = host;
    if (user === undefined) return;
    const createdAt = storage?.createdAt ?? this.#owner.clock.date();
    this.#hosts.set(user, (this.#hosts.get(user) ?? new Map()).set(host, createdAt));
    host.watch(this.#forget);
  }

  /** Ends the oldest sessions of a user who has just opened one too many. */
  limit({ session: { user } }: SessionHost): void {
    if (user === undefined || this.#maxSessions === Infinity) return;
    const message = `its user has newer sessions, and may have ${count(this.#maxSessions)} ` +
      "(maxSessionsPerUser)";
    if (!this.#servers.isShared) {
      for (const { id } of this.#surplus(this.#ranksOf(user))) this.#refuseHere({ id, message });
      return;
    }
    // Servers that do this at the same time rank the sessions alike, and so end the same ones.
    this.#ranks.askAll(user).then((answers) => {
      const ranks = answers.flat().sort(byId).filter(({ id }, at, all) => id !== all[at - 1]?.id);
      return Promise.all(this.#surplus(ranks).map(({ id }) => this.abortSession(id, message)));
    }).catch(this.#servers.report);
  }

  list({ user, group }: SessionFilter = {}): AsyncIterableIterator<SessionSummary> {
    if (user !== undefined) checkUserName(user);
    if (group !== undefined) checkName(group, "group");
    return this.#listing.list({ user, group });
  }

  async abortSession(id: string, reason: unknown): Promise<number> {
    checkName(id, "session");
    const refusal = { id, message: wordsFor(reason) };
    if (this.#owner.open.has(id)) return (await this.#refuseHere(refusal)).length;
    return (await this.#seize(refusal)).length;
  }

  async abortUser(user: string, reason: unknown): Promise<number> {
    const message = wordsFor(reason);
    const ended = await this.#refuse.askAll({ user, message });
    const unowned = await this.#owner.storage?.unownedOf(user) ?? [];
    ended.push(...await Promise.all(unowned.map((id) => this.#seize({ id, message }))));
    // One may have been on its way from a server to the store, or from the store to a server.
    if (this.#owner.storage) ended.push(...await this.#refuse.askAll({ user, message }));
    return new Set(ended.flat()).size;
  }

  /** Ends a session that is not here. Its own server does that if it can, since it has the link. */
  async #seize(refusal: Refusal & { id: string }): Promise<string[]> {
    const ended = (await this.#refuse.askAll(refusal)).flat();
    if (ended.length > 0) return [refusal.id];
    return await this.#owner.storage?.seize(refusal.id, () => this.#refuseHere(refusal)) ?? [];
  }

  /** Ends them at once. Resolves to their IDs when a restart would remember. */
  async #refuseHere(refusal: Refusal): Promise<string[]> {
    const hosts = "id" in refusal
      ? [this.#owner.open.get(refusal.id) ?? []].flat()
      : this.#hostsOf(refusal.user);
    for (const { life } of hosts) life.end({ reason: "refused", message: refusal.message });
    const stored = await Promise.all(hosts.map((host) => host.storage?.committed() ?? true));
    return hosts.flatMap(({ id }, index) => stored[index] ? [id] : []);
  }

  #hostsOf(user: string): SessionHost[] {
    return [...this.#hosts.get(user)?.keys() ?? []];
  }

  #ranksOf(user: string): Rank[] {
    return Array.from(this.#hosts.get(user) ?? [], ([{ id, life }, createdAt]) => (
      // One that is "connecting" is about to have its first.
      { id, createdAt, hasLink: life.state !== "reconnecting" }
    ));
  }

  /** Those with no link go first, and then the oldest. The newest never goes. */
  #surplus(ranks: Rank[]): Rank[] {
    const older = ranks.sort((a, b) => a.createdAt - b.createdAt).slice(0, -1);
    return older.sort((a, b) => Number(a.hasLink) - Number(b.hasLink))
      .slice(0, Math.max(0, ranks.length - this.#maxSessions));
  }

  readonly #forget: Watcher = (host, transition) => {
    const user = host.session.user!;
    const hosts = this.#hosts.get(user);
    if (transition === "ended" && hosts?.delete(host) && hosts.size === 0) this.#hosts.delete(user);
  };
}

function wordsFor(reason: unknown): string {
  return reason === undefined
    ? "the server ended the session"
    : messageOf(reason).slice(0, MAX_REASON_LENGTH);
}
