import { HoldfastError } from "../../errors.ts";
import { VALKEY_LOCATE_MS, VALKEY_RELOCATE_MS } from "../../server_limits.ts";
import type { Address } from "./address.ts";
import { Connection, type ConnectionOptions } from "./connection.ts";
import type { Layout } from "./layouts.ts";
import type { Line } from "./line.ts";
import { describe } from "./refusals.ts";
import { Replicas } from "./replicas.ts";
import { Route } from "./route.ts";
import { examine } from "./suitability.ts";

interface RouterOptions extends Pick<ConnectionOptions, "retryMs" | "silenceMs"> {
  /** How many must have caught up before an answer counts. Unset, those that are in sync. */
  replicas: number | undefined;
}

/** Keeps one connection to each primary, and each partition's route on the right one. */
export class Router {
  onReplicaLost = (_cause: string): void => {};
  onFault = (_error: Error): void => {};
  readonly routes: Route[];
  readonly #layout: Layout;
  readonly #options: RouterOptions;
  readonly #connections = new Map<string, Connection>();
  readonly #reported = new Set<string>();
  #timer: ReturnType<typeof setTimeout> | undefined;
  #hasOpened = false;
  #isLocating = false;
  #isUrgent = false;
  #isClosed = false;

  constructor(layout: Layout, options: RouterOptions) {
    this.#layout = layout;
    this.#options = options;
    this.routes = layout.prefixes.map((prefix) => new Route(prefix, layout, this.#locateSoon));
  }

  /** Connects once to each primary, and rejects if it cannot. The error has no password. */
  async open(): Promise<void> {
    const opened = this.#assign(await this.#layout.locate()).map((connection) =>
      connection.open().catch((error) => {
        const where = this.#layout.kind === "single" ? "" : `${connection.address.name}: `;
        throw new Error(where + describe(error, connection.address));
      })
    );
    await Promise.all(opened);
    this.#hasOpened = true;
    this.#locateLater();
  }

  close(): void {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#layout.close();
    for (const route of this.routes) route.close();
    for (const connection of this.#connections.values()) connection.close();
  }

  /** Returns the connections that are new, and have yet to be opened. */
  #assign(primaries: Address[]): Connection[] {
    const fresh = primaries.flatMap((address) => {
      if (this.#connections.has(address.name)) return [];
      const connection = this.#newConnection(address);
      this.#connections.set(address.name, connection);
      return [connection];
    });
    this.routes.forEach((route, at) =>
      route.useConnection(this.#connections.get(primaries[at].name)!)
    );
    for (const [name, connection] of this.#connections) {
      if (this.#routesOn(connection).length > 0) continue;
      connection.close();
      this.#connections.delete(name);
    }
    return fresh;
  }

  #newConnection(address: Address): Connection {
    const replicas = new Replicas(this.#options.replicas, this.#layout, address);
    const connection = new Connection(address, replicas, {
      ...this.#options,
      vet: (line) => this.#vet(line, address),
    });
    connection.onReplicaLost = (cause) => this.onReplicaLost(cause);
    connection.onReconnect = () =>
      this.#routesOn(connection).forEach((route) => route.onReconnect());
    connection.onUnavailable = (cause) => {
      for (const route of this.#routesOn(connection)) {
        route.lastObstacle = cause.message;
        route.onUnavailable(cause);
      }
      this.#locateSoon();
    };
    return connection;
  }

  /** To refuse a primary's settings later on would be an outage, which is worse than their risk. */
  async #vet(line: Line, { name }: Address): Promise<void> {
    await this.#layout.vet(line);
    const { maxmemory, fault } = await examine(line, this.#options.replicas !== 0);
    const routes = this.#routesOn(this.#connections.get(name));
    for (const route of routes) route.maxBytes = maxmemory / routes.length;
    if (!fault) return;
    if (!this.#hasOpened) throw new Error(fault);
    const message = `Valkey at ${name} can lose acknowledged messages: ${fault}`;
    if (!this.#reported.has(message)) this.onFault(new HoldfastError(message));
    this.#reported.add(message);
  }

  #routesOn(connection: Connection | undefined): Route[] {
    return this.routes.filter((route) => route.connection === connection);
  }

  readonly #locateSoon = (): void => {
    if (this.#isUrgent) return;
    this.#isUrgent = true;
    if (!this.#isLocating) this.#locateLater();
  };

  #locateLater(): void {
    clearTimeout(this.#timer);
    if (this.#isClosed || this.#layout.kind === "single") return;
    this.#timer = setTimeout(
      () => this.#locate(),
      this.#isUrgent ? VALKEY_RELOCATE_MS : VALKEY_LOCATE_MS,
    );
  }

  async #locate(): Promise<void> {
    this.#isLocating = true;
    this.#isUrgent = false;
    try {
      const primaries = await this.#layout.locate();
      if (this.#isClosed) return;
      for (const connection of this.#assign(primaries)) connection.keepDialling();
    } catch {
      // A route that is served needs nobody to say so, and one that is not reports that itself.
      if (!this.#isClosed) {
        for (const route of this.routes) route.useConnection(route.connection!);
      }
    }
    this.#isLocating = false;
    this.#locateLater();
  }
}
