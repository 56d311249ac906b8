import { count, HoldfastError } from "../errors.ts";
import { MOVE_WAIT_MS } from "../server_limits.ts";
import type { Server } from "../endpoint/api/session_types.ts";
import { guard } from "../endpoint/promises.ts";
import type { Directory } from "./directory.ts";

/** Takes a server from serving to closed. */
export class Shutdown {
  readonly #directory: Directory;
  readonly #closeLinks: () => Promise<void>;
  readonly #controller = new AbortController();
  readonly #timeUp = Promise.withResolvers<void>();
  readonly #deadline = { at: Infinity, passed: this.#timeUp.promise };
  /** What the application has asked it to wait for. None of these rejects. */
  readonly #work = new Set<Promise<unknown>>();
  #stopping: Promise<void> | undefined;
  #isOver = false;

  constructor(directory: Directory, closeLinks: () => Promise<void>) {
    this.#directory = directory;
    this.#closeLinks = closeLinks;
  }

  get state(): Server["state"] {
    return this.#isOver ? "closed" : this.hasBegun ? "draining" : "serving";
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  get hasBegun(): boolean {
    return this.#stopping !== undefined;
  }

  /**
   * Whether to turn away requests for links. A request does not say whose it is, so all are taken
   * while a session may need one to finish here: with no shared store, or after a cut during a call.
   */
  get sendsElsewhere(): boolean {
    const directory = this.#directory;
    if (!this.hasBegun || !directory.storage?.isShared) return false;
    const since = directory.clock.now() - MOVE_WAIT_MS;
    return !directory.hosts.some(({ life, busy }) =>
      busy && life.state === "reconnecting" && life.linkLostAt! > since
    );
  }

  /** A later call can bring the deadline forward. */
  async run(timeoutMs: number): Promise<void> {
    const { clock } = this.#directory;
    this.#deadline.at = Math.min(this.#deadline.at, clock.now() + timeoutMs);
    const timer = clock.after(timeoutMs, () => {
      if (timeoutMs > 0) this.#reportCalls(timeoutMs);
      this.#timeUp.resolve();
    });
    if (!this.#stopping) {
      const stopping = Promise.withResolvers<void>();
      // The application's listeners run from here on, and may call `shutdown` again.
      this.#stopping = stopping.promise;
      stopping.resolve(this.#stop().finally(() => this.#isOver = true));
      this.#controller.abort();
    }
    await this.#stopping;
    timer.cancel();
  }

  abort(message: string): void {
    this.#endAll(message);
    this.run(0);
  }

  waitUntil(work: PromiseLike<unknown>): void {
    if (typeof work?.then !== "function") {
      throw new TypeError(`waitUntil takes a promise, not a value of type ${typeof work}`);
    }
    const done = guard(() => work, (error) => this.#directory.settings.report(error));
    this.#work.add(done);
    done.then(() => this.#work.delete(done));
  }

  async #stop(): Promise<void> {
    const directory = this.#directory;
    const deadline = this.#deadline.passed;
    // The sessions that came from the store are offered first, however soon the shutdown comes.
    if (!directory.hasReached("serving")) await directory.started;
    directory.enter("draining");
    // The listeners stay open until the end, because a session may need a new link to finish.
    const drained = this.#drain(deadline);
    for (const host of directory.hosts) host.warnMethods();
    await drained;
    this.#reportUnfinished();
    this.#endAll("the server shut down before the session could finish");
    await directory.endings.confirmations(deadline);
    directory.enter("closed");
    await this.#closeLinks();
    const stored = [
      directory.feeds.close(),
      directory.presence.close().catch(directory.servers.report),
    ];
    await directory.mailboxes.close(deadline);
    await Promise.race([Promise.all(stored), deadline]);
    directory.servers.close();
    await directory.storage?.close(deadline);
    directory.rateLimit?.close();
  }

  async #drain(deadline: Promise<void>): Promise<void> {
    const directory = this.#directory;
    const { storage } = directory;
    const hosts = directory.hosts.filter(({ life }) => !life.outcome);
    const inTime = (waits: Promise<unknown>[]) => Promise.race([Promise.all(waits), deadline]);
    if (storage) await storage.move(hosts, this.#deadline, () => this.#workDone());
    else for (const host of hosts) host.closeWhenIdle();
    await inTime(hosts.map((host) => host.loss.closed));
    await inTime([this.#workDone()]);
  }

  /** The callers of calls that are cut short get errors. This tells whoever is deploying. */
  #reportCalls(timeoutMs: number): void {
    const { length } = [...this.#directory.open.values()].filter(({ busy }) => busy);
    if (length === 0) return;
    const message = `the shutdown's ${count(timeoutMs)} ms (timeoutMs) ran out with calls in ` +
      `progress on ${count(length)} of its sessions`;
    this.#directory.settings.report(new HoldfastError(message));
  }

  #reportUnfinished(): void {
    if (this.#work.size === 0) return;
    const message = `the shutdown's time was up before all of the work of waitUntil was done ` +
      `(${count(this.#work.size)} left)`;
    this.#directory.settings.report(new HoldfastError(message));
  }

  async #workDone(): Promise<void> {
    while (this.#work.size > 0) await Promise.all(this.#work);
  }

  #endAll(message: string): void {
    this.#directory.enter("closing");
    for (const { life, storage } of this.#directory.hosts) {
      if (!life.outcome && storage) storage.abandon();
      else life.end({ reason: "aborted", message });
    }
  }
}
