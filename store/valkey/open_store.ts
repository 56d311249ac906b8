/** One opening of a Valkey store: a connection, and one lease that covers all of its claims. */
import { Buffer } from "node:buffer";
import { HoldfastError, messageOf } from "../../errors.ts";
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
import { ValkeyClaim } from "./claim.ts";
import { type Argument, Connection, type Script } from "./connection.ts";
import { ValkeyGroups } from "./groups.ts";
import { CLAIM, PEEK, REAP, RENEW, RESIGN, UNOWNED } from "./scripts.ts";

export class OpenValkey implements OpenStore {
  readonly adoptEveryMs: number;
  readonly groups: ValkeyGroups;
  readonly #id = crypto.randomUUID();
  readonly #prefix: string;
  readonly #leaseMs: number;
  readonly #connection: Connection;
  /** If it takes over its own key, it has two claims on it for a moment. */
  readonly #claims = new Map<string, ValkeyClaim[]>();
  readonly #timers: ReturnType<typeof setInterval>[] = [];
  #claimsMade = 0;
  #deadline = 0;
  #renewing = false;
  #closing: Promise<void> | undefined;

  static async open(address: Address, prefix: string, leaseMs: number): Promise<OpenValkey> {
    const store = new OpenValkey(address, prefix, leaseMs);
    try {
      await store.#start();
      return store;
    } catch (error) {
      store.#connection.close();
      // Some servers quote the command that they refuse, credentials and all.
      const why = messageOf(error).replace(/, with args beginning with.*/s, "");
      throw new HoldfastError(`cannot use the store at ${address.name}: ${why}`);
    }
  }

  private constructor(address: Address, prefix: string, leaseMs: number) {
    this.#prefix = prefix;
    this.#leaseMs = leaseMs;
    this.adoptEveryMs = leaseMs / VALKEY_RENEWALS_PER_LEASE;
    this.#connection = new Connection(address, Math.min(VALKEY_RETRY_MS, this.adoptEveryMs / 2));
    this.groups = new ValkeyGroups(this.#connection, prefix, this.#id);
  }

  async unowned(prefix: string): Promise<string[]> {
    while (await this.#run(REAP, []));
    // No UTF-8 text holds the byte FF, so it bounds everything that has the prefix.
    const to = Buffer.concat([Buffer.from(`(${prefix}`), Buffer.of(0xff)]);
    const keys: string[] = [];
    for (let from = `[${prefix}`;;) {
      const [found, last] = await this.#run<[Buffer[], Buffer?]>(UNOWNED, [], () => [from, to]);
      keys.push(...found.map(String));
      if (!last) return keys;
      from = `(${last}`;
    }
  }

  async peek(key: string, record: string): Promise<Uint8Array | undefined> {
    const bytes = await this.#run<Buffer | null>(PEEK, this.#partsOf(key), () => [record]);
    return bytes ? new Uint8Array(bytes) : undefined;
  }

  async claim(key: string, options: ClaimOptions): Promise<Claim | undefined> {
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

  close(): Promise<void> {
    return this.#closing ??= this.#close();
  }

  async #start(): Promise<void> {
    const connection = this.#connection;
    await connection.open();
    const first = async (): Promise<void> => {
      await connection.subscribe(`${this.#prefix}owned:${this.#id}`, (key) => {
        // The news can share a read with the reply to the claim that it is about.
        setImmediate(() => this.#claims.get(key)?.forEach((claim) => claim.confirm()));
      });
      [, this.#deadline] = await this.#run<number[]>(RENEW, []);
    };
    if (!await within(VALKEY_SILENCE_MS, first())) {
      throw new Error("it takes no writes (is it a replica, or unable to save to its disk?)");
    }
    connection.onReconnect = () => {
      this.#renew();
      this.#confirmAll();
    };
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
      await within(VALKEY_CLOSE_MS, this.#run(RESIGN, []).catch(() => {}));
    }
    this.#connection.close();
  }

  async #renew(): Promise<void> {
    if (this.#renewing) return;
    this.#renewing = true;
    try {
      const [before, after] = await this.#run<number[]>(RENEW, []);
      // The lease is not as it was left: it ran out, or Valkey was away or has lost data.
      if (before !== this.#deadline) this.#confirmAll();
      this.#deadline = after;
    } catch {
      // The next renewal tries again, and fencing keeps commits safe without a lease.
    } finally {
      this.#renewing = false;
    }
  }

  async #confirmAll(): Promise<void> {
    this.groups.wakeAll();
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
