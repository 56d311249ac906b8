import type { HoldfastError } from "../../errors.ts";
import { VALKEY_QUIET_REDIRECTS } from "../../server_limits.ts";
import { storeClosedError } from "../store.ts";
import type { Connection, Request } from "./connection.ts";
import type { Layout } from "./layouts.ts";
import { type Argument, Script } from "./script.ts";
import type { Subscriber } from "./subscriptions.ts";

const PROBE = new Script("return 1");

/**
 * The way to one partition, wherever that is. Its requests keep their order: when it moves, or its
 * node turns one away, all that have no answer are taken back and sent again.
 *
 * A slot that is being moved key by key is whole on neither node. Each script declares a key that
 * never exists, so the old node refuses it all that time, and the partition waits.
 */
export class Route {
  /** What starts the partition's keys. */
  readonly prefix: string;
  /** Called after an outage or a move. */
  onReconnect = (): void => {};
  /** Called each time that dialling again fails, or that Valkey puts a request off. */
  onUnavailable = (_cause: HoldfastError): void => {};
  /** Why a request was last put off. */
  lastObstacle: string | undefined;
  connection: Connection | undefined;
  /** Its part of its primary's `maxmemory`. */
  maxBytes = Infinity;
  readonly isInCluster: boolean;
  readonly #layout: Layout;
  readonly #onLost: () => void;
  readonly #subscribers = new Map<string, Subscriber>();
  /** Present while it waits to be told where the partition is. */
  #held: Request[] | undefined;
  #isProbing = false;
  #redirects = 0;

  /** `onLost` hears that the partition is not where it was thought to be. */
  constructor(prefix: string, layout: Layout, onLost: () => void) {
    this.prefix = prefix;
    this.#layout = layout;
    this.isInCluster = layout.kind === "cluster";
    this.#onLost = onLost;
  }

  get connected(): boolean {
    return this.connection?.connected ?? false;
  }

  /** `keys` are the script's `KEYS`. `others` are the rest that it may touch, which it names itself. */
  run<T>(
    script: Script,
    keys: string[],
    args: () => Argument[],
    others: string[] = [],
  ): Promise<T> {
    if (!this.connection) return Promise.reject(storeClosedError());
    keys = this.declare(keys, others);
    return new Promise((resolve, reject) => {
      const request = { from: this, script, keys, args, resolve, reject } as Request;
      if (this.#held) this.#held.push(request);
      else this.connection!.submit(request);
    });
  }

  /** Tries a small script once, without waiting behind the other requests or for replicas. */
  runAhead<T>(script: Script, args: Argument[], others: string[]): Promise<T> {
    if (!this.connection) return Promise.reject(storeClosedError());
    return this.connection.runAhead(this, script.command(this.declare([], others), args));
  }

  /** Some hosts refuse a script that touches any other key, or that declares none. */
  declare(keys: string[], others: string[]): string[] {
    if (!this.#layout.isLoneNode) return [...keys, ...others, `${this.prefix}never`];
    // The others are in many slots. Such a node refuses to have them declared, and lets them be used.
    return [...keys, `${keys[0] ?? this.prefix}:never`];
  }

  /** Resolves to Valkey's refusal, if its first answer is one. */
  subscribe(channel: string, subscriber: Subscriber): Promise<unknown> | undefined {
    this.#subscribers.set(channel, subscriber);
    return this.connection?.subscriptions.add(channel, subscriber);
  }

  unsubscribe(channel: string): void {
    this.#subscribers.delete(channel);
    this.connection?.subscriptions.delete(channel);
  }

  /** The node does not serve the partition, at least for now. */
  redirected(cause: HoldfastError): void {
    const requests = this.connection!.withdraw(this);
    this.#held ??= requests;
    this.#isProbing = false;
    this.lastObstacle = cause.message;
    if (++this.#redirects >= VALKEY_QUIET_REDIRECTS) this.onUnavailable(cause);
    this.#onLost();
  }

  /** Goes on over this connection, which may be the one that it had. */
  useConnection(connection: Connection): void {
    const old = this.connection;
    if (connection === old && (!this.#held || this.#isProbing)) return;
    const requests = old?.withdraw(this) ?? [];
    this.connection = connection;
    if (this.#held) this.#probe(connection);
    else for (const request of requests) connection.submit(request);
    if (connection === old) return;
    for (const [channel, subscriber] of this.#subscribers) {
      old?.subscriptions.delete(channel);
      connection.subscriptions.add(channel, subscriber);
    }
    if (connection.connected) this.onReconnect();
  }

  close(): void {
    const sent = this.connection?.withdraw(this) ?? [];
    const requests = this.#held ?? sent;
    this.#held = this.connection = undefined;
    for (const request of requests) request.reject(storeClosedError());
  }

  /** What is held may be large, so it goes only once a script that does nothing has been let through. */
  #probe(connection: Connection): void {
    const release = (): void => {
      const requests = this.#held!;
      this.#held = undefined;
      this.#isProbing = false;
      this.#redirects = 0;
      for (const request of requests) connection.submit(request);
      this.onReconnect();
    };
    this.#isProbing = true;
    const keys = this.declare([], []);
    connection.submit({
      from: this,
      script: PROBE,
      keys,
      args: () => [],
      resolve: release,
      reject: release,
    });
  }
}
