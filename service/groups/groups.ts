import { encode, Encoded } from "../../codec/encode.ts";
import { messageOf, SessionClosedError } from "../../errors.ts";
import { DEFAULTS } from "../../limits.ts";
import type { Clock } from "../../session/clock.ts";
import { GROUP_PREFIX, readPrefixed } from "../storage/records.ts";
import type { GroupCursor, OpenStore } from "../../store/store.ts";
import { checkName } from "../session/channel_table.ts";
import type { ServeOptions } from "../api/option_types.ts";
import { handled } from "../promises.ts";
import type { Registry } from "../server/directory.ts";
import type { BroadcastOptions, Group } from "../api/server_types.ts";
import type { SessionHost } from "../host/session_host.ts";
import { type AnySession, checkNumber, type Settings } from "../api/settings.ts";
import type { StoredHost } from "../storage/stored_host.ts";
import { type BacklogLimits, FanOut } from "./fan_out.ts";
import { Roster } from "./roster.ts";
import { SharedRoster } from "../storage/shared_roster.ts";

const NOBODY: ReadonlySet<string> = new Set();

/** A server's groups. One with no member here costs nothing, so names may come and go freely. */
export class Groups {
  readonly #registry: Registry;
  readonly #settings: Settings;
  readonly #clock: Clock;
  readonly #store: OpenStore | undefined;
  readonly #limits: BacklogLimits;
  readonly #rosters = new Map<string, Roster>();
  readonly #changes = new WeakMap<object, Promise<void>>();
  readonly #joined = new Map<SessionHost, Set<Roster>>();

  constructor(
    registry: Registry,
    settings: Settings,
    options: ServeOptions,
    clock: Clock,
    store?: OpenStore,
  ) {
    this.#registry = registry;
    this.#settings = settings;
    this.#clock = clock;
    this.#store = store;
    this.#limits = {
      maxBacklogBytes: checkNumber(
        "maxBacklogBytes",
        options.maxBacklogBytes ?? DEFAULTS.maxBacklogBytes,
        1,
      ),
      overTotal: () => registry.isFull,
    };
  }

  group(name: string): Group {
    checkName(name, "group");
    return {
      name,
      add: (session) => this.#inOrder(session, () => this.#add(name, session as AnySession)),
      delete: (session) => this.#inOrder(session, () => this.#delete(name, session as AnySession)),
      members: async () => await this.#roster(name).members(),
      send: (value: unknown, options?: BroadcastOptions) =>
        this.#registry.isClosing
          ? handled(
            Promise.reject(
              new SessionClosedError(`cannot send to group "${name}": the server has shut down`),
            ),
          )
          : this.#send(name, value, options),
    };
  }

  /** Puts a session that came from the store back into its groups. */
  adopt(host: StoredHost): void {
    for (
      const [name, { cursor }] of readPrefixed<{ cursor?: GroupCursor }>(
        host.keeper.claim.records,
        GROUP_PREFIX,
      )
    ) {
      this.#join(name, host, cursor).catch((error) => this.#reportUnlessStopping(error));
    }
  }

  /** A session that has ended leaves its groups, unless it goes on elsewhere. Never rejects. */
  async ended(host: SessionHost): Promise<void> {
    const rosters = [...this.#joined.get(host) ?? []];
    this.#joined.delete(host);
    await Promise.all(rosters.map(async (roster) => {
      if (host.outcome!.reason !== "suspended") {
        await roster.delete(host).catch((error) => this.#reportUnlessStopping(error));
      }
      roster.forget(host);
      this.#dropIfEmpty(roster);
    }));
  }

  /** In a shared store a change takes several steps, which the next change must not overtake. */
  #inOrder(session: object, change: () => Promise<void>): Promise<void> {
    if (!this.#store?.groups || Object(session) !== session) return change();
    const changed = (this.#changes.get(session) ?? Promise.resolve()).then(change, change);
    this.#changes.set(session, changed);
    return changed;
  }

  #roster(name: string): Roster {
    const known = this.#rosters.get(name);
    if (known) return known;
    const fanOut = new FanOut(this.#limits, this.#clock);
    const shared = this.#store?.groups;
    return shared
      ? new SharedRoster(name, fanOut, shared, (error) => this.#reportUnlessStopping(error))
      : new Roster(name, fanOut, this.#store !== undefined);
  }

  #hostOf(session: AnySession): SessionHost | undefined {
    if (session?.server !== this.#registry.server) {
      throw new TypeError("a group's member must be a session of the same server");
    }
    const host = this.#registry.entries.get(session.id)?.host;
    return host?.session === session ? host : undefined;
  }

  async #add(name: string, session: AnySession): Promise<void> {
    const host = this.#hostOf(session);
    if (host) await this.#join(name, host);
  }

  #join(name: string, host: SessionHost, cursor?: GroupCursor): Promise<void> {
    const roster = this.#roster(name);
    this.#rosters.set(name, roster);
    this.#joined.set(host, (this.#joined.get(host) ?? new Set()).add(roster));
    return roster.add(host, cursor);
  }

  async #delete(name: string, session: AnySession): Promise<void> {
    const host = this.#hostOf(session);
    const roster = this.#rosters.get(name);
    if (!host || !roster) return;
    await roster.delete(host);
    if (!roster.local.has(host)) this.#joined.get(host)?.delete(roster);
    this.#dropIfEmpty(roster);
  }

  async #send(
    name: string,
    value: unknown,
    { channel = "", except }: BroadcastOptions = {},
  ): Promise<number> {
    checkName(channel);
    const { beforeSend, maxMessageBytes } = this.#settings;
    const message = new Encoded(
      encode(beforeSend ? beforeSend(value, { channel }) : value, maxMessageBytes),
    );
    return await this.#roster(name).send(channel, message, except ? idsOf(except) : NOBODY);
  }

  #dropIfEmpty(roster: Roster): void {
    if (roster.local.size === 0 && this.#rosters.get(roster.name) === roster) {
      this.#rosters.delete(roster.name);
    }
  }

  #reportUnlessStopping(error: unknown): void {
    if (!this.#registry.isClosing) this.#settings.report(error);
  }
}

function idsOf(except: NonNullable<BroadcastOptions["except"]>): Set<string> {
  const members = typeof except === "object" && Symbol.iterator in except ? except : [except];
  return new Set(Array.from(members, (member) => {
    const id = typeof member === "string" ? member : member?.id;
    if (typeof id === "string") return id;
    throw new TypeError(`except has ${messageOf(member)}; it takes sessions or their IDs`);
  }));
}
