/** A link in memory, and a clock, that move only when told. That keeps each side's work apart. */
import type { Clock, Timer } from "../../session/clock.ts";
import type { Link } from "../../transport/link.ts";
import { type Socket, SocketLink } from "../../transport/socket_link.ts";

/** The built-in from before any trap. These copies stand for the kernel's, so they are not counted. */
const { set } = Uint8Array.prototype;
/** More than any round sends, so that a write is always taken whole. */
const SOCKET_BYTES = 8 * 1024 * 1024;

/** One end of a connection. */
export class HeldSocket implements Socket {
  other: HeldSocket = this;
  /** Calls of `write` so far. */
  writes = 0;
  readonly #inbound = new Uint8Array(SOCKET_BYTES);
  #start = 0;
  #end = 0;
  #closed = false;
  #into: Uint8Array | undefined;
  #resolve: ((length: number | null) => void) | undefined;

  static pair(): [HeldSocket, HeldSocket] {
    const [a, b] = [new HeldSocket(), new HeldSocket()];
    [a.other, b.other] = [b, a];
    return [a, b];
  }

  get hasInput(): boolean {
    return this.#start < this.#end;
  }

  toLink(): Link {
    return new SocketLink(this, { transport: "tcp", address: "memory" });
  }

  read(into: Uint8Array): Promise<number | null> {
    if (this.#closed) return Promise.resolve(null);
    this.#into = into;
    return new Promise((resolve) => this.#resolve = resolve);
  }

  write(bytes: Uint8Array): Promise<number> {
    const { other } = this;
    this.writes++;
    set.call(other.#inbound, bytes, other.#end);
    other.#end += bytes.length;
    return Promise.resolve(bytes.length);
  }

  /** Completes the pending read, and returns whether there was one and something to give it. */
  deliver(): boolean {
    const into = this.#into;
    if (!into) return false;
    if (!this.hasInput) {
      if (this.other.#closed) this[Symbol.dispose]();
      return this.#closed;
    }
    const length = Math.min(into.length, this.#end - this.#start);
    set.call(into, this.#inbound.subarray(this.#start, this.#start += length));
    if (!this.hasInput) this.#start = this.#end = 0;
    this.#into = undefined;
    this.#resolve!(length);
    return true;
  }

  [Symbol.dispose](): void {
    this.#closed = true;
    this.#into = undefined;
    this.#resolve?.(null);
  }
}

export class HeldClock implements Clock {
  #now = 0;
  readonly #timers = new Set<{ at: number; callback: () => void }>();

  now(): number {
    return this.#now;
  }

  date(): number {
    return this.#now;
  }

  after(ms: number, callback: () => void): Timer {
    const timer = { at: this.#now + ms, callback };
    this.#timers.add(timer);
    return { cancel: () => void this.#timers.delete(timer) };
  }

  advance(ms: number): void {
    this.#now += ms;
    for (const timer of this.#timers) {
      if (timer.at <= this.#now && this.#timers.delete(timer)) timer.callback();
    }
  }
}
