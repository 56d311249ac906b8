/**
 * All that a server holds, who is charged for it, and what bounds it. The reference has this as a
 * table, under "Memory".
 *
 * A session is charged to its user, and one with no user to itself. When a limit is reached, whoever
 * holds far more than the others gives way. If nobody does, it is the newcomer who waits.
 */
import { count } from "../../errors.ts";
import { MAX_SESSION_BYTES } from "../../limits.ts";
import {
  MAX_HELD_BACK_SESSIONS,
  SERVER_DEFAULTS,
  SHED_TO,
  UNHURRIED_BYTES,
  USUAL_SESSIONS,
} from "../../server_limits.ts";
import type { Clock } from "../../session/clock.ts";
import type { Total } from "../../session/lanes/budget.ts";
import { checkNumber } from "../../endpoint/api/checks.ts";
import type { ServeOptions } from "../../endpoint/api/option_types.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import { Abandoned, dropUnread } from "./abandoned.ts";
import { fittedDefaults } from "./fitted_defaults.ts";
import { type Holding, rank, SharedLimit } from "./shared_limit.ts";
import { UserTotals } from "./user_totals.ts";

export interface Limits {
  /** How many sessions are open, their bytes in memory or in a store, and their bytes in memory. */
  sessions: number;
  buffered: number;
  memory: number;
  /** How far behind a member of a group may fall, and what one mailbox holds. */
  backlog: number;
  /** The stored sessions that have ended and are in memory. */
  ended: number;
  /** Other ended sessions that a handler or a method keeps in memory. One user may have half. */
  abandoned: number;
  /** Each user's ended sessions in the store. Those with and without unread messages count apart. */
  leftovers: number;
  /** Each of these, apart: feeds in memory, the watches on their signals, and unwritten letters. */
  logs: number;
  /** All mailboxes. */
  mail: number;
}

/** A stored session that has ended, and is in memory. */
export interface EndedHolding {
  size: number;
  /** Leaves it to the store, which has to take it off the ledger at once. */
  giveWay(): void;
}

/** The stored sessions that have ended, wherever they are. */
export interface StoredEnded {
  /** What those of a user that have unread messages take in the store. */
  unreadOf(user: string): number;
  /** Leaves some of those in memory to the store, until there is room. */
  makeRoom(isForNewcomer: boolean): void;
}

export class Ledger implements Total {
  /** What the open sessions hold. This includes backlogs that are in a store and not in memory. */
  bytes = 0;
  spareBytes = 0;
  readonly limit: number;
  readonly limits: Limits;
  readonly abandoned: Abandoned;
  /** Ended sessions whose messages `rateLimit` is holding back. */
  readonly heldBack: UserTotals = new UserTotals();
  /** Present with a store. */
  storedEnded: StoredEnded | undefined;
  readonly #open: ReadonlyMap<string, SessionHost>;
  readonly #ended = new Map<SessionHost, EndedHolding>();
  #endedBytes = 0;
  readonly #shared: Record<"sessions" | "buffered" | "ended", SharedLimit>;
  /** How much more the sessions may take before it has to look at each of them again. */
  #slack = 0;

