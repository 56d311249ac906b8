import type { Broadcast } from "../session/lanes/broadcasts.ts";
import type { FanOut } from "../server/groups/fan_out.ts";
import { NotStoredError, type Roster } from "../server/groups/roster.ts";
import type { SessionHost } from "../endpoint/session_host.ts";
import { coalesced, SerialQueue } from "../endpoint/promises.ts";
import type { SessionStorage } from "./session_storage.ts";

/**
 * The group of a server that has a store to itself. There is no log to catch up from, so a broadcast
 * is accepted only once it is committed for every member. A member that was suspended is fetched
 * back from the store first.
 */
export class FileRoster implements Roster {
  readonly #name: string;
  readonly #fanOut: FanOut;
  readonly #recall: (id: string) => Promise<void>;
  readonly #here = new Set<SessionHost>();
  /** The IDs of the members that are in the store alone. */
  readonly #away = new Set<string>();
  /** The last commits of the sessions that have just gone. */
  readonly #departures = new Set<Promise<void>>();
  /** The latest failure to commit or to fetch a member. */
  #failure: ErrorOptions | undefined;
  readonly #recalls = new SerialQueue<FileRoster>();
  #heldSends = 0;

  constructor(name: string, fanOut: FanOut, recall: (id: string) => Promise<void>) {
    this.#name = name;
    this.#fanOut = fanOut;
    this.#recall = recall;
  }

  get isEmpty(): boolean {
    return this.#here.size + this.#away.size + this.#departures.size + this.#heldSends === 0;
  }

  add(host: SessionHost): Promise<unknown> {
    this.#here.add(host);
    this.#away.delete(host.id);
    host.storage!.setGroup(this.#name, { cursor: undefined });
    return host.storage!.committed();
  }

  async delete(host: SessionHost): Promise<void> {
    const { id, life, storage } = host;
    if (!this.#here.delete(host)) return;
    if (life.outcome?.reason === "suspended") this.#away.add(id);
    else storage!.setGroup(this.#name, undefined);
    const departure = storage!.committed().then((committed) => {
      this.#departures.delete(departure);
      if (committed) return;
      this.#failure = { cause: (storage as SessionStorage).committer.failure?.error };
      this.#away.add(id);
    });
    this.#departures.add(departure);
    await departure;
  }

  members(): Promise<string[]> {
    return Promise.resolve([...Array.from(this.#here, (host) => host.id), ...this.#away]);
  }

  async send(broadcast: Broadcast, except: ReadonlySet<string>): Promise<number> {
    // A send that comes while others are held goes behind them.
    if (this.#away.size + this.#heldSends > 0) {
      this.#heldSends++;
      await this.#recalls.run(this, () => this.#recallAll());
      this.#heldSends--;
      if (this.#away.size > 0) throw this.#notStored("a member cannot be read from the store");
    }
    const earlier = this.#failure;
    const queued = this.#fanOut.queueAll(this.#here, broadcast, except);
    await this.#committed();
    if (this.#failure !== earlier) throw this.#notStored("some members have it, and some may not");
    await this.#fanOut.pace(this.#here, broadcast.size);
    return queued;
  }

  readonly #committed = coalesced(async () => {
    await Promise.all(Array.from(this.#here, (host) => host.storage!.committed()));
    await Promise.all(this.#departures);
  });

  /** Never rejects. One that cannot be fetched stays away. */
  async #recallAll(): Promise<void> {
    await Promise.all(Array.from(this.#away, async (id) => {
      this.#away.delete(id);
      await this.#recall(id).catch((cause) => {
        this.#failure = { cause };
        this.#away.add(id);
      });
    }));
  }

  #notStored(detail: string): NotStoredError {
    const message = `the store failed a send to group "${this.#name}": ${detail}`;
    return new NotStoredError(message, this.#failure);
  }
}
