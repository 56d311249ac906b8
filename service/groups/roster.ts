import type { Encoded } from "../../codec/encode.ts";
import { GROUP_PREFIX } from "../storage/records.ts";
import type { Recorded } from "../storage/journal.ts";
import type { GroupCursor } from "../../store/store.ts";
import type { SessionHost } from "../host/session_host.ts";
import { StoredHost } from "../storage/stored_host.ts";
import type { FanOut } from "./fan_out.ts";

/** One session's place in one group, which a store commits together with the session's frames. */
export class Membership implements Recorded {
  readonly host: SessionHost;
  /** In a group that spans servers, the last broadcast that the session has queued. */
  cursor: GroupCursor | undefined;
  left = false;
  readonly #group: string;

  constructor(host: SessionHost, group: string, cursor?: GroupCursor) {
    this.host = host;
    this.#group = group;
    this.cursor = cursor;
  }

  touch(): void {
    if (this.host instanceof StoredHost) this.host.keeper.journal.touch(this, true);
  }

  checkpoint(): void {
    (this.host as StoredHost).keeper.journal.record(
      GROUP_PREFIX + this.#group,
      this.left ? undefined : { cursor: this.cursor },
    );
  }
}

/** Resolves once these sessions' stores, if they have any, hold all that they have been given. */
export async function committed(hosts: Iterable<SessionHost>): Promise<void> {
  const commits: Promise<void>[] = [];
  for (const host of hosts) if (host instanceof StoredHost) commits.push(host.keeper.committed());
  await Promise.all(commits);
}

/** The members of one group, when they are all on this server. */
export class Roster {
  readonly name: string;
  readonly local: Map<SessionHost, Membership> = new Map();
  protected readonly fanOut: FanOut;
  readonly #stored: boolean;

  constructor(name: string, fanOut: FanOut, stored: boolean) {
    this.name = name;
    this.fanOut = fanOut;
    this.#stored = stored;
  }

  /** `cursor` is given for a session that was a member before it came to this server. */
  add(host: SessionHost, cursor?: GroupCursor): Promise<void> {
    if (!this.local.has(host)) this.local.set(host, new Membership(host, this.name, cursor));
    this.local.get(host)!.touch();
    return committed([host]);
  }

  delete(host: SessionHost): Promise<void> {
    const membership = this.local.get(host);
    if (!membership) return Promise.resolve();
    this.forget(host);
    membership.left = true;
    membership.touch();
    return committed([host]);
  }

  /** The session has left this server, and is a member still. */
  forget(host: SessionHost): void {
    this.local.delete(host);
  }

  members(): Promise<string[]> {
    return Promise.resolve(Array.from(this.local.keys(), (host) => host.session.id));
  }

  async send(channel: string, message: Encoded, except: ReadonlySet<string>): Promise<number> {
    let queued = 0;
    for (const host of this.local.keys()) {
      if (
        (except.size === 0 || !except.has(host.id)) && this.fanOut.queue(host, channel, message)
      ) queued++;
    }
    if (this.#stored) await committed(this.local.keys());
    await this.fanOut.pace(this.local, message.bytes.length);
    return queued;
  }
}