  constructor(
    options: ServeOptions,
    windowBytes: number,
    clock: Clock,
    open: ReadonlyMap<string, SessionHost>,
  ) {
    const { sessions, buffered, memory, ended } = this.limits = limitsOf(options);
    this.limit = memory;
    this.abandoned = new Abandoned(clock, this.limits.abandoned);
    this.#open = open;
    this.#shared = {
      sessions: new SharedLimit(clock, {
        hosts: () => open.values(),
        isFull: () => open.size >= sessions,
        sizeOf: () => 1,
        isUnusual: ({ ofUser }) => ofUser > Math.max(1, Math.min(USUAL_SESSIONS, sessions / 4)),
        giveWay: (holding) => cutOff(holding, "sessions", sessions, "maxSessions"),
      }),
      buffered: new SharedLimit(clock, {
        hosts: () => open.values(),
        isFull: () => this.bytes - this.spareBytes >= buffered,
        sizeOf: ({ life: { lanes: { budget } } }) => budget.heldBytes - budget.spare,
        // Back-pressure lets any session hold a window each way.
        isUnusual: ({ ofUser, isOnly }) =>
          ofUser > 2 * windowBytes || (!isOnly && ofUser > buffered / 4),
        giveWay: (holding) => cutOff(holding, "bytes", buffered, "maxBufferedBytes"),
      }),
      ended: new SharedLimit(clock, {
        hosts: () => this.#ended.keys(),
        isFull: () => this.isFullOfEnded,
        sizeOf: (host) => this.#ended.get(host)!.size,
        isUnusual: ({ ofUser, isOnly }) => !isOnly && ofUser > ended / 4,
        giveWay: ({ host }) => this.#ended.get(host)?.giveWay(),
      }),
    };
  }

  /** Makes room for a user's new session, or says why there is none. */
  admit(user: string | undefined): string | undefined {
    const { sessions, buffered, leftovers } = this.limits;
    const heldBack = this.heldBack.of(user);
    if (user !== undefined && heldBack >= MAX_HELD_BACK_SESSIONS) {
      return `its user has ${count(heldBack)} ended sessions whose messages are held back ` +
        "(rateLimit)";
    }
    // With no user to charge, this would let one client keep all the others out for weeks.
    if (user !== undefined && (this.storedEnded?.unreadOf(user) ?? 0) >= leftovers) {
      return "its user has ended sessions whose unread messages fill their limit of " +
        `${count(leftovers)} bytes in the store (maxBufferedBytes)`;
    }
    this.storedEnded?.makeRoom(true);
    if (this.abandoned.isOverLimit(user) || !this.makeRoomForEnded(user)) {
      return "too many sessions have ended while their handlers or methods are still busy " +
        "(maxMemoryBytes)";
    }
    const ownSurplus = heldBack > 0 && this.#open.size + heldBack >= sessions;
    if (ownSurplus || !this.#shared.sessions.makeRoomFor(user)) {
      return `it has its limit of ${count(sessions)} sessions (maxSessions)`;
    }
    if (this.makeRoomFor(user)) return;
    return `it holds its limit of ${count(buffered)} bytes (maxBufferedBytes)`;
  }

  /** Whether the open sessions are within `maxBufferedBytes`, once other users have given way. */
  makeRoomFor(user: string | undefined): boolean {
    return this.#shared.buffered.makeRoomFor(user);
  }

  get unhurriedBytes(): number {
    const { buffered, backlog } = this.limits;
    return this.bytes > buffered / 4 ? 0 : Math.min(UNHURRIED_BYTES, backlog / 8);
  }

  get isFullOfEnded(): boolean {
    return this.#endedBytes >= this.limits.ended;
  }

  /** Whether one more of a user's ended sessions may be in memory, once others have given way. */
  makeRoomForEnded(user: string | undefined): boolean {
    this.storedEnded?.makeRoom(false);
    return this.#shared.ended.makeRoomFor(user);
  }

  addEnded(host: SessionHost, holding: EndedHolding): void {
    this.#ended.set(host, holding);
    this.#endedBytes += holding.size;
  }

  deleteEnded(host: SessionHost): void {
    this.#endedBytes -= this.#ended.get(host)?.size ?? 0;
    this.#ended.delete(host);
  }

  grew(bytes: number): void {
    if ((this.#slack -= bytes) >= 0) return;
    this.#slack = Infinity;
    // Later, because this happens in the middle of accepting a message.
    queueMicrotask(() => this.#shed());
  }

  #shed(): void {
    const { limit } = this;
    const { holdings } = rank(
      this.#open.values(),
      ({ life, storage }) => life.lanes.budget.heldBytes - (storage?.bytesInStoreOnly ?? 0),
    );
    let total = holdings.reduce((sum, { size }) => sum + size, 0);
    const target = total > limit ? SHED_TO * limit : total;
    // Growth below the limit is not told here, so a large slack could be out of date by its next use.
    this.#slack = Math.max(Math.min(limit - target, (1 - SHED_TO) * limit), limit / 100);
    for (let holding; total > target && (holding = holdings.pop()); total -= holding.size) {
      cutOff(holding, "bytes", limit, "maxMemoryBytes");
    }
  }
}

function limitsOf(options: ServeOptions): Limits {
  const fitted = fittedDefaults();
  const read = (name: keyof typeof fitted, least: number, usual = fitted[name]): number =>
    checkNumber(name, options[name] ?? usual, least);
  const buffered = read("maxBufferedBytes", 1);
  const memory = read("maxMemoryBytes", 1, Math.max(fitted.maxMemoryBytes, 2 * buffered));
  // What a store may hold does not depend on the memory of this process.
  const stored = options.maxBufferedBytes ?? SERVER_DEFAULTS.maxBufferedBytes;
  return {
    sessions: read("maxSessions", 0),
    buffered,
    memory,
    backlog: checkNumber(
      "maxBacklogBytes",
      options.maxBacklogBytes ?? SERVER_DEFAULTS.maxBacklogBytes,
      1,
    ),
    ended: memory / 2,
    abandoned: memory / 2,
    leftovers: Math.max(stored, MAX_SESSION_BYTES),
    logs: Math.floor(buffered / 4),
    mail: Math.floor((options.store ? stored : buffered) / 4),
  };
}

function cutOff({ host, ofUser }: Holding, unit: string, limit: number, option: string): void {
  const who = host.session.user === undefined ? "it" : "its user";
  const message = `${who} held ${count(ofUser)} ${unit}, more than any other, and the server ` +
    `was at its limit of ${count(limit)} (${option})`;
  host.life.end({ reason: "aborted", message });
  dropUnread(host);
}
