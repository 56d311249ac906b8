import { Encoded } from "../../codec/encode.ts";
import { PAGE_BYTES } from "../../limits.ts";
import type { GroupCursor, SharedGroups } from "../../store/store.ts";
import type { SessionHost } from "../host/session_host.ts";
import type { FanOut } from "../groups/fan_out.ts";
import { committed, type Roster } from "../groups/roster.ts";
import type { SessionStorage } from "./session_storage.ts";

/**
 * A group that spans servers. Broadcasts go into a log in the store, and each server reads it for the
 * members that it owns. A member's cursor is committed with the frames that it stands for, so a
 * member that moves misses nothing and gets nothing twice.
 */
export class SharedRoster implements Roster {
  readonly local: Map<SessionHost, GroupCursor | undefined> = new Map();
  readonly #name: string;
  readonly #fanOut: FanOut;
  readonly #shared: SharedGroups;
  readonly #onError: (error: unknown) => void;
  #unwatch: (() => void) | undefined;
  #reading: Promise<void> = Promise.resolve();
  /** A reading that has not begun, and so will see everything published up to now. */
  #nextReading: Promise<void> | undefined;

  constructor(
    name: string,
    fanOut: FanOut,
    shared: SharedGroups,
    onError: (error: unknown) => void,
  ) {
    this.#name = name;
    this.#fanOut = fanOut;
    this.#shared = shared;
    this.#onError = onError;
  }

  async add(host: SessionHost, cursor?: GroupCursor): Promise<void> {
    // The session's record comes first, so that whoever owns it next knows to leave the group.
    this.#place(host, this.local.get(host) ?? cursor);
    await committed([host]);
    if (!this.local.has(host)) return;
    this.#unwatch ??= this.#shared.watch(this.#name, () => this.#catchUp());
    const joinedAt = await this.#shared.join(this.#name, host.id);
    if (this.local.has(host)) this.#place(host, this.local.get(host) ?? joinedAt);
    await this.#catchUp();
  }

  async delete(host: SessionHost): Promise<void> {
    if (!this.local.has(host)) return;
    // It still gets what was sent while it was a member.
    if (!host.life.outcome) await this.#catchUp();
    await this.#checkOwnership([host]);
    const { mayHaveNewOwner } = (host.storage as SessionStorage).committer;
    if (!mayHaveNewOwner) await this.#shared.leave(this.#name, host.id);
    this.forget(host);
    host.storage!.setGroup(this.#name, undefined);
    await committed([host]);
  }

  forget(host: SessionHost): void {
    this.local.delete(host);
    if (this.local.size > 0) return;
    this.#unwatch?.();
    this.#unwatch = undefined;
  }

  members(): Promise<string[]> {
    return this.#shared.members(this.#name);
  }

  async send(channel: string, { bytes }: Encoded, except: ReadonlySet<string>): Promise<number> {
    const queued = await this.#shared.publish(this.#name, { channel, except: [...except], bytes });
    if (this.local.size > 0) await this.#catchUp();
    return queued;
  }

  #place(host: SessionHost, cursor: GroupCursor | undefined): void {
    this.local.set(host, cursor);
    host.storage!.setGroup(this.#name, { cursor });
  }

  /** Never rejects. */
  #catchUp(): Promise<void> {
    return this.#nextReading ??= this.#reading = this.#reading.then(async () => {
      this.#nextReading = undefined;
      while (await this.#readPage());
    }).catch((error) => {
      if (this.#readers().length > 0) this.#onError(error);
    });
  }

  /**
   * A server that was paused may have lost its sessions without knowing, and then its cursors are
   * stale. A commit finds that out, and suspends them.
   */
  #checkOwnership(hosts: SessionHost[]): Promise<void> {
    for (const host of hosts) if (this.local.has(host)) this.#place(host, this.local.get(host));
    return committed(hosts);
  }

  #readers(): [SessionHost, GroupCursor][] {
    const readers = [...this.local].filter(([host, cursor]) => cursor && !host.life.outcome);
    return readers as [SessionHost, GroupCursor][];
  }

  /** Reads on from the member that is furthest behind. Returns whether there may be more. */
  async #readPage(): Promise<boolean> {
    const members = this.#readers();
    if (members.length === 0) return false;
    const [, from] = members.reduce((a, b) => b[1].sequence < a[1].sequence ? b : a);
    const broadcasts = await this.#shared.read(this.#name, from, PAGE_BYTES);
    if (broadcasts === "gap") {
      const message = `broadcasts to group "${this.#name}" are missing from the store`;
      const stuck = members.flatMap(([host, own]) => own.sequence === from.sequence ? [host] : []);
      await this.#checkOwnership(stuck);
      for (const { life } of stuck) life.end({ reason: "aborted", message });
      return true;
    }
    if (broadcasts.length === 0) return false;
    const last = broadcasts.at(-1)!.cursor;
    // A member that has left in the meantime no longer has that cursor.
    const behind = members.filter(([host, own]) =>
      this.local.get(host) === own && own.sequence < last.sequence
    );
    let size = 0;
    for (const { channel, except, bytes, cursor } of broadcasts) {
      const message = new Encoded(bytes);
      const skipped = new Set(except);
      size += bytes.length;
      for (const [host, own] of behind) {
        if (own.sequence >= cursor.sequence || skipped.has(host.id)) continue;
        this.#fanOut.queue(host, channel, message);
      }
    }
    // A session that was suspended meanwhile has not queued these, and must not record that it has.
    const served = behind.flatMap(([host]) => host.life.outcome ? [] : [host]);
    for (const host of served) this.#place(host, last);
    await committed(served);
    const safe = served.filter((host) => host.storage!.isOwned).map((host) => host.id);
    this.#shared.advance(this.#name, safe, last).catch((error) =>
      this.#readers().length > 0 && this.#onError(error)
    );
    await this.#fanOut.pace(this.local, size);
    return true;
  }
}
