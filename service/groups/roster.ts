import type { Encoded } from "../../codec/encode.ts";
import type { GroupCursor } from "../../store/store.ts";
import type { SessionHost } from "../host/session_host.ts";
import type { FanOut } from "./fan_out.ts";

/** The members of one group. */
export interface Roster {
  /** Those on this server. In a group that spans servers, each has the last broadcast it queued. */
  readonly local: ReadonlyMap<SessionHost, GroupCursor | undefined>;
  /** `cursor` is given for a session that was a member before it came to this server. */
  add(host: SessionHost, cursor?: GroupCursor): Promise<void>;
  delete(host: SessionHost): Promise<void>;
  /** The session has left this server, and is a member still. */
  forget(host: SessionHost): void;
  members(): Promise<string[]>;
  send(channel: string, message: Encoded, except: ReadonlySet<string>): Promise<number>;
}

/** Resolves once these sessions' stores hold all that they have been given. */
export async function committed(hosts: Iterable<SessionHost>): Promise<void> {
  await Promise.all(Array.from(hosts, (host) => host.storage?.committed()));
}

/** A group whose members are all on this server. */
export class LocalRoster implements Roster {
  readonly local: Map<SessionHost, undefined> = new Map();
  readonly #name: string;
  readonly #fanOut: FanOut;

  constructor(name: string, fanOut: FanOut) {
    this.#name = name;
    this.#fanOut = fanOut;
  }

  add(host: SessionHost): Promise<void> {
    this.local.set(host, undefined);
    host.storage?.setGroup(this.#name, { cursor: undefined });
    return committed([host]);
  }

  delete(host: SessionHost): Promise<void> {
    if (this.local.delete(host)) host.storage?.setGroup(this.#name, undefined);
    return committed([host]);
  }

  forget(host: SessionHost): void {
    this.local.delete(host);
  }

  members(): Promise<string[]> {
    return Promise.resolve(Array.from(this.local.keys(), (host) => host.id));
  }

  async send(channel: string, message: Encoded, except: ReadonlySet<string>): Promise<number> {
    let queued = 0;
    let stored = false;
    for (const host of this.local.keys()) {
      if (except.size > 0 && except.has(host.id)) continue;
      if (this.#fanOut.queue(host, channel, message)) queued++;
      stored = host.storage !== undefined;
    }
    if (stored) await committed(this.local.keys());
    await this.#fanOut.pace(this.local, message.bytes.length);
    return queued;
  }
}
