import { decode } from "../../codec/decode.ts";
import { SessionClosedError } from "../../errors.ts";
import type { Random, Timer } from "../../session/clock.ts";
import type { Hello, Rejection } from "../../session/handshake.ts";
import { isTakeover, type OpenStore } from "../../store/store.ts";
import type { Groups } from "../groups/groups.ts";
import type { SessionHost } from "../host/session_host.ts";
import type { Connection } from "../link/connection.ts";
import { atEndOfTurn } from "../runtime.ts";
import { type Directory, type DirectoryStorage, MOVING } from "../server/directory.ts";
import { checkProof, type Proof } from "../server/proof.ts";
import type { GroupPlace } from "../session/storage.ts";
import { FileRoster } from "./file_roster.ts";
import { load } from "./load.ts";
import { GROUP_PREFIX, readPrefixed, SERVER_PREFIX, SESSION_RECORD } from "./records.ts";
import { runUntilDone } from "./retry.ts";
import { SessionStorage } from "./session_storage.ts";
import { SharedRoster } from "./shared_roster.ts";
import { own, type StorageContext } from "./storage_context.ts";

/** Moves a server's sessions between its directory and the store. */
export class ServerStorage implements DirectoryStorage, StorageContext {
  readonly endpoint: Directory;
  readonly store: OpenStore;
  readonly spoolBytes = 0;
  readonly #groups: Groups;
  readonly #random: Random;
  #nextAdoption: Timer | undefined;

  constructor(store: OpenStore, directory: Directory, groups: Groups, random: Random) {
    this.store = store;
    this.endpoint = directory;
    this.#groups = groups;
    this.#random = random;
    groups.newRoster = (name, fanOut) =>
      store.groups
        ? new SharedRoster(name, fanOut, store, groups.report)
        : new FileRoster(name, fanOut, (id) => this.#recall(id));
  }

  async adopt(): Promise<void> {
    const directory = this.endpoint;
    const keys = await this.store.unowned(SERVER_PREFIX);
    const adopted = await Promise.all(keys.map((key) => {
      const id = key.slice(SERVER_PREFIX.length);
      // One session that cannot be read must not keep the others from being served.
      return directory.inOrder(id, () => this.#take(id, false)).catch((error) =>
        directory.settings.report(error)
      );
    }));
    // Every one is back in its groups before the application sees any of them.
    directory.whenStarted(() => {
      if (!directory.isDraining) {
        for (const storage of adopted) if (storage) this.#offer(storage);
      }
    });
    this.#adoptLater();
  }

  async fetch(id: string, proof: Proof, connection: Connection): Promise<Rejection | undefined> {
    const directory = this.endpoint;
    await this.#untilEndIsCommitted(id);
    if (directory.hostOf(id)) return;
    if (directory.isDraining) return MOVING;
    const bytes = await this.store.peek(SERVER_PREFIX + id, SESSION_RECORD);
    if (!bytes || connection.isClosed) return;
    // Checked before the claim, which would take the session from its owner.
    const rejection = checkProof(decode(bytes) as Proof, proof);
    if (rejection) return rejection;
    const storage = await this.#take(id, true);
    if (storage) this.#offer(storage);
    await this.#untilEndIsCommitted(id);
    // If it has gone again without a recorded end, it is still somewhere.
    return storage?.isOwned || storage?.endIsCommitted ? undefined : MOVING;
  }

  async open(hello: Hello, proof: Proof, identity: unknown): Promise<SessionHost | Rejection> {
    const key = SERVER_PREFIX + hello.id;
    const committer = (await own(this, key, true))!;
    // While the claim was on its way, another server may have answered an earlier copy of this
    // opening, or this one may have filled up.
    const exists = committer.claim.records.size > 0;
    const rejection = exists ? MOVING : this.endpoint.checkNewcomer(hello);
    if (rejection) return await committer.stop(exists ? "release" : "erase").then(() => rejection);
    const createdAt = this.endpoint.clock.date();
    const record = { id: hello.id, ...proof, sentBefore: 0, receivedBefore: 0, createdAt };
    return this.#list(new SessionStorage(this, key, committer, { record, identity }));
  }

  run(host: SessionHost, onSession: () => unknown): void {
    runUntilDone(host.storage as SessionStorage, onSession, this.endpoint, this.#random);
  }

  /** Its record is all that says which groups it is in, so it has to leave them first. */
  async retire(host: SessionHost): Promise<boolean> {
    await this.#groups.left(host);
    return true;
  }

  async close(deadline: Promise<void>): Promise<void> {
    const storages = this.endpoint.hosts.map((host) => host.storage!);
    this.#nextAdoption?.cancel();
    await Promise.race([Promise.all(storages.map((storage) => storage.suspend())), deadline]);
    for (const storage of storages) storage.abandon();
    await this.store.close();
  }

  /** Brings back a session that was suspended, because its group has something for it. */
  #recall(id: string): Promise<void> {
    const directory = this.endpoint;
    return directory.inOrder(id, async () => {
      await this.#untilEndIsCommitted(id);
      const storage = await this.#take(id, true).catch((error) => {
        directory.settings.report(error);
        throw error;
      });
      // Later, so that the broadcast is queued whatever `onSession` does.
      if (storage) atEndOfTurn(() => this.#offer(storage));
      else if (directory.isDraining) throw new SessionClosedError("the server is shutting down");
    });
  }

  async #take(id: string, takeOver: boolean): Promise<SessionStorage | undefined> {
    const directory = this.endpoint;
    if (directory.isDraining || directory.hostOf(id)) return;
    const committer = await own(this, SERVER_PREFIX + id, takeOver);
    const saved = committer && await load(committer).catch((error) => {
      if (!isTakeover(error)) throw error;
    });
    if (!saved) return;
    if (directory.isDraining) return void await committer.stop("release");
    const storage = new SessionStorage(this, SERVER_PREFIX + id, committer, saved);
    const host = this.#list(storage);
    const places = readPrefixed<GroupPlace>(committer.claim.records, GROUP_PREFIX);
    for (const [name, place] of places) {
      this.#groups.join(name, host, place).catch(this.#groups.report);
    }
    storage.resume(saved);
    return storage;
  }

  #list({ host, record, released }: SessionStorage): SessionHost {
    released.then(() => this.endpoint.remove(host));
    return this.endpoint.add(host, record as Proof);
  }

  #offer({ host, hasUnfinished, isOwned }: SessionStorage): void {
    if (!host.life.outcome || (hasUnfinished && isOwned)) this.endpoint.start(host);
    else host.loss.handOver();
  }

  async #untilEndIsCommitted(id: string): Promise<void> {
    const host = this.endpoint.hostOf(id);
    if (host?.life.outcome) await host.loss.closed;
  }

  #adoptLater(): void {
    const { endpoint: directory, store: { adoptEveryMs } } = this;
    if (adoptEveryMs === Infinity || directory.isDraining) return;
    this.#nextAdoption = directory.clock.after(adoptEveryMs, () => {
      this.adopt().catch((error) => {
        if (!directory.isDraining) directory.settings.report(error);
        this.#adoptLater();
      });
    });
  }
}
