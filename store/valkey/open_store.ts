/** One opening of a Valkey store. It passes each request to the partition that has its name. */
import { HoldfastError, messageOf } from "../../errors.ts";
import { RENEWALS_PER_LEASE, VALKEY_RETRY_MS, VALKEY_SILENCE_MS } from "../../server_limits.ts";
import type { FeedLogs, MailLogs } from "../logs/types.ts";
import type { Claim, ClaimOptions, OpenStore, SharedGroups, SharedServers } from "../store.ts";
import type { Layout } from "./layouts.ts";
import { Partition } from "./partition.ts";
import { partitionOf } from "./partitions.ts";
import { Router } from "./router.ts";

export class OpenValkey implements OpenStore {
  readonly adoptEveryMs: number;
  readonly groups: SharedGroups;
  readonly feeds: FeedLogs;
  readonly mailboxes: MailLogs;
  readonly servers: SharedServers;
  onOutage: OpenStore["onOutage"];
  onReplicaLost: OpenStore["onReplicaLost"];
  onFault: OpenStore["onFault"];
  readonly #router: Router;
  readonly #partitions: Partition[];
  readonly #unavailable = new Set<Partition>();
  #emptiedAt = -Infinity;
  #closing: Promise<void> | undefined;

  static async open(
    layout: Layout,
    leaseMs: number,
    replicas: number | undefined,
  ): Promise<OpenValkey> {
    const store = new OpenValkey(layout, leaseMs, replicas);
    try {
      await store.#router.open();
      await Promise.all(store.#partitions.map((partition) => partition.start()));
      return store;
    } catch (error) {
      store.#router.close();
      await store.close();
      throw new HoldfastError(`cannot use the store at ${layout.name}: ${messageOf(error)}`);
    }
  }

  private constructor(layout: Layout, leaseMs: number, replicas: number | undefined) {
    const everyMs = this.adoptEveryMs = leaseMs / RENEWALS_PER_LEASE;
    const retryMs = Math.min(VALKEY_RETRY_MS, everyMs / 2);
    const id = crypto.randomUUID();
    this.#router = new Router(layout, { retryMs, silenceMs: VALKEY_SILENCE_MS, replicas });
    this.#router.onReplicaLost = (cause) => this.onReplicaLost?.(cause);
    this.#router.onFault = (error) => this.onFault?.(error);
    this.#partitions = this.#router.routes.map((route) => {
      const partition = new Partition(route, id, leaseMs);
      partition.onStatus = (cause) => this.#mark(partition, cause);
      partition.onEmptied = () => this.#reportEmptied(layout.name, leaseMs);
      return partition;
    });
    this.servers = this.#partitions[0].servers;
    this.groups = byName(
      (name) => this.#of(name).groups,
      ["join", "leave", "members", "publish", "read", "advance", "keepWaiting", "watch"],
    );
    this.feeds = byName((name) => this.#of(name).feeds, ["write", "read", "delete", "watch"]);
    this.mailboxes = {
      ...byName((name) => this.#of(name).mailboxes, ["post", "join", "read", "update", "watch"]),
      takeOverdue: (aheadMs) => this.#takeOverdue(aheadMs),
    };
  }

  unowned(prefix: string): Promise<string[]> {
    return this.#gather((partition) => partition.unowned(prefix));
  }

  async *unownedPages(prefix: string): AsyncGenerator<string[]> {
    const readers = this.#partitions.map((partition) => {
      const pages = partition.unowned(prefix);
      return () => this.#ifAvailable(partition, () => pages.next());
    });
    const firsts = await Promise.all(readers.map((read) => read()));
    for (const [at, read] of readers.entries()) {
      for (let page = firsts[at]; page && !page.done; page = await read()) yield page.value;
    }
  }

  parked(prefix: string): Promise<string[]> {
    return this.#gather((partition) => partition.list("parked", prefix));
  }

  async unpark(): Promise<void> {
    await Promise.all(this.#partitions.map((partition) => partition.unpark()));
  }

  peek(key: string, record: string): Promise<Uint8Array | undefined> {
    return this.#of(key).peek(key, record);
  }

  claim(key: string, options: ClaimOptions): Promise<Claim | undefined> {
    return this.#of(key).claim(key, options);
  }

  close(): Promise<void> {
    return this.#closing ??= Promise.all(this.#partitions.map((partition) => partition.close()))
      .then(() => this.#router.close());
  }

  #of(name: string): Partition {
    return this.#partitions[this.#partitions.length === 1 ? 0 : partitionOf(name)];
  }

  async #gather(list: (partition: Partition) => AsyncIterable<string[]>): Promise<string[]> {
    const pages = this.#partitions.map((partition) => Array.fromAsync(list(partition)));
    return (await Promise.all(pages)).flat(2);
  }

  /** One partition that is down must not hold up work that goes through them all. */
  #ifAvailable<T>(partition: Partition, work: () => Promise<T>): Promise<T | undefined> {
    return this.#partitions.length === 1 ? work() : partition.ifAvailable(work);
  }

  async #takeOverdue(aheadMs: number): ReturnType<MailLogs["takeOverdue"]> {
    const { length } = this.#partitions;
    const found = (await Promise.all(
      this.#partitions.map((partition) =>
        this.#ifAvailable(partition, () => partition.mailboxes.takeOverdue(aheadMs))
      ),
    )).filter((taken) => !!taken);
    const nextMs = Math.min(...found.map(({ nextMs }) => nextMs));
    // Each round asks every partition, so mail that keeps falling due is taken in fewer of them.
    return {
      letters: found.flatMap(({ letters }) => letters),
      lost: found.reduce((sum, { lost = 0 }) => sum + lost, 0),
      nextMs: length > 1 && nextMs > 0 ? Math.max(nextMs, VALKEY_RETRY_MS) : nextMs,
    };
  }

  /** The partitions of one node all find out within a lease's time. */
  #reportEmptied(name: string, leaseMs: number): void {
    if (this.#closing || performance.now() < this.#emptiedAt + leaseMs) return;
    this.#emptiedAt = performance.now();
    const message = `Valkey at ${name} has lost its data: sessions, feeds, and the letters in ` +
      "users' mailboxes are gone (it was flushed, or restarted without appendonly)";
    queueMicrotask(() => this.onFault?.(new HoldfastError(message)));
  }

  /** An outage lasts from when the first partition goes until the last is back. */
  #mark(partition: Partition, cause: Error | undefined): void {
    if (!this.onOutage || this.#closing) return;
    const wasOut = this.#unavailable.size > 0;
    if (cause) this.#unavailable.add(partition);
    else this.#unavailable.delete(partition);
    // What the listener does or throws must not get into the middle of a recovery.
    if (wasOut !== this.#unavailable.size > 0) queueMicrotask(() => this.onOutage?.(cause));
  }
}

/** These methods of whichever part has the name that is their first argument. */
function byName<Part, Key extends keyof Part>(
  find: (name: string) => Part,
  keys: Key[],
): Pick<Part, Key> {
  const forward = (key: Key) => (name: string, ...rest: unknown[]) =>
    (find(name) as Record<Key, (...args: unknown[]) => unknown>)[key](name, ...rest);
  return Object.fromEntries(keys.map((key) => [key, forward(key)])) as Pick<Part, Key>;
}
