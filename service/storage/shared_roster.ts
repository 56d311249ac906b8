import { Encoded } from "../../codec/encode.ts";
import { PAGE_BYTES } from "../../limits.ts";
import type { GroupCursor, SharedGroups } from "../../store/store.ts";
import type { SessionHost } from "../host/session_host.ts";
import type { StoredHost } from "./stored_host.ts";
import type { FanOut } from "../groups/fan_out.ts";
import { committed, type Membership, Roster } from "../groups/roster.ts";

/**
 * A group that spans servers. Broadcasts go into a log in the store, and each server reads it for the
 * members that it owns. A member's cursor is committed with the frames that it stands for, so a
 * member that moves misses nothing and gets nothing twice.
 */
export class SharedRoster extends Roster {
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
    super(name, fanOut, true);
    this.#shared = shared;
    this.#onError = onError;
  }

  override async add(host: SessionHost, cursor?: GroupCursor): Promise<void> {
    // The session's record comes first, so that whoever owns it next knows to leave the group.
    await super.add(host, cursor);
    const membership = this.local.get(host);
    if (!membership) return;
    this.#unwatch ??= this.#shared.watch(this.name, () => this.#catchUp());
    const joinedAt = await this.#shared.join(this.name, host.id);
    membership.cursor ??= joinedAt;
    membership.touch();
    await this.#catchUp();
  }

  override async delete(host: SessionHost): Promise<void> {
    if (!this.local.has(host)) return;
    // What was sent while it was a member is still its due.
    if (!host.outcome) await this.#catchUp();
    await this.#checkOwnership([this.local.get(host)]);
    if (!(host as StoredHost).keeper.mayHaveNewOwner) await this.#shared.leave(this.name, host.id);
    await super.delete(host);
  }

  override forget(host: SessionHost): void {
    super.forget(host);
    if (this.local.size > 0) return;
    this.#unwatch?.();
    this.#unwatch = undefined;
  }

  override members(): Promise<string[]> {
    return this.#shared.members(this.name);
  }

  override async send(
    channel: string,
    { bytes }: Encoded,
    except: ReadonlySet<string>,
  ): Promise<number> {
    const queued = await this.#shared.publish(this.name, { channel, except: [...except], bytes });
    if (this.local.size > 0) await this.#catchUp();
    return queued;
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
  #checkOwnership(members: (Membership | undefined)[]): Promise<void> {
    for (const membership of members) membership?.touch();
    return committed(members.flatMap((membership) => membership?.host ?? []));
  }

  #readers(): Membership[] {
    return [...this.local.values()].filter(({ host, cursor }) => cursor && !host.outcome);
  }

  /** Reads on from the member that is furthest behind. Returns whether there may be more. */
  async #readPage(): Promise<boolean> {
    const members = this.#readers();
    if (members.length === 0) return false;
    const from = members.map(({ cursor }) => cursor!).reduce((a, b) =>
      b.sequence < a.sequence ? b : a
    );
    const broadcasts = await this.#shared.read(this.name, from, PAGE_BYTES);
    if (broadcasts === "gap") {
      const message = `broadcasts to group "${this.name}" are missing from the store`;
      const stuck = members.filter(({ cursor }) => cursor!.sequence === from.sequence);
      await this.#checkOwnership(stuck);
      for (const { host } of stuck) host.core.end({ reason: "aborted", message });
      return true;
    }
    if (broadcasts.length === 0) return false;
    const last = broadcasts.at(-1)!.cursor;
    const behind = members.filter(({ cursor, left }) => !left && cursor!.sequence < last.sequence);
    let size = 0;
    for (const { channel, except, bytes, cursor } of broadcasts) {
      const message = new Encoded(bytes);
      const skipped = new Set(except);
      size += bytes.length;
      for (const { host, cursor: own } of behind) {
        if (own!.sequence < cursor.sequence && !skipped.has(host.id)) {
          this.fanOut.queue(host, channel, message);
        }
      }
    }
    // A session that was suspended meanwhile has not queued these, and must not record that it has.
    const served = behind.filter(({ host }) => !host.outcome);
    for (const membership of served) {
      membership.cursor = last;
      membership.touch();
    }
    await committed(served.map(({ host }) => host));
    const safe = served.filter(({ host }) => (host as StoredHost).keeper.active).map(({ host }) =>
      host.id
    );
    this.#shared.advance(this.name, safe, last).catch((error) =>
      this.#readers().length > 0 && this.#onError(error)
    );
    await this.fanOut.pace(this.local, size);
    return true;
  }
}
