import { messageOf, shutDownError } from "../../errors.ts";
import { Broadcast } from "../../session/lanes/broadcasts.ts";
import { SmallMap } from "../../session/small_map.ts";
import { checkName } from "../../endpoint/api/checks.ts";
import { checkOptions } from "../../endpoint/api/option_names.ts";
import type { BroadcastOptions, Group } from "../../endpoint/api/session_types.ts";
import type { ServerSession } from "../../endpoint/api/user_types.ts";
import type { SessionHost, Watcher } from "../../endpoint/session_host.ts";
import type { Directory } from "../directory.ts";
import { handled } from "../../endpoint/promises.ts";
import { encodeMessage } from "../../endpoint/channels/encode_message.ts";
import type { GroupPlace } from "../../endpoint/storage_part.ts";
import { refusal } from "../../endpoint/unawaited.ts";
import { FanOut } from "./fan_out.ts";
import { MemoryRoster, NotStoredError, type Roster } from "./roster.ts";

const NOBODY: ReadonlySet<string> = new Set();

interface Memberships {
  /** The latest join of each group that the session is in. */
  joins: SmallMap<string, Promise<unknown>>;
  /** Once it has ended, the work of leaving them. */
  left?: Promise<unknown>;
}

/** A server's groups. One with no member here costs nothing, so names may come and go freely. */
export class Groups {
  /** A store replaces this. */
  newRoster = (_name: string, fanOut: FanOut): Roster => new MemoryRoster(fanOut);
  readonly #directory: Directory;
  readonly #rosters = new Map<string, Roster>();
  readonly #joined = new WeakMap<SessionHost, Memberships>();
  #hasReportedLateBroadcast = false;

  constructor(directory: Directory) {
    this.#directory = directory;
  }

  group(name: string): Group {
    checkName(name, "group");
    return {
      name,
      add: (session) => this.#change(session, (host) => this.join(name, host)),
      delete: (session) => this.#change(session, (host) => this.#leave(name, host)),
      members: async () => await this.#roster(name).members(),
      presence: (options = {}) => {
        checkOptions("presence", options, ["signal", "as", "data"]);
        const host = options.as === undefined ? undefined : this.#hostOf(options.as);
        return this.#directory.presence.read(name, options, host) as never;
      },
      setPresence: (session, data) =>
        this.#directory.presence.set(name, this.#hostOf(session), data),
      send: (value: unknown, options?: BroadcastOptions) => {
        if (this.#directory.isClosing) {
          const error = shutDownError(`send to group "${name}"`);
          return refusal(error, this.#reportLateBroadcast);
        }
        const sent: Promise<number> = this.#send(name, value, options).catch((error) => {
          if (!(error instanceof NotStoredError)) throw error;
          // This can happen at any moment and is no mistake, so it must not crash the process.
          handled(sent);
          throw this.#directory.isDraining ? shutDownError(`send to group "${name}"`) : error;
        });
        return sent;
      },
    };
  }

  join(name: string, host: SessionHost, place?: GroupPlace): Promise<unknown> {
    const roster = this.#roster(name);
    this.#rosters.set(name, roster);
    const joined = this.#joined.get(host) ?? { joins: new SmallMap() };
    this.#joined.set(host, joined);
    host.watch(this.#leaveAtEnd);
    const join = roster.add(host, place).finally(() => this.#dropIfEmpty(name));
    joined.joins.set(name, join);
    if (!place?.leaving) this.#directory.presence.local.add(name, host);
    return join;
  }

  has(name: string, host: SessionHost): boolean {
    return this.#joined.get(host)?.joins.has(name) ?? false;
  }

  /** Resolves once a session that has ended is out of its groups. Never rejects. */
  left(host: SessionHost): Promise<unknown> | undefined {
    return this.#joined.get(host)?.left;
  }

  /** Once the server is closing, the store is expected to fail what still waits for it. */
  readonly report = (error: unknown): void => {
    if (!this.#directory.isClosing) this.#directory.settings.report(error);
  };

  /** A timer that broadcasts would otherwise report at every tick. */
  readonly #reportLateBroadcast = (error: unknown): void => {
    if (!this.#hasReportedLateBroadcast) this.#directory.settings.report(error);
    this.#hasReportedLateBroadcast = true;
  };

  readonly #leaveAtEnd: Watcher = (host, transition) => {
    if (transition !== "ended") return;
    const joined = this.#joined.get(host)!;
    const leave = (name: string) => this.#leave(name, host).catch(this.report);
    joined.left = Promise.all([...joined.joins.keys()].map(leave));
  };

  async #change(
    session: ServerSession,
    change: (host: SessionHost) => Promise<unknown>,
  ): Promise<void> {
    const host = this.#hostOf(session);
    if (!host) return;
    await change(host).catch((error) => {
      // The session has been suspended, and its next owner finishes the change.
      if (!this.#directory.isClosing) throw error;
    });
  }

  /** Returns nothing for a session that has ended. */
  #hostOf(session: ServerSession): SessionHost | undefined {
    if (session?.server !== this.#directory.server) {
      throw new TypeError("a group's member must be a session of the same server");
    }
    const host = this.#directory.hostOf(session.id);
    return host?.session === session && !host.life.outcome ? host : undefined;
  }

  #roster(name: string): Roster {
    return this.#rosters.get(name) ??
      this.newRoster(name, new FanOut(this.#directory));
  }

  async #leave(name: string, host: SessionHost): Promise<void> {
    const joins = this.#joined.get(host)?.joins;
    const join = joins?.get(name);
    this.#directory.presence.local.delete(name, host);
    await this.#rosters.get(name)?.delete(host);
    // Unless it has been added again in the meantime.
    if (joins?.get(name) === join) joins?.delete(name);
    this.#dropIfEmpty(name);
  }

  async #send(
    name: string,
    value: unknown,
    options: BroadcastOptions = {},
  ): Promise<number> {
    checkOptions("send", options, ["channel", "except", "transaction"]);
    const { channel = "", except, transaction } = options;
    checkName(channel);
    const { bytes } = encodeMessage(this.#directory.settings, value, channel);
    const ids = except ? idsOf(except) : NOBODY;
    if (transaction === undefined) {
      return await this.#roster(name).send(new Broadcast(channel, bytes), ids);
    }
    const { groups } = this.#directory.within(transaction);
    return await groups.publish(name, { channel, except: [...ids], bytes });
  }

  #dropIfEmpty(name: string): void {
    if (this.#rosters.get(name)?.isEmpty) this.#rosters.delete(name);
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
