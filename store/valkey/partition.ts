/** One partition of an open store, and the one lease that covers all of its claims there. */
import { Buffer } from "node:buffer";
import {
  RENEWALS_PER_LEASE,
  VALKEY_CLOSE_MS,
  VALKEY_REFRESH_MS,
  VALKEY_SILENCE_MS,
  VALKEY_STEP,
} from "../../server_limits.ts";
import type { Claim, ClaimOptions } from "../store.ts";
import { type KeySet, ValkeyClaim } from "./claim.ts";
import { within } from "../lease.ts";
import { ValkeyFeeds } from "./feeds.ts";
import { ValkeyGroups } from "./groups.ts";
import { ValkeyMailboxes } from "./mailboxes.ts";
import { describe, hasCode, isPassing } from "./refusals.ts";
import type { Route } from "./route.ts";
import type { Argument, Script } from "./script.ts";
import { CLAIM, LIST, PEEK, PULSE, REAP, RENEW, RESIGN, UNOWNED, UNPARK } from "./scripts.ts";
import { ValkeyServers } from "./servers.ts";

type Renewal = [before: number, after: number, storeId: Buffer];

export class Partition {
  /** Called when Valkey is found to have lost all that the partition held. */
  onEmptied = (): void => {};
  /** Called each time that it is found unavailable, with the cause, or available. */
  onStatus = (_cause: Error | undefined): void => {};
  readonly groups: ValkeyGroups;
  readonly feeds: ValkeyFeeds;
  readonly mailboxes: ValkeyMailboxes;
  readonly servers: ValkeyServers;
  readonly #route: Route;
  readonly #id: string;
  readonly #prefix: string;
  readonly #leaseMs: number;
  /** The partition's own keys, which any script for a lease or a claim may touch. */
  readonly #indexes: string[];
  /** If it takes over its own key, it has two claims on it for a moment. */
  readonly #claims = new Map<string, ValkeyClaim[]>();
  /** The latest claim on each key that awaits its answer. */
  readonly #claiming = new Map<string, Promise<unknown>>();
  readonly #timers: ReturnType<typeof setInterval>[] = [];
  /** Absent while it is unavailable. Otherwise, what to call when it becomes so. */
  #givingUp: Set<() => void> | undefined = new Set();
  #claimsMade = 0;
  #deadline = 0;
  #storeId = "";
  #renewing: Promise<void> | undefined;
  #recovering: Promise<void> | undefined;
  #isClosed = false;

