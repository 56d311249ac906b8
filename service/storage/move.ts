import { MOVE_WAIT_MS } from "../../limits.ts";
import type { Lifecycle } from "../../session/lifecycle.ts";
import type { Exchange, Hold } from "../calls/exchange.ts";
import { pause } from "../runtime.ts";
import { handOverCalls } from "./hand_over.ts";
import type { SessionStorage } from "./session_storage.ts";

/**
 * Takes one session off a server that is shutting down, at a moment when that interrupts nothing.
 * New requests wait for the next server. Once the calls in progress have delivered their results, the
 * loops get no more messages, and once they are done with those that they have, it is suspended.
 */
export class Move implements Hold {
  /** Resolves once the session has left, or ended. */
  readonly done: Promise<unknown>;
  readonly #storage: SessionStorage;
  readonly #life: Lifecycle;
  readonly #exchange: Exchange;
  #isLeaving = false;

  constructor(storage: SessionStorage) {
    const { host, committer } = storage;
    this.#storage = storage;
    this.#life = host.life;
    this.#exchange = host.exchange;
    this.done = host.loss.closed;
    host.exchange.hold = this;
    host.watch((_, transition) => {
      if (transition !== "ended" || host.life.outcome!.reason !== "suspended") return;
      try {
        handOverCalls(host.exchange, committer);
      } catch (error) {
        host.settings.report(error, host.session);
      }
    });
    this.check();
  }

  /** A request may be what this side's own call waits for, and a close waits for them all. */
  get holdsRequests(): boolean {
    return this.#isLeaving || !(this.#exchange.caller.busy || this.#life.closing);
  }

  check(): void {
    const { caller, callee } = this.#exchange;
    if (this.#isLeaving || this.#life.outcome || caller.busy || callee.isRunning) return;
    // There may be no other server to deliver them.
    if (this.#exchange.awaitsReceipt()) return;
    this.#isLeaving = true;
    this.#leave();
  }

  /** The shutdown's time is up. Returns the commit that passes requests on, if any are waiting. */
  hurry(): Promise<unknown> | undefined {
    if (this.#life.outcome || this.#exchange.callee.queued.length === 0) return;
    this.#storage.suspendNow();
    return this.#storage.committed();
  }

  async #leave(): Promise<void> {
    const storage = this.#storage;
    // A loop that was dropped looks like one that is still at work, so this wait has a limit.
    await pause(this.#life.clock, MOVE_WAIT_MS, Promise.race([storage.pauseLoops(), this.done]));
    if (!this.#life.outcome) storage.suspend();
  }
}
