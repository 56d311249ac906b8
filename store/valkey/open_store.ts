/** One opening of a Valkey store: a connection, and one lease that covers all of its claims. */
import { Buffer } from "node:buffer";
import { HoldfastError } from "../../errors.ts";
import {
  VALKEY_CLOSE_MS,
  VALKEY_REFRESH_MS,
  VALKEY_RENEWALS_PER_LEASE,
  VALKEY_RETRY_MS,
  VALKEY_SILENCE_MS,
  VALKEY_STEP,
} from "../../limits.ts";
import type { Claim, ClaimOptions, OpenStore } from "../store.ts";
import type { Address } from "./address.ts";
import { type KeySet, ValkeyClaim } from "./claim.ts";
import { Connection } from "./connection.ts";
import { ValkeyFeeds } from "./feeds.ts";
import { ValkeyGroups } from "./groups.ts";
import { ValkeyMailboxes } from "./mailboxes.ts";
import { describe, isOutOfMemory, isPassing } from "./refusals.ts";
import type { Argument, Script } from "./script.ts";
import { CLAIM, PEEK, REAP, RENEW, RESIGN, UNOWNED, UNPARK } from "./scripts.ts";
import { ValkeyServers } from "./servers.ts";

export class OpenValkey implements OpenStore {
  readonly adoptEveryMs: number;
  readonly groups: ValkeyGroups;
  readonly feeds: ValkeyFeeds;
  readonly mailboxes: ValkeyMailboxes;
  readonly servers: ValkeyServers;
  onOutage: OpenStore["onOutage"];
  readonly #id = crypto.randomUUID();
  readonly #prefix: string;
  readonly #leaseMs: number;
  readonly #connection: Connection;
  /** If it takes over its own key, it has two claims on it for a moment. */
  readonly #claims = new Map<string, ValkeyClaim[]>();
  /** The latest claim on each key that awaits its answer. */
  readonly #claiming = new Map<string, Promise<unknown>>();
  readonly #timers: ReturnType<typeof setInterval>[] = [];
  #claimsMade = 0;
  #deadline = 0;
  #outageReported = false;
  #renewing: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  static async open(address: Address, prefix: string, leaseMs: number): Promise<OpenValkey> {
    const store = new OpenValkey(address, prefix, leaseMs);
    try {
      await store.#start(address);
      return store;
    } catch (error) {
      store.#connection.close();
      const why = describe(error, address);
      throw new HoldfastError(`cannot use the store at ${address.name}: ${why}`);
    }
  }

  private constructor(address: Address, prefix: string, leaseMs: number) {
    this.#prefix = prefix;
    this.#leaseMs = leaseMs;
    this.adoptEveryMs = leaseMs / VALKEY_RENEWALS_PER_LEASE;
    const retryMs = Math.min(VALKEY_RETRY_MS, this.adoptEveryMs / 2);
    this.#connection = new Connection(address, retryMs, VALKEY_SILENCE_MS);
    const opening = { connection: this.#connection, prefix, id: this.#id };
    this.groups = new ValkeyGroups(opening);
    this.feeds = new ValkeyFeeds(opening);
    this.mailboxes = new ValkeyMailboxes(opening);
    this.servers = new ValkeyServers(opening);
  }

  async unowned(prefix: string): Promise<string[]> {
    while (await this.#run(REAP, []));
    return await this.#list("free", prefix);
  }

  parked(prefix: string): Promise<string[]> {
    return this.#list("parked", prefix);
  }

  async unpark(): Promise<void> {
    while (this.#connection.connected && await this.#run(UNPARK, []));
  }

  async peek(key: string, record: string): Promise<Uint8Array | undefined> {
    const bytes = await this.#run<Buffer | null>(PEEK, this.#partsOf(key), () => [record]);
    return bytes ? new Uint8Array(bytes) : undefined;
  }

  claim(key: string, options: ClaimOptions): Promise<Claim | undefined> {
    const claiming = this.#claim(key, options).finally(() => {
      if (this.#claiming.get(key) === claiming) this.#claiming.delete(key);
    });
    this.#claiming.set(key, claiming);
    return claiming;
  }

  close(): Promise<void> {
    return this.#closing ??= this.#close();
  }

  async #list(set: KeySet, prefix: string): Promise<string[]> {
    // No UTF-8 text holds the byte FF, so it bounds everything that has the prefix.
    const to = Buffer.concat([Buffer.from(`(${prefix}`), Buffer.of(0xff)]);
    const keys: string[] = [];
    for (let from = `[${prefix}`;;) {
      const [found, last] = await this.#run<[Buffer[], Buffer?]>(
        UNOWNED,
        [],
        () => [from, to, set],
      );
      keys.push(...found.map(String));
      if (!last) return keys;
      from = `(${last}`;
    }
  }

  async #claim(key: string, options: ClaimOptions): Promise<Claim | undefined> {
    const keepMs = options.keepMs < 2 ** 46 ? Math.ceil(options.keepMs) : -1;
    const run = (script: Script, args: () => Argument[]): Promise<unknown> =>
      this.#run(script, this.#partsOf(key), () => [key, keepMs, ...args()]);
    const token = `${this.#id}:${++this.#claimsMade}`;
    const state = await run(CLAIM, () => [token, Number(options.takeOver)]);
    if (!state) return undefined;
    const claim = new ValkeyClaim(key, state as Buffer[], {
      run,
      onOver: (error) => {
        const others = this.#claims.get(key)!.filter((other) => other !== claim);
        if (others.length > 0) this.#claims.set(key, others);
        else this.#claims.delete(key);
        if (error) queueMicrotask(() => options.onEnded(error));
      },
    });
    this.#claims.set(key, [...this.#claims.get(key) ?? [], claim]);
    return claim;
  }

  async #start(address: Address): Promise<void> {
    const connection = this.#connection;
    await connection.open();
    const first = async (): Promise<void> => {
      const refusal = await connection.subscriptions.add(`${this.#prefix}owned:${this.#id}`, {
        onMessage: (key) => this.#confirm(key),
        onAnswer: (subscribed) => subscribed && this.#confirmAll(),
      });
      // A Redis that is full refuses too, and only a server that runs can drain it.
      if (refusal && !isOutOfMemory(refusal) && !isPassing(refusal)) {
        throw new Error(
          `it refused SUBSCRIBE: ${describe(refusal, address)} ` +
            `(the user needs that command, and the channels &${this.#prefix}*)`,
        );
      }
      [, this.#deadline] = await this.#run<number[]>(RENEW, []);
    };
    if (!await within(VALKEY_SILENCE_MS, first())) {
      const { lastRefusal } = connection;
      throw new Error(lastRefusal ? `it takes no writes: ${lastRefusal}` : "it does not answer");
    }
    connection.onReconnect = () => this.#renew();
    connection.onUnavailable = (cause) => this.#reportOutage(cause);
    this.#timers.push(
      setInterval(() => this.#renew(), this.#leaseMs / VALKEY_RENEWALS_PER_LEASE),
      setInterval(() => this.#confirmAll(), VALKEY_REFRESH_MS),
    );
  }

  async #close(): Promise<void> {
    this.#timers.forEach(clearInterval);
    this.#connection.onReconnect = () => {};
    for (const claim of [...this.#claims.values()].flat()) claim.release();
    if (this.#connection.connected) {
      // A renewal goes by the other socket, and must not land afterwards.
      const resigned = Promise.resolve(this.#renewing).then(() => this.#run(RESIGN, []));
      await within(VALKEY_CLOSE_MS, resigned.catch(() => {}));
    }
    this.#connection.close();
  }

  #renew(): void {
    this.#renewing ??= this.#renewOnce().finally(() => this.#renewing = undefined);
  }

  async #renewOnce(): Promise<void> {
    try {
      // Behind a long commit, the lease would run out and another server would fence that commit off.
      const args = [this.#prefix, this.#id, this.#leaseMs];
      const [before, after] = await this.#connection.runAhead<number[]>(RENEW, args);
      // The lease is not as it was left: it ran out, or Valkey was away or has lost data.
      if (before !== this.#deadline) this.#confirmAll();
      this.#deadline = after;
      // A replica takes connections and reads, so only a write shows that Valkey is back.
      this.#reportOutage(undefined);
    } catch {
      // The next renewal tries again, and fencing keeps commits safe without a lease.
    }
  }

  #reportOutage(cause: Error | undefined): void {
    const isOut = cause !== undefined;
    if (!this.onOutage || this.#closing || isOut === this.#outageReported) return;
    this.#outageReported = isOut;
    // What the listener does or throws must not get into the middle of a recovery.
    queueMicrotask(() => this.onOutage?.(cause));
  }

  async #confirm(key: string): Promise<void> {
    // News of a takeover can overtake the reply to the claim that it is about.
    await this.#claiming.get(key)?.catch(() => {});
    this.#claims.get(key)?.forEach((claim) => claim.confirm());
  }

  async #confirmAll(): Promise<void> {
    for (const part of [this.groups, this.feeds, this.mailboxes, this.servers]) part.wakeAll();
    await Promise.allSettled(this.#claiming.values());
    const claims = [...this.#claims.values()].flat();
    // In steps, so that commits and renewals do not queue behind all of them.
    for (let at = 0; at < claims.length; at += VALKEY_STEP) {
      await Promise.all(claims.slice(at, at + VALKEY_STEP).map((claim) => claim.confirm()));
    }
  }

  #partsOf(key: string): string[] {
    return [`${this.#prefix}{k:${key}}:state`, `${this.#prefix}{k:${key}}:logs`];
  }

  #run<T>(script: Script, keys: string[], args = (): Argument[] => []): Promise<T> {
    return this.#connection.run(
      script,
      keys,
      () => [this.#prefix, this.#id, this.#leaseMs, ...args()],
    );
  }
}

/** Whether the work was done in time. */
async function within(ms: number, work: Promise<unknown>): Promise<boolean> {
  const late = Promise.withResolvers<boolean>();
  const timer = setTimeout(() => late.resolve(false), ms);
  try {
    return await Promise.race([work.then(() => true), late.promise]);
  } finally {
    clearTimeout(timer);
  }
}
