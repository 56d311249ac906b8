/**
 * Sends what closed tabs have left unsent. A new tab takes over only one of their sessions, and a tab
 * that is open already takes none. So a client borrows each for as long as it takes to send.
 */
import { type HeldName, holdName } from "../client/connect.ts";
import { Dialer, type Target } from "../client/dialer.ts";
import { CallQueue } from "../client/queue/call_queue.ts";
import { isPassing } from "../client/refusals.ts";
import { onAbort } from "../endpoint/abort.ts";
import { flushAll } from "../endpoint/channels/all_channels.ts";
import { rest } from "../endpoint/runtime.ts";
import { OWNER_WAIT_MS } from "../limits.ts";
import { CLOSED_TAB_SEND_MS, CLOSED_TABS_CHECK_MS } from "../server_limits.ts";
import type { Tabs } from "../store/store.ts";

export class ClosedTabs {
  readonly #tabs: Tabs;
  readonly #target: Target;
  readonly #running: Promise<void>;
  readonly #stopped = new AbortController();

  constructor(tabs: Tabs, target: Target, isConnected: () => boolean) {
    this.#tabs = tabs;
    this.#target = target;
    this.#running = this.#run(isConnected);
  }

  stop(): Promise<void> {
    this.#stopped.abort();
    return this.#running;
  }

  async #run(isConnected: () => boolean): Promise<void> {
    const { signal } = this.#stopped;
    for (let hasFailed = false; !signal.aborted;) {
      await rest(this.#target.clock, CLOSED_TABS_CHECK_MS, signal);
      try {
        for (const name of isConnected() && !signal.aborted ? await this.#tabs.withUnsent() : []) {
          if (!signal.aborted) await this.#borrow(name);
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
    const done = new AbortController();
    return this.#tabs.borrow(name, () => done.abort(), async () => {
      const held = await this.#hold(name);
      if (held) await this.#send(held, done).finally(() => held.release());
    });
  }

  /** Resolves to nothing if a tab has that name. */
  async #hold(name: string): Promise<HeldName | undefined> {
    const options = { ...this.#target.options, name, signal: undefined };
    const noWait = AbortSignal.abort();
    try {
      return await holdName({ ...this.#target, options, resends: isPassing }, noWait);
    } catch (error) {
      if (error !== noWait.reason) throw error;
    }
  }

  /** If the session turns out to be lost, the next check sends its messages on a new one. */
  async #send(held: HeldName, done: AbortController): Promise<void> {
    const host = await held.nextSession();
    host.watch((_, transition) => {
      if (transition === "ended" && !isPassing(host)) host.loss.handOver();
    });
    const store = () => Promise.resolve(held.calls!);
    const queue = new CallQueue(this.#target, { changed() {}, declined() {}, wake() {}, store });
    queue.load(held.calls!.saved);
    host.watch(() => queue.use(host, host.userTag));
    new Dialer(host, this.#target, OWNER_WAIT_MS).keepConnected();
    const stop = (): void => done.abort();
    const answered = queue.finish(() => !done.signal.aborted && !host.life.outcome);
    Promise.allSettled([flushAll(host), answered]).then(stop);
    const { signal } = this.#stopped;
    if (signal.aborted) stop();
    await rest(this.#target.clock, CLOSED_TAB_SEND_MS, done.signal).finally(onAbort(signal, stop));
    stop();
    await answered;
    queue.close(done.signal.reason);
  }
}
