/**
 * Sends what closed tabs have left unsent. A new tab takes over only one of their sessions, and a tab
 * that is open already takes none. So a client borrows each for as long as it takes to send.
 */
import { CLOSED_TAB_SEND_MS, CLOSED_TABS_CHECK_MS, OWNER_WAIT_MS } from "../../limits.ts";
import type { Tabs } from "../../store/store.ts";
import { type HeldName, holdName } from "../client/connect.ts";
import { Dialer, type Target } from "../client/dialer.ts";
import { flushAll } from "../client/outbox.ts";
import { pause } from "../runtime.ts";

export class ClosedTabs {
  readonly #tabs: Tabs;
  readonly #target: Target;
  readonly #running: Promise<void>;
  #isStopped = false;
  /** Ends the current wait. */
  #interrupt: (() => void) | undefined;

  constructor(tabs: Tabs, target: Target, isConnected: () => boolean) {
    this.#tabs = tabs;
    this.#target = target;
    this.#running = this.#run(isConnected);
  }

  stop(): Promise<void> {
    this.#isStopped = true;
    this.#interrupt?.();
    return this.#running;
  }

  async #run(isConnected: () => boolean): Promise<void> {
    for (let hasFailed = false; await this.#wait(CLOSED_TABS_CHECK_MS);) {
      try {
        for (const name of isConnected() ? await this.#tabs.withUnsent() : []) {
          if (!this.#isStopped) await this.#borrow(name);
        }
        hasFailed = false;
      } catch (error) {
        if (!hasFailed) this.#target.settings.report(error);
        hasFailed = true;
      }
    }
  }

  /** A tab that looked closed may only have been reloading, so this gives way to it. */
  #borrow(name: string): Promise<void> {
    const wanted = Promise.withResolvers<void>();
    return this.#tabs.borrow(name, wanted.resolve, async () => {
      const held = await this.#hold(name);
      if (held) await this.#send(held, wanted.promise).finally(() => held.release());
    });
  }

  /** Resolves to nothing if a tab has that name. */
  async #hold(name: string): Promise<HeldName | undefined> {
    const options = { ...this.#target.options, name, signal: undefined };
    const noWait = AbortSignal.abort();
    try {
      return await holdName({ ...this.#target, options }, noWait);
    } catch (error) {
      if (error !== noWait.reason) throw error;
    }
  }

  /** If the session turns out to be lost, the next check sends its messages on a new one. */
  async #send(held: HeldName, wanted: Promise<void>): Promise<void> {
    for (const { life, loss } of held.ended) loss.isResent = life.outcome!.reason !== "refused";
    const host = await held.nextSession();
    host.watch((_, transition) => {
      if (transition === "ended" && host.life.outcome!.reason === "refused") host.loss.handOver();
    });
    new Dialer(host, this.#target, OWNER_WAIT_MS).keepConnected();
    const sent = flushAll(host).catch(() => {});
    await this.#wait(CLOSED_TAB_SEND_MS, Promise.race([sent, wanted]));
  }

  /** Resolves to whether it has not been stopped. */
  async #wait(ms: number, until?: Promise<unknown>): Promise<boolean> {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#interrupt = resolve;
    until?.then(() => resolve());
    if (!this.#isStopped) await pause(this.#target.clock, ms, promise);
    return !this.#isStopped;
  }
}