  constructor(route: Route, id: string, leaseMs: number) {
    this.#route = route;
    this.#id = id;
    this.#prefix = route.prefix;
    this.#leaseMs = leaseMs;
    this.#indexes = ["leases", "free", "parked", "store", `owned:${id}`].map((key) =>
      route.prefix + key
    );
    this.groups = new ValkeyGroups(route, id);
    this.feeds = new ValkeyFeeds(route, id);
    this.mailboxes = new ValkeyMailboxes(route, id);
    this.servers = new ValkeyServers(route, id);
  }

  /** Takes its lease. Its route must be connected. */
  async start(): Promise<void> {
    const route = this.#route;
    const leased = this.#takeLease();
    if (!await within(VALKEY_SILENCE_MS, leased)) {
      // A replica that has dropped out is waited for only so long.
      const replicaMs = route.connection?.replicas.waitLeftMs;
      if (!replicaMs || !await within(replicaMs + VALKEY_SILENCE_MS, leased)) {
        const why = route.lastObstacle;
        throw new Error(why ? `it takes no writes: ${why}` : "it does not answer");
      }
    }
    if (this.#isClosed) return;
    route.onReconnect = () => this.#renew();
    route.onUnavailable = (cause) => this.#setStatus(cause);
    this.#timers.push(
      setInterval(() => this.#renew(), this.#leaseMs / RENEWALS_PER_LEASE),
      setInterval(() => this.#confirmAll(), VALKEY_REFRESH_MS),
    );
  }

  /** Resolves to `undefined` if the partition is unavailable, or becomes so first. */
  ifAvailable<T>(work: () => Promise<T>): Promise<T | undefined> {
    const givingUp = this.#givingUp;
    return new Promise((resolve, reject) => {
      const giveUp = (): void => resolve(undefined);
      if (!givingUp) return giveUp();
      givingUp.add(giveUp);
      work().then(resolve, reject).finally(() => givingUp.delete(giveUp));
    });
  }

  /** Yields pages, none of them empty. */
  async *unowned(prefix: string): AsyncGenerator<string[]> {
    let [dead, anyFree] = ["", 0];
    do {
      const owner = dead;
      const others = owner ? [`${this.#prefix}owned:${owner}`] : [];
      const reply = await this.#run<[Buffer, number]>(REAP, [], () => [owner], others);
      [dead, anyFree] = [String(reply[0]), reply[1]];
    } while (dead);
    if (anyFree) yield* this.list("free", prefix);
  }

  async *list(set: KeySet, prefix: string): AsyncGenerator<string[]> {
    // No UTF-8 text holds the byte FF, so it bounds everything that has the prefix.
    const to = Buffer.concat([Buffer.from(`(${prefix}`), Buffer.of(0xff)]);
    for (let from = `[${prefix}`;;) {
      const page = (await this.#run<Buffer[]>(LIST, [], () => [set, from, to])).map(String);
      if (page.length === 0) return;
      const states = page.map((key) => this.#partsOf(key)[0]);
      const found = await this.#run<Buffer[]>(UNOWNED, [], () => [set, ...page], states);
      if (found.length > 0) yield found.map(String);
      if (page.length < VALKEY_STEP) return;
      from = `(${page.at(-1)}`;
    }
  }

  async unpark(): Promise<void> {
    while (this.#route.connected && await this.#run(UNPARK, []));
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

  /** Its route is for the caller to close. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#timers.forEach(clearInterval);
    this.#route.onReconnect = () => {};
    for (const claim of [...this.#claims.values()].flat()) claim.release();
    if (!this.#route.connected) return;
    // A renewal goes by the other socket, and must not land afterwards.
    const resigned = Promise.resolve(this.#renewing).then(() => this.#run(RESIGN, []));
    await within(VALKEY_CLOSE_MS, resigned.catch(() => {}));
  }

  async #takeLease(): Promise<void> {
    const refusal = await this.#route.subscribe(`${this.#prefix}owned:${this.#id}`, {
      onMessage: (key) => this.#confirm(key),
      onAnswer: (subscribed) => subscribed && this.#confirmAll(),
    });
    // A Redis that is full refuses too, and only a server that runs can drain it.
    if (refusal && !hasCode(refusal, "OOM") && !isPassing(refusal)) {
      const [channels] = this.#prefix.split("{");
      throw new Error(
        `it refused SUBSCRIBE: ${describe(refusal, this.#route.connection!.address)} ` +
          `(the user needs that command, and the channels &${channels}*)`,
      );
    }
    const [, deadline, storeId] = await this.#run<Renewal>(RENEW, []);
    [this.#deadline, this.#storeId] = [deadline, String(storeId)];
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

  #renew(): void {
    this.#renewing ??= this.#renewOnce().finally(() => this.#renewing = undefined);
  }

  async #renewOnce(): Promise<void> {
    try {
      // Behind a long commit, the lease would run out and another server would fence that commit off.
      const args = [this.#prefix, this.#id, this.#leaseMs];
      const [before, after, id] = await this.#route.runAhead<Renewal>(RENEW, args, this.#indexes);
      if (String(id) !== this.#storeId) this.onEmptied();
      this.#storeId = String(id);
      // The lease is not as it was left: it ran out, or Valkey was away or has lost data.
      if (before !== this.#deadline) this.#confirmAll();
      this.#deadline = after;
      if (!this.#givingUp) this.#recovering ??= this.#awaitRecovery();
    } catch {
      // The next renewal tries again, and fencing keeps commits safe without a lease.
    }
  }

  /** Only a write that goes the usual way, and waits for any replicas, shows that Valkey is back. */
  async #awaitRecovery(): Promise<void> {
    try {
      await this.#run(PULSE, []);
      this.#setStatus(undefined);
    } catch {
      // The next renewal tries again.
    }
    this.#recovering = undefined;
  }

  #setStatus(cause: Error | undefined): void {
    if (cause) this.#givingUp?.forEach((giveUp) => giveUp());
    this.#givingUp = cause ? undefined : this.#givingUp ?? new Set();
    this.onStatus(cause);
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

  #run<T>(
    script: Script,
    keys: string[],
    args = (): Argument[] => [],
    others?: string[],
  ): Promise<T> {
    return this.#route.run(
      script,
      keys,
      () => [this.#prefix, this.#id, this.#leaseMs, ...args()],
      others ? [...this.#indexes, ...others] : this.#indexes,
    );
  }
}
