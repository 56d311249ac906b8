import { encode, Encoded } from "../../codec/encode.ts";
import { messageOf, SessionClosedError } from "../../errors.ts";
import { DEFAULTS } from "../../limits.ts";
import type { GroupCursor } from "../../store/store.ts";
import type { ServeOptions } from "../api/option_types.ts";
import type { BroadcastOptions, Group } from "../api/session_types.ts";
import { type AnySession, checkNumber } from "../api/settings.ts";
import type { Endpoint, SessionHost, Watcher } from "../host/session_host.ts";
import { handled, SerialQueue } from "../promises.ts";
import { checkName } from "../session/channel_table.ts";
import { type BacklogLimits, FanOut } from "./fan_out.ts";
import { LocalRoster, type Roster } from "./roster.ts";

const NOBODY: ReadonlySet<string> = new Set();

/** What groups need of their server. */
export interface GroupsOwner extends Endpoint {
  readonly isFull: boolean;
  /** Whether it has begun to let go of sessions that a broadcast would then miss. */
  readonly isClosing: boolean;
  hostOf(id: string): SessionHost | undefined;
}

/** A server's groups. One with no member here costs nothing, so names may come and go freely. */
export class Groups {
  /** Set by a store whose groups span servers. */
  sharedRoster: ((name: string, fanOut: FanOut) => Roster) | undefined;
  readonly #owner: GroupsOwner;
  readonly #limits: BacklogLimits;
  readonly #rosters = new Map<string, Roster>();
  readonly #changes = new SerialQueue<unknown>();
  /** Each member's groups, and once it has ended, the work of leaving them. */
  readonly #joined = new WeakMap<SessionHost, { names: Set<string>; left?: Promise<unknown> }>();

  constructor(owner: GroupsOwner, options: ServeOptions) {
    const maxBacklogBytes = options.maxBacklogBytes ?? DEFAULTS.maxBacklogBytes;
    this.#owner = owner;
    this.#limits = {
      maxBacklogBytes: checkNumber("maxBacklogBytes", maxBacklogBytes, 1),
      overTotal: () => owner.isFull,
    };
  }

  group(name: string): Group {
    checkName(name, "group");
    return {
      name,
      add: (session) => this.#change(session as AnySession, (host) => this.join(name, host)),
      delete: (session) => this.#change(session as AnySession, (host) => this.#leave(name, host)),
      members: async () => await this.#roster(name).members(),
      send: (value: unknown, options?: BroadcastOptions) => {
        if (!this.#owner.isClosing) return this.#send(name, value, options);
        const message = `cannot send to group "${name}": the server has shut down`;
        return handled(Promise.reject(new SessionClosedError(message)));
      },
    };
  }

  join(name: string, host: SessionHost, cursor?: GroupCursor): Promise<void> {
    const roster = this.#roster(name);
    this.#rosters.set(name, roster);
    const joined = this.#joined.get(host) ?? { names: new Set() };
    this.#joined.set(host, joined);
    joined.names.add(name);
    host.watch(this.#leaveAtEnd);
    return roster.add(host, cursor);
  }

  /** Resolves once a session that has ended is out of its groups. Never rejects. */
  left(host: SessionHost): Promise<unknown> | undefined {
    return this.#joined.get(host)?.left;
  }

  /** Once the server is closing, the store is expected to fail what still waits for it. */
  readonly report = (error: unknown): void => {
    if (!this.#owner.isClosing) this.#owner.settings.report(error);
  };

  /** A suspended session goes on elsewhere, and so is a member still. */
  readonly #leaveAtEnd: Watcher = (host, transition) => {
    if (transition !== "ended") return;
    const joined = this.#joined.get(host)!;
    joined.left = Promise.all(Array.from(joined.names, async (name) => {
      if (host.life.outcome!.reason !== "suspended") {
        await this.#leave(name, host).catch(this.report);
      }
      this.#rosters.get(name)?.forget(host);
      this.#dropIfEmpty(name);
    }));
  };

  #change(session: AnySession, change: (host: SessionHost) => Promise<void>): Promise<void> {
    const step = async (): Promise<void> => {
      if (session?.server !== this.#owner.server) {
        throw new TypeError("a group's member must be a session of the same server");
      }
      const host = this.#owner.hostOf(session.id);
      if (host?.session === session && !host.life.outcome) await change(host);
    };
    // In a shared store a change takes several steps, which the next change must not overtake.
    return this.sharedRoster ? this.#changes.run(session, step) : step();
  }

  #roster(name: string): Roster {
    const known = this.#rosters.get(name);
    if (known) return known;
    const fanOut = new FanOut(this.#limits, this.#owner.clock);
    return this.sharedRoster?.(name, fanOut) ?? new LocalRoster(name, fanOut);
  }

  async #leave(name: string, host: SessionHost): Promise<void> {
    await this.#rosters.get(name)?.delete(host);
    if (!this.#rosters.get(name)?.local.has(host)) this.#joined.get(host)?.names.delete(name);
    this.#dropIfEmpty(name);
  }

  async #send(
    name: string,
    value: unknown,
    { channel = "", except }: BroadcastOptions = {},
  ): Promise<number> {
    checkName(channel);
    const { beforeSend, maxMessageBytes } = this.#owner.settings;
    const message = new Encoded(
      encode(beforeSend ? beforeSend(value, { channel }) : value, maxMessageBytes),
    );
    return await this.#roster(name).send(channel, message, except ? idsOf(except) : NOBODY);
  }

  #dropIfEmpty(name: string): void {
    if (this.#rosters.get(name)?.local.size === 0) this.#rosters.delete(name);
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
