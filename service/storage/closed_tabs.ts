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
    this.#running = this.#run(isConnected).catch(target.settings.report);
  }

  stop(): Promise<void> {
    this.#isStopped = true;
    this.#interrupt?.();
    return this.#running;
  }

  async #run(isConnected: () => boolean): Promise<void> {
    while (await this.#wait(CLOSED_TABS_CHECK_MS)) {
      for (const name of isConnected() ? await this.#tabs.withUnsent() : []) {
        const held = this.#isStopped ? undefined : await this.#borrow(name);
        if (held) await this.#send(held).finally(() => held.release());
      }
    }
  }

  /** Resolves to nothing if a tab has that name. */
  async #borrow(name: string): Promise<HeldName | undefined> {
    const options = { ...this.#target.options, name, signal: undefined };
    const noWait = AbortSignal.abort();
    try {
      return await holdName({ ...this.#target, options }, noWait);
    } catch (error) {
      if (error !== noWait.reason) throw error;
    }
  }

  /** If the session turns out to be lost, the next check sends its messages on a new one. */
  async #send(held: HeldName): Promise<void> {
    for (const { life, loss } of held.ended) loss.isResent = life.outcome!.reason !== "refused";
    const host = await held.nextSession();
    host.watch((_, transition) => {
      if (transition === "ended" && host.life.outcome!.reason === "refused") host.loss.handOver();
    });
    new Dialer(host, this.#target, OWNER_WAIT_MS).keepConnected();
    // The application has not heard of a loss just because this has.
    const sent = flushAll(host).catch(() => host.loss.heard = false);
    await this.#wait(CLOSED_TAB_SEND_MS, sent);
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
