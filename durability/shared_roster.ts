import { decode } from "../codec/decode.ts";
import { PAGE_BYTES } from "../server_limits.ts";
import { Broadcast } from "../session/lanes/broadcasts.ts";
import type { Cursor } from "../store/logs/types.ts";
import type { OpenStore, SharedGroups } from "../store/store.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import type { FanOut } from "../server/groups/fan_out.ts";
import type { Roster } from "../server/groups/roster.ts";
import { coalesced, SerialQueue } from "../endpoint/promises.ts";
import type { GroupPlace } from "../endpoint/storage_part.ts";
import { GROUP_PREFIX, SERVER_PREFIX } from "./records.ts";

/**
 * A group that spans servers. Broadcasts go into a log in the store, and each server reads it for the
 * members that it owns. A member's cursor is committed with the frames that it stands for, so a
 * member that moves misses nothing and gets nothing twice.
 */
export class SharedRoster implements Roster {
  /** The members on this server, each with the last broadcast that it has queued. */
  readonly #here = new Map<SessionHost, Cursor | undefined>();
  readonly #name: string;
  readonly #fanOut: FanOut;
  readonly #store: OpenStore;
  readonly #shared: SharedGroups;
  readonly #onError: (error: unknown) => void;
  /** A change takes several steps, which the next change for that session must not overtake. */
  readonly #changes = new SerialQueue<SessionHost>();
  #unwatch: (() => void) | undefined;

  constructor(name: string, fanOut: FanOut, store: OpenStore, onError: (error: unknown) => void) {
    this.#name = name;
    this.#fanOut = fanOut;
    this.#store = store;
    this.#shared = store.groups!;
    this.#onError = onError;
  }

  get isEmpty(): boolean {
    return this.#here.size === 0 && this.#changes.isIdle;
  }

  add(host: SessionHost, { cursor, leaving }: GroupPlace = {}): Promise<void> {
    return this.#changes.run(host, async () => {
      if (leaving) return await this.#leave(host);
      // The session's record comes first, so that whoever owns it next knows to leave the group.
      this.#place(host, this.#here.get(host) ?? cursor);
      if (!await host.storage!.committed()) return;
      this.#unwatch ??= this.#shared.watch(this.#name, () => this.#catchUp());
      const joinedAt = await this.#shared.join(this.#name, host.id);
      this.#place(host, this.#here.get(host) ?? joinedAt);
      if (await host.storage!.committed()) await this.#catchUp();
      else await this.#undoLateJoin(host.id);
    });
  }

  delete(host: SessionHost): Promise<void> {
    return this.#changes.run(host, async () => {
      if (!this.#here.has(host)) return;
      // It still gets what was sent while it was a member.
      if (!host.life.outcome) await this.#catchUp();
      this.#here.delete(host);
      if (this.#here.size === 0) {
        this.#unwatch?.();
        this.#unwatch = undefined;
      }
      if (host.life.outcome?.reason !== "suspended") await this.#leave(host);
    });
  }

  members(): Promise<string[]> {
    return this.#shared.members(this.#name);
  }

  async send({ channel, bytes }: Broadcast, except: ReadonlySet<string>): Promise<number> {
    const queued = await this.#shared.publish(this.#name, { channel, except: [...except], bytes });
    if (this.#here.size > 0) await this.#catchUp();
    return queued;
  }

  #place(host: SessionHost, cursor: Cursor | undefined): void {
    this.#here.set(host, cursor);
    host.storage!.setGroup(this.#name, { cursor });
  }

  /** A join is not fenced, so it may have landed after the session's next owner had left the group. */
  async #undoLateJoin(id: string): Promise<void> {
    const isMember = async (): Promise<boolean> => {
      const bytes = await this.#store.peek(SERVER_PREFIX + id, GROUP_PREFIX + this.#name);
      return bytes !== undefined && !(decode(bytes) as GroupPlace).leaving;
    };
    if (await isMember()) return;
    await this.#shared.leave(this.#name, id);
    if (await isMember()) await this.#shared.join(this.#name, id);
  }

  /** The record comes first again, so that if this stops half-way the next owner finishes it. */
  async #leave(host: SessionHost): Promise<void> {
    const storage = host.storage!;
    storage.setGroup(this.#name, { leaving: true });
    if (!await storage.committed() && storage.mayHaveNewOwner) return;
    await this.#shared.leave(this.#name, host.id);
    storage.setGroup(this.#name, undefined);
    await storage.committed();
  }

  /** Queues everything that has been published up to now. Never rejects. */
  readonly #catchUp = coalesced(async () => {
    try {
      while (await this.#readPage());
    } catch (error) {
      if (this.#readers().length > 0) this.#onError(error);
    }
  });

  /**
   * A server that was paused may have lost its sessions without knowing, and then its cursors are
   * stale. A commit finds that out, and suspends them.
   */
  #checkOwnership(hosts: SessionHost[]): Promise<unknown> {
    for (const host of hosts) if (this.#here.has(host)) this.#place(host, this.#here.get(host));
    return committed(hosts);
  }

  #readers(): [SessionHost, Cursor][] {
    const readers = [...this.#here].filter(([host, cursor]) => cursor && !host.life.outcome);
    return readers as [SessionHost, Cursor][];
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
      this.#here.get(host) === own && own.sequence < last.sequence
    );
    let size = 0;
    for (const { channel, except, bytes, cursor } of broadcasts) {
      const broadcast = new Broadcast(channel, bytes);
      const skipped = new Set(except);
      size += bytes.length;
      for (const [host, own] of behind) {
        if (own.sequence >= cursor.sequence || skipped.has(host.id)) continue;
        this.#fanOut.queue(host, broadcast);
      }
    }
    // A session that was suspended meanwhile has not queued these, and must not record that it has.
    const served = behind.flatMap(([host]) => host.life.outcome ? [] : [host]);
    for (const host of served) this.#place(host, last);
    await committed(served);
    const safe = served.filter((host) => host.storage!.isOwned).map((host) => host.id);
    const report = (error: unknown) => this.#readers().length > 0 && this.#onError(error);
    this.#shared.advance(this.#name, safe, last).catch(report);
    const keepSendersWaiting = () => this.#shared.keepWaiting?.(this.#name).catch(report);
    await this.#fanOut.pace(this.#here, size, keepSendersWaiting);
    return true;
  }
}

function committed(hosts: SessionHost[]): Promise<unknown> {
  return Promise.all(hosts.map((host) => host.storage!.committed()));
}
