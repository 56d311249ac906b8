import type { Broadcast } from "../../session/lanes/broadcasts.ts";
import { HoldfastError } from "../../errors.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import { RESOLVED } from "../../endpoint/promises.ts";
import type { GroupPlace } from "../../endpoint/storage_part.ts";
import type { FanOut } from "./fan_out.ts";

/** The members of one group. */
export interface Roster {
  /** Whether this server has nothing to remember of the group. */
  readonly isEmpty: boolean;
  /** `place` is given for a session that was a member before it came from the store. */
  add(host: SessionHost, place?: GroupPlace): Promise<unknown>;
  /** A session that was suspended goes on elsewhere or later, and so is a member still. */
  delete(host: SessionHost): Promise<unknown>;
  members(): Promise<string[]>;
  send(broadcast: Broadcast, except: ReadonlySet<string>): Promise<number>;
}

/** The store did not take a broadcast for every member. `onError` has had the cause. */
export class NotStoredError extends HoldfastError {}

/** The group of a server that has no store. */
export class MemoryRoster implements Roster {
  readonly #members = new Set<SessionHost>();
  readonly #fanOut: FanOut;

  constructor(fanOut: FanOut) {
    this.#fanOut = fanOut;
  }

  get isEmpty(): boolean {
    return this.#members.size === 0;
  }

  add(host: SessionHost): Promise<void> {
    this.#members.add(host);
    return RESOLVED;
  }

  delete(host: SessionHost): Promise<void> {
    this.#members.delete(host);
    return RESOLVED;
  }

  members(): Promise<string[]> {
    return Promise.resolve(Array.from(this.#members, (host) => host.id));
  }

  async send(broadcast: Broadcast, except: ReadonlySet<string>): Promise<number> {
    const queued = this.#fanOut.queueAll(this.#members, broadcast, except);
    await this.#fanOut.pace(this.#members, broadcast.size);
    return queued;
  }
}
