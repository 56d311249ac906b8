/**
 * A server's sessions that have ended and are still needed: they have messages to read or hand back,
 * or a client that may ask how they ended. They belong in the store, and not in memory.
 *
 * One whose messages are being handled stays here, unless its user or its failing handler has to give
 * way. Of the others, those that were used last stay while there is room, since the application may
 * yet read them. The rest are parked.
 */
import { HoldfastError } from "../errors.ts";
import type { Directory } from "../server/directory.ts";
import type { StoredEnded } from "../server/limits/ledger.ts";
import { ABANDONED_MS, IDLE_ENDED_SESSIONS, PUT_OFF_MS } from "../server_limits.ts";
import type { Timer } from "../session/clock.ts";
import { Leftovers } from "./leftovers.ts";
import type { ParkedSessions } from "./parked_sessions.ts";
import { type Leftover, nextDeadlineOf } from "./records.ts";
import type { SessionStorage } from "./session_storage.ts";

interface Entry {
  deadline?: Timer;
  leftover?: Leftover;
  /** Until then its messages count as being handled. Each one that is finished puts this off. */
  busyUntil: number;
}

export class EndedSessions implements StoredEnded {
  readonly #directory: Directory;
  readonly #parked: ParkedSessions;
  readonly #here = new Map<SessionStorage, Entry>();
  readonly #leftovers = new Leftovers();
  /** The sessions with no handler running. The least recently used come first. */
  readonly #idleWithUnread = new Set<SessionStorage>();
  readonly #idleWithNone = new Set<SessionStorage>();
  #hasReportedUnread = false;

  constructor(directory: Directory, parked: ParkedSessions) {
    this.#directory = directory;
    this.#parked = parked;
    directory.ledger.storedEnded = this;
  }

