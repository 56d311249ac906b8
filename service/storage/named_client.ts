import { HoldfastError } from "../../errors.ts";
import { DEFAULTS, LINGER_MS } from "../../limits.ts";
import { newTicket } from "../../session/handshake.ts";
import type { Recorded } from "./journal.ts";
import { CLIENT_PREFIX, readRecord } from "./records.ts";
import type { Store } from "../../store/store.ts";
import { checkName } from "../session/channel_table.ts";
import type { Target } from "../client/connect.ts";
import { checkNumber } from "../api/settings.ts";
import type { Keeper } from "./committer.ts";
import { createSession, keep, type Place, restoreSession } from "./load.ts";
import { lossesInHand, type StoredHost } from "./stored_host.ts";

const NAME_RECORD = "name";

/** What a client's name leads to: its session, and earlier ones that have something left. */
interface NameRecord {
  sessions: string[];
  /** The counts that a new session carries on from. */
  sent: number;
  received: number;
}

/** Finds the session that a stored client goes on with, and holds its name while that is in use. */
export class NamedClient implements Recorded {
  readonly #place: Place;
  readonly #target: Target;
  readonly #key: string;
  readonly #keeper: Keeper;
  readonly #record: NameRecord;

  private constructor(place: Place, target: Target, key: string, keeper: Keeper) {
    this.#place = place;
    this.#target = target;
    this.#key = key;
    this.#keeper = keeper;
    this.#record = readRecord(keeper.claim.records, NAME_RECORD) ??
      { sessions: [], sent: 0, received: 0 };
  }

  static async open(store: Store, target: Target): Promise<StoredHost> {
    const {
      options: { name = DEFAULTS.name, maxSpoolBytes = DEFAULTS.maxSpoolBytes },
      settings,
      runtime,
    } = target;
    checkName(name, "client");
    const spoolBytes = checkNumber("maxSpoolBytes", maxSpoolBytes, 0);
    const opened = await store.open();
    try {
      const place = { store, opened, settings, clock: runtime.clock, spoolBytes };
      const key = CLIENT_PREFIX + encodeURIComponent(name);
      // On a shared store, the last owner may be a process that died with its lease still running.
      const keeper = await keep(place, key, opened.adoptEveryMs !== Infinity);
      if (!keeper) {
        throw new HoldfastError(
          `the stored session "${name}" is in use (suspend it first, or pass another name)`,
        );
      }
      return await new NamedClient(place, target, key, keeper).#session();
    } catch (error) {
      await opened.close();
      throw error;
    }
  }

  checkpoint(): void {
    this.#keeper.journal.record(NAME_RECORD, this.#record);
  }

  async #session(): Promise<StoredHost> {
    const past: StoredHost[] = [];
    let current: StoredHost | undefined;
    for (const id of [...this.#record.sessions]) {
      const host = lossesInHand.has(id) ? undefined : await this.#restore(id);
      if (!host) continue;
      if (!host.outcome || host.hasUnfinished) current = host;
      else await this.#retire(host);
      past.push(host);
    }
    current ??= await this.#create();
    this.#holdFor(current);
    for (const host of past) host.offerFoundLoss();
    return current;
  }

  async #restore(id: string): Promise<StoredHost | undefined> {
    const key = `${this.#key}/${id}`;
    const keeper = (await keep(this.#place, key, true))!;
    const host = restoreSession(this.#place, key, keeper);
    if (host) await host.revive();
    else {
      this.#record.sessions = this.#record.sessions.filter((other) => other !== id);
      await keeper.stop("erase");
    }
    keeper.throwIfFailed();
    return host;
  }

  async #create(): Promise<StoredHost> {
    const ticket = newTicket(this.#target.runtime.random);
    // The name leads to the session before the session exists, so that none can be orphaned.
    this.#record.sessions.push(ticket.id);
    await this.#save();
    this.#keeper.throwIfFailed();
    const key = `${this.#key}/${ticket.id}`;
    const { sent: sentBefore, received: receivedBefore } = this.#record;
    const keeper = (await keep(this.#place, key, true))!;
    const host = createSession(this.#place, key, keeper, { ...ticket, sentBefore, receivedBefore });
    // Neither the server nor the application may learn an ID that a crash would change.
    await keeper.committed();
    keeper.throwIfFailed();
    return host;
  }

  #save(): Promise<void> {
    this.#keeper.journal.touch(this, true);
    return this.#keeper.committed();
  }

  /** Lets go of a session that has ended, and erases it if nothing in it is needed. */
  async #retire(host: StoredHost): Promise<void> {
    const record = this.#record;
    record.sent = Math.max(record.sent, host.main.sentCount);
    record.received = Math.max(record.received, host.main.receivedCount);
    await this.#save();
    await host.keeper.committed();
    const needed = host.hasUndiscarded || host.hasUnfinished || !this.#keeper.active;
    await host.keeper.stop(needed ? "release" : "erase");
  }

  #holdFor(host: StoredHost): void {
    const { opened, clock, settings } = this.#place;
    // Closing the store fails whatever still waits for it, so one that is down cannot hold the process.
    host.onLeaving = (left) => {
      const timer = clock.after(Math.max(LINGER_MS, settings.closeTimeoutMs), () => opened.close());
      left.then(() => timer.cancel());
    };
    const closed = host.keeper.stopped.then(() => this.#keeper.stop("release")).then(() =>
      opened.close()
    );
    let retiring: Promise<void> | undefined;
    const retireIfRead = (): Promise<void> | undefined => {
      // After its own close the application reads no more, and the rest is for the next start.
      if (host.keeper.active && host.hasUnfinished && !host.closeWasCalled) return;
      if (host.hasUnfinished) host.channels.interrupt("done");
      return retiring ??= (host.keeper.active ? this.#retire(host) : Promise.resolve()).then(() =>
        closed
      );
    };
    host.onAftermath = retireIfRead;
    host.onSettled = () => host.keeper.active ? retireIfRead() : closed;
  }
}
