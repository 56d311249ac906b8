import { count, messageOf, RefusedError } from "../../errors.ts";
import { MAX_NAME_LENGTH, MAX_REASON_LENGTH } from "../../limits.ts";
import { checkName, checkNumber, checkUserName } from "../../endpoint/api/checks.ts";
import { checkOptions } from "../../endpoint/api/option_names.ts";
import type { ServeOptions } from "../../endpoint/api/option_types.ts";
import type { SessionSummary } from "../../endpoint/api/user_types.ts";
import type { SessionHost, Watcher } from "../../endpoint/session_host.ts";
import { handled, SerialQueue } from "../../endpoint/promises.ts";
import type { Directory } from "../directory.ts";
import type { Topic } from "../other_servers.ts";
import { AbortLog } from "./abort_log.ts";
import { byId, Listing, type SessionFilter } from "./listing.ts";

type Rank = { id: string; createdAt: number; hasLink: boolean };
type WhomToRefuse = { message: string } & ({ ids: string[] } | { user: string; by?: string });

/** Finds and ends sessions, by user or by ID, on whichever server. */
export class Users {
  readonly aborts: AbortLog = new AbortLog();
  readonly #directory: Directory;
  readonly #userOf: ServeOptions["userOf"];
  readonly #maxSessions: number;
  /** Each user's sessions here, with when they were opened. */
  readonly #hosts = new Map<string, Map<SessionHost, number>>();
  /** The users who have opened a session since their last check of `maxSessionsPerUser` began. */
  readonly #awaitingCheck = new Set<string>();
  readonly #checks = new SerialQueue<string>();
  readonly #listing: Listing;
  readonly #ranks: Topic<string, Rank[]>;
  readonly #refuse: Topic<WhomToRefuse, string[]>;

  constructor(directory: Directory, { maxSessionsPerUser, authenticate, userOf }: ServeOptions) {
    const { servers, groups } = directory;
    if (maxSessionsPerUser !== undefined && !userOf) {
      throw new TypeError("maxSessionsPerUser needs userOf, which says whose a session is");
    }
    this.#directory = directory;
    // A client that `authenticate` let in with no identity is nobody in particular.
    this.#userOf = authenticate && userOf
      ? (identity) => identity === undefined ? undefined : userOf(identity)
      : userOf;
    this.#maxSessions = Math.floor(
      checkNumber("maxSessionsPerUser", maxSessionsPerUser ?? Infinity, 1),
    );
    this.#listing = new Listing(servers, ({ user, group }) => {
      const hosts = user === undefined ? directory.open.values() : this.#hostsOf(user);
      return group === undefined ? hosts : [...hosts].filter((host) => groups.has(group, host));
    });
    this.#ranks = servers.topic("sessions/ranks", (user) => this.#ranksOf(user));
    this.#refuse = servers.topic("sessions/refuse", (whom) => this.#refuseHere(whom));
  }

  /** Whom an identity belongs to. Throws what `userOf` throws, or `RefusedError` for a bad result. */
  checkUser(identity: unknown): string | undefined {
    const userOf = this.#userOf;
    const user: unknown = userOf?.(identity);
    if (user === undefined) return;
    try {
      if (user instanceof Promise) {
        handled(user);
        throw new TypeError("it returned a promise");
      }
      checkUserName(user);
      return user as string;
    } catch (cause) {
      const message = `userOf must return text or undefined: ${messageOf(cause)}`;
      this.#directory.settings.report(new TypeError(message));
      throw new RefusedError("the server's userOf gave no valid user");
    }
  }

  add(host: SessionHost): void {
    const { session: { user }, storage } = host;
    if (user === undefined) return;
    const createdAt = storage?.createdAt ?? this.#directory.clock.date();
    this.#hosts.set(user, (this.#hosts.get(user) ?? new Map()).set(host, createdAt));
    host.watch(this.#forget);
  }

  isHere(user: string): boolean {
    return this.#hosts.has(user);
  }

  /** Ends the oldest sessions of a user who has just opened one too many. */
  limit({ session: { user } }: SessionHost): void {
    if (user === undefined || this.#maxSessions === Infinity) return;
    if (!this.#directory.servers.isShared) {
      return void this.#refuseHere(this.#surplus(this.#ranksOf(user)));
    }
    // One check that has yet to start serves for every session that opens before it does.
    if (this.#awaitingCheck.has(user)) return;
    this.#awaitingCheck.add(user);
    this.#checks.run(user, async () => {
      this.#awaitingCheck.delete(user);
      // Servers that do this at the same time rank the sessions alike, and so end the same ones.
      const ranks = (await this.#ranks.askAll(user)).flat().sort(byId);
      const surplus = this.#surplus(ranks.filter(({ id }, at) => id !== ranks[at - 1]?.id));
      if (surplus.ids.length > 0) await this.#refuse.askAll(surplus);
    }).catch(this.#directory.servers.report);
  }

  list(filter: SessionFilter = {}): AsyncIterableIterator<SessionSummary> {
    checkOptions("listSessions", filter, ["user", "group"]);
    const { user, group } = filter;
    if (user !== undefined) checkUserName(user);
    if (group !== undefined) checkName(group, "group");
    return this.#listing.list({ user, group });
  }

  async abortSession(id: string, reason: unknown): Promise<number> {
    if (typeof id !== "string") {
      throw new TypeError(`a session's ID must be a string, not of type ${typeof id}`);
    }
    const message = wordsFor(reason);
    if (id.length > MAX_NAME_LENGTH) return 0;
    if (this.#directory.open.has(id)) {
      return (await this.#refuseHere({ ids: [id], message })).length;
    }
    return (await this.#seize(id, message)).length;
  }

  async abortUser(user: string, reason: unknown): Promise<number> {
    const message = wordsFor(reason);
    const whom = { user, message, by: this.aborts.author };
    const ended = await this.#refuse.askAll(whom);
    const unowned = await this.#directory.storage?.unownedOf(user) ?? [];
    ended.push(...await Promise.all(unowned.map((id) => this.#seize(id, message))));
    // One may have been on its way from a server to the store, or from the store to a server.
    if (this.#directory.storage) ended.push(...await this.#refuse.askAll(whom));
    return new Set(ended.flat()).size;
  }

  /** Ends a session that is not here. Its own server does that if it can, since it has the link. */
  async #seize(id: string, message: string): Promise<string[]> {
    const whom = { ids: [id], message };
    if ((await this.#refuse.askAll(whom)).flat().length > 0) return [id];
    return await this.#directory.storage?.seize(id, () => this.#refuseHere(whom)) ?? [];
  }

  /** Ends them at once. Resolves to their IDs when a restart would remember. */
  async #refuseHere(whom: WhomToRefuse): Promise<string[]> {
    if ("user" in whom) this.aborts.add(whom.user, whom.message, whom.by);
    const hosts = "ids" in whom
      ? whom.ids.flatMap((id) => this.#directory.open.get(id) ?? [])
      : this.#hostsOf(whom.user);
    for (const { life } of hosts) life.end({ reason: "refused", message: whom.message });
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
  #surplus(ranks: Rank[]): WhomToRefuse & { ids: string[] } {
    const older = ranks.sort((a, b) => a.createdAt - b.createdAt).slice(0, -1);
    const ids = older.sort((a, b) => Number(a.hasLink) - Number(b.hasLink))
      .slice(0, Math.max(0, ranks.length - this.#maxSessions)).map(({ id }) => id);
    const most = count(this.#maxSessions);
    return {
      ids,
      message: `its user has newer sessions, and may have ${most} (maxSessionsPerUser)`,
    };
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
