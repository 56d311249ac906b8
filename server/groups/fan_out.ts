import { count, messageOf } from "../../errors.ts";
import { WRITE_BYTES } from "../../limits.ts";
import {
  BROADCAST_AHEAD_BYTES,
  BROADCAST_BURST_BYTES,
  BROADCAST_STALL_MS,
} from "../../server_limits.ts";
import { type Broadcast, progressOf, wantAll } from "../../session/lanes/broadcasts.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import type { Directory } from "../directory.ts";

type Members = ReadonlySet<SessionHost> | ReadonlyMap<SessionHost, unknown>;

/** Queues one group's broadcasts for its members on this server. */
export class FanOut {
  readonly #directory: Directory;
  readonly #maxBacklogBytes: number;
  #burstBytes = 0;
  /** Set when no member was reading, so that none is waited for until one does. */
  #stalled = false;
  /** The channel of the latest broadcast, and how far the members had got on it at the last look. */
  #channel = "";
  readonly #progress = new WeakMap<SessionHost, number>();
  #resting: Promise<void> | undefined;

  constructor(directory: Directory) {
    this.#directory = directory;
    this.#maxBacklogBytes = directory.ledger.limits.backlog;
  }

  /** Returns how many members have the message. */
  queueAll(members: Members, broadcast: Broadcast, except: ReadonlySet<string>): number {
    let queued = 0;
    for (const host of members.keys()) {
      if (except.size > 0 && except.has(host.id)) continue;
      if (this.queue(host, broadcast)) queued++;
    }
    return queued;
  }

  /** Returns whether the member has the message. If it could not take it, its session ends. */
  queue(host: SessionHost, broadcast: Broadcast): boolean {
    const { life } = host;
    this.#channel = broadcast.channel;
    if (life.outcome || life.closing || life.peerClosing) return false;
    try {
      // Accepted even if it is one too many, so that it is handed back with the others.
      const backlog = broadcast.queueOn(life.lanes);
      if (backlog === undefined) return false;
      this.#checkLimits(host, broadcast.size, backlog);
      return !life.outcome;
    } catch (cause) {
      const message = `a broadcast could not be queued: ${messageOf(cause)}`;
      life.end({ reason: "aborted", message });
      return false;
    }
  }

  /**
   * Holds a fast sender to the pace of the fastest member. Without this, a loop of broadcasts would
   * never let the links run, and would end every member for falling behind. `onProgress` hears now
   * and then that a member is still receiving.
   */
  pace(members: Members, size: number, onProgress?: () => void): Promise<void> | undefined {
    this.#burstBytes += size;
    const burst = Math.min(WRITE_BYTES, BROADCAST_BURST_BYTES / members.size);
    if (this.#burstBytes < Math.min(burst, this.#maxBacklogBytes / 4)) return;
    return this.#resting ??= this.#rest(members, onProgress);
  }

  #checkLimits(host: SessionHost, size: number, backlog: number): void {
    const { maxMessageBytes, windowBytes } = host.life.lanes.budget.agreed;
    const most = this.#maxBacklogBytes, { ledger } = this.#directory;
    if (size > maxMessageBytes) {
      const limit = count(maxMessageBytes);
      throw new Error(`it is ${count(size)} bytes, and this client's maxMessageBytes is ${limit}`);
    }
    if (backlog < most && (backlog < windowBytes || ledger.makeRoomFor(host.session.user))) return;
    const limit = backlog < most
      ? ", and the server holds its limit (maxBufferedBytes)"
      : `; the limit is ${count(most)} (maxBacklogBytes)`;
    throw new Error(`the client is ${count(backlog)} bytes behind${limit}`);
  }

  /** Part of a large message counts too, so a member on a slow link is not taken for a stalled one. */
  #anyProgress(members: SessionHost[]): boolean {
    let moved = false;
    for (const host of members) {
      const progress = progressOf(host.life.lanes, this.#channel);
      if (progress === this.#progress.get(host)) continue;
      this.#progress.set(host, progress);
      moved = true;
    }
    return moved;
  }

  async #rest(members: Members, onProgress?: () => void): Promise<void> {
    const { clock } = this.#directory;
    const share = BROADCAST_AHEAD_BYTES / members.size;
    const ahead = Math.min(4 * WRITE_BYTES, this.#maxBacklogBytes / 4, share);
    let waitedMs = 0;
    let toldAt = clock.now();
    do {
      const before = clock.now();
      await new Promise<void>((resolve) => clock.after(1, resolve));
      // While this process is blocked or asleep, no member can be heard from.
      waitedMs += Math.min(clock.now() - before, BROADCAST_STALL_MS / 10);
      const connected = [...members.keys()].filter(({ life }) => life.state === "connected");
      const keepsUp = connected.some(({ life }) => life.lanes.budget.sending <= ahead);
      if (keepsUp) this.#stalled = false;
      if (keepsUp || connected.length === 0) break;
      for (const { life } of connected) wantAll(life.lanes);
      if (this.#anyProgress(connected)) {
        waitedMs = 0;
        this.#stalled = false;
        if (clock.now() - toldAt >= BROADCAST_STALL_MS / 4) {
          toldAt = clock.now();
          onProgress?.();
        }
      }
      this.#stalled ||= waitedMs >= BROADCAST_STALL_MS;
    } while (!this.#stalled);
    this.#burstBytes = 0;
    this.#resting = undefined;
  }
}
