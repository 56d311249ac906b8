/** Time for tests that set a short timeout over real sockets, and need some work to beat it. */
import { HeldClock } from "../../bench/stages/wire.ts";
import { connect, serve } from "../../mod.ts";
import { connectOn } from "../../service/client/connect.ts";
import { realRuntime } from "../../service/runtime.ts";
import { serveOn } from "../../service/server/serve.ts";

/**
 * Moves by at most a millisecond for each turn of the event loop. However long the machine stalls,
 * the sockets are read 30 times within a timeout of 30 ms.
 */
export class SteadyClock extends HeldClock {
  readonly #start = Date.now();
  readonly #ticker = setInterval(() => this.advance(1), 1);

  override date(): number {
    return this.#start + this.now();
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  [Symbol.dispose](): void {
    clearInterval(this.#ticker);
  }
}

/** `connect` and `serve` on this clock, or the public ones without it. */
export function libraryOn(clock?: SteadyClock) {
  if (!clock) return { connect, serve };
  const runtime = { ...realRuntime, clock };
  return { connect: connectOn.bind(null, runtime), serve: serveOn.bind(null, runtime) };
}