  /** Takes a session that has ended, each time that it has been used. */
  used(storage: SessionStorage): void {
    const { isOwned, isParking, end, leftover, record: { retryAt }, host: { life } } = storage;
    if (!isOwned || isParking || this.#directory.hasReached("closed")) return;
    if (!end.isNeeded) return this.#forget(storage);
    // A client whose identity has changed is waiting for its messages to be handled.
    const isAwaited = life.outcome!.renew && end.isFinishing;
    const isResting = retryAt !== undefined && end.uses > 0 && leftover.hasUnread && !isAwaited;
    const isBusy = leftover.hasUnread && !isResting && (end.uses > 0 || hasReader(storage));
    if (isResting && retryAt - life.clock.date() >= PUT_OFF_MS) return void this.#park(storage);
    const entry = this.#here.get(storage) ?? this.#admit(storage, isBusy);
    if (!entry) return void this.#park(storage);
    entry.busyUntil = isBusy ? life.clock.now() + ABANDONED_MS : -Infinity;
    this.#leftovers.count(entry.leftover, -1);
    this.#leftovers.count(entry.leftover = leftover, 1);
    this.#idleWithUnread.delete(storage);
    this.#idleWithNone.delete(storage);
    if (end.uses > 0) return;
    const idle = (leftover.hasUnread ? this.#idleWithUnread : this.#idleWithNone).add(storage);
    const [oldest] = idle;
    if (idle.size > IDLE_ENDED_SESSIONS) this.#park(oldest);
    const limit = this.#directory.ledger.limits.leftovers;
    if (leftover.hasUnread || this.#storedOf(leftover) <= limit) return;
    // Only those that are parked can be deleted to make room in the store.
    for (const other of idle) if (other.host.session.user === leftover.user) this.#park(other);
  }

  close(): void {
    // Not for `onError`, since a correct program may have meant to read them later.
    const [left] = this.#idleWithUnread;
    if (left && !this.#hasReportedUnread) console.warn(`Holdfast: ${unread(left)}`);
    for (const storage of this.#here.keys()) this.#forget(storage);
  }

  unreadOf(user: string): number {
    return this.#storedOf({ user, hasUnread: true });
  }

  /**
   * Those whose messages are not being handled go first, oldest first. A handler that has thrown will
   * probably throw again, so a newcomer goes before its next try.
   */
  makeRoom(isForNewcomer: boolean): void {
    const { ledger, clock } = this.#directory;
    for (const failingToo of isForNewcomer ? [false, true] : [false]) {
      for (const [storage, { busyUntil }] of this.#here) {
        if (!ledger.isFullOfEnded) return;
        if (failingToo ? storage.record.failures : busyUntil <= clock.now()) this.#park(storage);
      }
    }
  }

  /** If a handler is running with its messages, or has yet to, that runs again later. */
  async #park(storage: SessionStorage): Promise<void> {
    if (storage.isParking) return;
    const { record, end, host: { session } } = storage;
    const isWanted = end.uses > 0 || storage.awaitsHandler;
    storage.isParking = true;
    this.#forget(storage);
    if (end.uses > 0 && storage.hasUnfinished) {
      // The message that a loop has is finished first, so that none is handled twice.
      this.#directory.ledger.abandoned.add(storage.host);
      await storage.logs.pauseLoops();
    }
    await end.leaveRosters();
    if (!storage.isOwned || !end.isNeeded) return;
    const { clock, settings } = this.#directory;
    if (!storage.hasUnfinished) record.retryAt = undefined;
    else if (isWanted) record.retryAt ??= clock.date() + PUT_OFF_MS;
    else if (!this.#hasReportedUnread) {
      // Once, since a channel that nobody reads leaves every session like this.
      this.#hasReportedUnread = true;
      settings.report(new HoldfastError(unread(storage)), session);
    }
    record.leftover = storage.leftover;
    await storage.park();
    this.#parked.add(record);
  }

  /** What a user's ended sessions of this kind take in the store, parked or not. */
  #storedOf(kind: Omit<Leftover, "bytes">): number {
    return this.#leftovers.of(kind) + this.#parked.storedOf(kind);
  }

  /** A handler that has started is not cut short for lack of room. Newcomers wait instead. */
  #admit(storage: SessionStorage, isBusy: boolean): Entry | undefined {
    const { ledger } = this.#directory;
    const { host, endedBytes: size } = storage;
    if (!ledger.makeRoomForEnded(host.session.user) && !isBusy) return;
    ledger.addEnded(host, { size, giveWay: () => this.#park(storage) });
    this.#here.set(storage, { busyUntil: -Infinity });
    this.#awaitDeadline(storage);
    storage.released.then(() => this.#forget(storage));
    return this.#here.get(storage);
  }

  #awaitDeadline(storage: SessionStorage): void {
    const { clock, settings } = this.#directory;
    const dueAt = nextDeadlineOf(storage.record, settings);
    if (dueAt === Infinity) return;
    const leftMs = Math.max(1, Math.ceil(dueAt - clock.date()));
    this.#here.get(storage)!.deadline = clock.after(leftMs, () => {
      storage.end.checkDeadlines();
      const hasNext = dueAt > clock.date() || nextDeadlineOf(storage.record, settings) > dueAt;
      if (hasNext && this.#here.has(storage)) this.#awaitDeadline(storage);
    });
  }

  #forget(storage: SessionStorage): void {
    const { deadline, leftover } = this.#here.get(storage) ?? {};
    deadline?.cancel();
    this.#leftovers.count(leftover, -1);
    this.#directory.ledger.deleteEnded(storage.host);
    for (const held of [this.#here, this.#idleWithUnread, this.#idleWithNone]) held.delete(storage);
  }
}

/** A loop may have been started by a handler that did not wait for it. */
function hasReader({ host }: SessionStorage): boolean {
  return host.channels.list().some(({ hasReader }) => hasReader);
}

function unread({ host: { id } }: SessionStorage): string {
  return `session ${id} has ended with messages that were not read. Such sessions stay in the ` +
    "store, and go to onSession at every start, until they are read or keepLostMs passes";
}
