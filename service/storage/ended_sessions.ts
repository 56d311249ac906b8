/**
 * A server's sessions that have ended and are still needed: they have messages to read or hand back,
 * or a client that may ask how they ended. They belong in the store, and not in memory.
 *
 * While the ledger has room, one that a handler is running with stays here. Of the others, those that
 * were used last stay, since the application may yet read them. The rest are parked.
 */
import { HoldfastError } from "../../errors.ts";
import { IDLE_ENDED_SESSIONS, PUT_OFF_MS } from "../../server_limits.ts";
import type { Timer } from "../../session/clock.ts";
import type { Directory } from "../server/directory.ts";
import { Leftovers } from "./leftovers.ts";
import type { ParkedSessions } from "./parked_sessions.ts";
import { type Leftover, nextDeadlineOf } from "./records.ts";
import type { SessionStorage } from "./session_storage.ts";

export class EndedSessions {
  readonly #directory: Directory;
  readonly #parked: ParkedSessions;
  readonly #here = new Map<SessionStorage, { deadline?: Timer; leftover?: Leftover }>();
  readonly #leftovers = new Leftovers();
  /** Those with no unread messages, and those with some. The least recently used come first. */
  readonly #idle = [new Set<SessionStorage>(), new Set<SessionStorage>()];
  #hasReportedUnread = false;

  constructor(directory: Directory, parked: ParkedSessions) {
    this.#directory = directory;
    this.#parked = parked;
    directory.ledger.unreadOf = (user) => this.#storedOf({ user, hasUnread: true });
  }

  /** Takes a session that has ended, each time that it has been used. */
  used(storage: SessionStorage): void {
    const { isOwned, isParking, end, leftover } = storage;
    if (!isOwned || isParking || this.#directory.hasReached("closed")) return;
    if (!end.isNeeded) return this.#forget(storage);
    if (!this.#here.has(storage) && !this.#admit(storage)) return void this.park(storage);
    const entry = this.#here.get(storage)!;
    this.#leftovers.count(entry.leftover, -1);
    this.#leftovers.count(entry.leftover = leftover, 1);
    for (const idle of this.#idle) idle.delete(storage);
    if (end.uses > 0) return;
    const idle = this.#idle[Number(leftover.hasUnread)].add(storage);
    const [oldest] = idle;
    if (idle.size > IDLE_ENDED_SESSIONS) this.park(oldest);
    const limit = this.#directory.ledger.limits.leftovers;
    if (leftover.hasUnread || this.#storedOf(leftover) <= limit) return;
    // Only those that are parked can be deleted to make room in the store.
    for (const other of idle) if (other.host.session.user === leftover.user) this.park(other);
  }

  /** Whether one more of a user's may be in memory, once idle ones and heavier users have given way. */
  makeRoomFor(user: string | undefined): boolean {
    const { ledger } = this.#directory;
    for (const idle of this.#idle) {
      for (const oldest of idle) {
        if (!ledger.isFullOfEnded) return true;
        this.park(oldest);
      }
    }
    return ledger.makeRoomForEnded(user);
  }

  /** If a handler is at work on its messages, or has yet to be, that runs again after `retryMs`. */
  async park(storage: SessionStorage, retryMs: number = PUT_OFF_MS): Promise<void> {
    if (storage.isParking) return;
    const { record, end, host: { session } } = storage;
    const isWanted = end.uses > 0 || storage.awaitsHandler;
    storage.isParking = true;
    this.#forget(storage);
    if (end.uses > 0) {
      // The message that a loop has is finished first, so that none is handled twice.
      this.#directory.ledger.abandoned.add(storage.host);
      await storage.pauseLoops();
    }
    await end.leaveRosters();
    if (!storage.isOwned || !end.isNeeded) return;
    const { clock, settings } = this.#directory;
    if (storage.hasUnfinished && isWanted) record.retryAt = clock.date() + retryMs;
    else if (storage.hasUnfinished && !this.#hasReportedUnread) {
      // Once, since a channel that nobody reads leaves every session like this.
      this.#hasReportedUnread = true;
      settings.report(new HoldfastError(unread(storage)), session);
    }
    record.leftover = storage.leftover;
    await storage.park();
    this.#parked.add(record);
  }

  close(): void {
    // Not for `onError`, since a correct program may have meant to read them later.
    const [left] = this.#idle[1];
    if (left && !this.#hasReportedUnread) console.warn(`Holdfast: ${unread(left)}`);
    for (const storage of this.#here.keys()) this.#forget(storage);
  }

  #storedOf(kind: Omit<Leftover, "bytes">): number {
    return this.#leftovers.of(kind) + this.#parked.storedOf(kind);
  }

  #admit(storage: SessionStorage): boolean {
    const { host, endedBytes: size } = storage;
    if (!this.makeRoomFor(host.session.user)) return false;
    this.#directory.ledger.addEnded(host, { size, giveWay: () => this.park(storage) });
    this.#here.set(storage, {});
    this.#awaitDeadline(storage);
    storage.released.then(() => this.#forget(storage));
    return true;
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
    for (const held of [this.#here, ...this.#idle]) held.delete(storage);
  }
}

function unread({ host: { id } }: SessionStorage): string {
  return `session ${id} has ended with messages that were not read. Such sessions stay in the ` +
    "store, and go to onSession at every start, until they are read or keepLostMs passes";
}
