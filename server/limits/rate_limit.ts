/** A server's `rateLimit`: each user has a share, which all of that user's sessions draw on. */
import type { Clock } from "../../session/clock.ts";
import { checkNumber } from "../../endpoint/api/checks.ts";
import { checkConfiguration } from "../../endpoint/api/option_names.ts";
import type { ServeOptions } from "../../endpoint/api/option_types.ts";
import type { SessionHost } from "../../endpoint/session_host.ts";
import type { Throttle } from "../../endpoint/throttle.ts";
import { Bucket } from "./bucket.ts";
import type { UserTotals } from "./user_totals.ts";

const NAMES = ["messagesPerSecond", "bytesPerSecond", "callsPerSecond"] as const;
const LEAST_RATE = 0.001;

type Rates = NonNullable<ServeOptions["rateLimit"]>;

interface Share {
  readonly messages: Bucket | undefined;
  readonly bytes: Bucket | undefined;
  readonly calls: Bucket | undefined;
  sessions: number;
}

export class RateLimit {
  readonly #rates: Rates;
  readonly #clock: Clock;
  /** A share outlasts its sessions until it is full again, or a new session would be a way round it. */
  readonly #shares = new Map<string, Share>();
  #sweepAt = 0;
  readonly #timed = new Set<Bucket>();
  readonly #heldBack: UserTotals;

  /** `heldBack` counts the stored sessions that have ended, and whose loops are waiting. */
  constructor(rates: Rates, clock: Clock, heldBack: UserTotals) {
    this.#heldBack = heldBack;
    checkConfiguration("rateLimit", rates, NAMES);
    for (const [name, rate] of Object.entries(rates)) {
      if (rate !== undefined) checkNumber(`rateLimit.${name}`, rate, LEAST_RATE);
    }
    this.#rates = { ...rates };
    this.#clock = clock;
  }

  throttle(host: SessionHost, user: string | undefined): Throttle {
    const share = user === undefined ? this.#newShare() : this.#shareOf(user);
    const throttle = new SessionThrottle(share, this.#heldBack, user);
    share.sessions++;
    host.watch((_, transition) => {
      if (transition !== "ended") return;
      share.sessions--;
      throttle.leave(!host.storage || host.life.outcome!.reason === "suspended");
    });
    return throttle;
  }

  /** Leaves no timer behind. */
  close(): void {
    for (const bucket of this.#timed) bucket.clear();
  }

  #newShare(): Share {
    const [messages, bytes, calls] = NAMES.map((name) => {
      const rate = this.#rates[name] ?? Infinity;
      return rate === Infinity ? undefined : new Bucket(rate, this.#clock, this.#timed);
    });
    return { messages, bytes, calls, sessions: 0 };
  }

  #shareOf(user: string): Share {
    const shares = this.#shares;
    if (shares.size >= this.#sweepAt) {
      for (const [name, { sessions, messages, bytes, calls }] of shares) {
        const isFull = [messages, bytes, calls].every((bucket) => bucket?.isFull ?? true);
        if (sessions === 0 && isFull) shares.delete(name);
      }
      this.#sweepAt = 2 * shares.size + 1;
    }
    if (!shares.has(user)) shares.set(user, this.#newShare());
    return shares.get(user)!;
  }
}

class SessionThrottle implements Throttle {
  hasEnded = false;
  readonly #share: Share;
  readonly #heldBack: UserTotals;
  readonly #user: string | undefined;
  #hasLeft = false;
  /** For each `retry` that is due to be called, how to withdraw it. */
  #waits: Map<() => void, () => void> | undefined;

  constructor(share: Share, heldBack: UserTotals, user: string | undefined) {
    this.#share = share;
    this.#heldBack = heldBack;
    this.#user = user;
  }

  get isWaiting(): boolean {
    return !!this.#waits?.size;
  }

  get messages(): number {
    return Math.floor(this.#share.messages?.tokens ?? Infinity);
  }

  get bytes(): number {
    return this.#share.bytes?.tokens ?? Infinity;
  }

  admitsMessage(retry: () => void): boolean {
    return this.#admits(this.#share.messages, retry);
  }

  tookMessages(count: number, bytes: number): void {
    this.#share.messages?.spend(count);
    this.#share.bytes?.spend(bytes);
  }

  admitsCall(bytes: number, retry: () => void): boolean {
    if (!this.#admits(this.#share.calls, retry)) return false;
    this.#share.calls?.spend(1);
    this.#share.bytes?.spend(bytes);
    return true;
  }

  /** The session has ended. If it stays in a store here, its loops go on. */
  leave(forGood: boolean): void {
    this.hasEnded = forGood;
    this.#hasLeft = true;
    for (const withdraw of this.#waits?.values() ?? []) withdraw();
    this.#waits = undefined;
  }

  #admits(counted: Bucket | undefined, retry: () => void): boolean {
    if (this.#waits?.has(retry)) return false;
    const { bytes } = this.#share;
    const short = counted?.isShort ? counted : bytes?.isShort ? bytes : undefined;
    if (!short || this.hasEnded) return !short;
    const waits = this.#waits ??= new Map();
    const withdraw = short.wait(() => {
      waits.delete(retry);
      if (this.#hasLeft && waits.size === 0) this.#heldBack.add(this.#user, -1);
      retry();
    });
    if (this.#hasLeft && waits.size === 0) this.#heldBack.add(this.#user, 1);
    waits.set(retry, withdraw);
    return false;
  }
}
