/** Time for tests over real sockets that have to beat a short timeout, or to get past a timer. */
import { HeldClock } from "../../bench/stages/wire.ts";
import { connect, createClient, serve } from "../../mod.ts";
import { createClientOn } from "../../client/client.ts";
import { connectOn } from "../../client/connect.ts";
import { realRuntime } from "../../endpoint/runtime.ts";
import { serveOn } from "../../server/serve.ts";

/** Resolves once the promises and the work queued for the end of this turn have run. */
export function endOfTurn(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve));
}

/**
 * Unless it is told to jump, it moves by at most a millisecond for each turn of the event loop.
 * However long the machine stalls, the sockets are read 30 times within a timeout of 30 ms.
 */
export class SteadyClock extends HeldClock {
  readonly #start = Date.now();
  readonly #ticker = setInterval(() => this.advance(1), 1);

  override date(): number {
    return this.#start + this.now();
  }

  /**
   * Runs every timer of the next `ms`, and those that they set, without waiting for real time.
   * Sockets may not be read meanwhile, so follow it with a barrier to see what the timers sent.
   */
  async pass(ms: number): Promise<void> {
    await endOfTurn();
    for (const end = this.now() + ms; this.now() < end; await endOfTurn()) this.advance(1);
  }

  /** Lets the sockets be read `ms` times. For pacing, and no proof that nothing happened. */
  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  [Symbol.dispose](): void {
    clearInterval(this.#ticker);
  }
}

/** `connect`, `createClient` and `serve` on this clock, or the public ones without it. */
export function libraryOn(clock?: SteadyClock) {
  if (!clock) return { connect, createClient, serve };
  const runtime = { ...realRuntime, clock };
  return {
    connect: connectOn.bind(null, runtime),
    createClient: createClientOn.bind(null, runtime),
    serve: serveOn.bind(null, runtime),
  };
}
