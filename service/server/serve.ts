import { HoldfastError, messageOf } from "../../errors.ts";
import { ABORT_GRACE_MS, DEFAULTS } from "../../limits.ts";
import type { Acceptor, Listener } from "../../transport/link.ts";
import { parseOrigins } from "../../transport/websocket/origins.ts";
import { platform } from "../../transport/network.ts";
import type { OpenStore } from "../../store/store.ts";
import { Gate } from "./gate.ts";
import { Groups } from "../groups/groups.ts";
import { StoredRegistry } from "../storage/stored_registry.ts";
import type { ServeOptions, SessionOptions } from "../api/option_types.ts";
import type { Protocol } from "../api/protocol_types.ts";
import { Registry } from "./directory.ts";
import { pause, realRuntime, type Runtime } from "../runtime.ts";
import type { Group, Server } from "../api/server_types.ts";
import type { Session } from "../api/session_types.ts";
import { checkNumber, parseUrls, type Settings, settle } from "../api/settings.ts";

/** Listens on these URLs. With none, it takes only the links that `server.upgrade` gives it. */
export function serve<P extends Protocol = Protocol>(
  urls: string | URL | readonly (string | URL)[],
  options: ServeOptions<P> = {},
): Promise<Server<P>> {
  return serveOn(realRuntime, urls, options as unknown as ServeOptions) as unknown as Promise<
    Server<P>
  >;
}

export async function serveOn(
  runtime: Runtime,
  urls: Parameters<typeof serve>[0],
  options: ServeOptions,
): Promise<Server> {
  const addresses = parseUrls(urls);
  parseOrigins(options.origins);
  options.signal?.throwIfAborted();
  const settings = settle(options as SessionOptions);
  const store = await options.store?.open();
  try {
    return await RunningServer.start(runtime, addresses, options, settings, store);
  } catch (error) {
    await store?.close();
    throw error;
  }
}

class RunningServer implements Server {
  readonly urls: string[] = [];
  readonly #runtime: Runtime;
  readonly #options: ServeOptions;
  readonly #registry: Registry;
  readonly #groups: Groups;
  readonly #gate: Gate;
  readonly #acceptor: Acceptor;
  readonly #listeners: Listener[] = [];
  /** Resolves when a shutdown's time is up. */
  readonly #deadline = Promise.withResolvers<void>();
  #stopping: Promise<void> | undefined;
  #stopped = false;

  private constructor(
    runtime: Runtime,
    options: ServeOptions,
    settings: Settings,
    store?: OpenStore,
  ) {
    this.#runtime = runtime;
    this.#options = options;
    this.#registry = store
      ? new StoredRegistry(this, settings, options, runtime, options.store!, store)
      : new Registry(this, settings, options, runtime.clock);
    this.#groups = new Groups(this.#registry, settings, options, runtime.clock, store);
    this.#registry.onEnded = (host) => this.#groups.ended(host);
    this.#gate = new Gate(this.#registry, settings, options, runtime.clock);
    this.#acceptor = {
      link: (link) => void (this.#stopped ? link.close() : this.#gate.accept(link)),
      error: (error) => settings.report(error),
    };
  }

  static async start(
    runtime: Runtime,
    urls: URL[],
    options: ServeOptions,
    settings: Settings,
    store?: OpenStore,
  ): Promise<Server> {
    const server = new RunningServer(runtime, options, settings, store);
    const registry = server.#registry;
    try {
      // Every stored session is back in its groups before the application sees any of them.
      const offerStored = registry instanceof StoredRegistry
        ? await registry.adoptOrphans((host) => server.#groups.adopt(host))
        : undefined;
      for (const url of urls) await server.#listen(url);
      options.signal?.throwIfAborted();
      offerStored?.();
    } catch (error) {
      await server.shutdown({ timeoutMs: 0 });
      throw error;
    }
    options.signal?.addEventListener("abort", server.#abort);
    return server;
  }

  get url(): string {
    return this.urls[0] ?? "";
  }

  get sessions(): ReadonlySet<Session<Protocol, "server">> {
    return this.#registry.sessions;
  }

  group(name: string): Group {
    return this.#groups.group(name);
  }

  upgrade(request: Request, info?: { remoteAddr: object }): Response {
    if (this.#stopped) return new Response("The server has shut down.\n", { status: 503 });
    return platform.upgrade(request, this.#options, this.#acceptor, info?.remoteAddr);
  }

  async shutdown(
    { timeoutMs = DEFAULTS.shutdownTimeoutMs }: { timeoutMs?: number } = {},
  ): Promise<void> {
    const timer = this.#runtime.clock.after(
      checkNumber("timeoutMs", timeoutMs, 0),
      this.#deadline.resolve,
    );
    await (this.#stopping ??= this.#stop());
    timer.cancel();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.shutdown();
  }

  async #listen(url: URL): Promise<void> {
    try {
      const listener = await this.#runtime.transport.listen(url, this.#options, this.#acceptor);
      this.#listeners.push(listener);
      this.urls.push(listener.url);
    } catch (cause) {
      throw new HoldfastError(`cannot listen on ${url}: ${messageOf(cause)}`, { cause });
    }
  }

  readonly #abort = (): void => {
    this.#registry.abortAll(messageOf(this.#options.signal!.reason));
    this.shutdown({ timeoutMs: 0 });
  };

  async #stop(): Promise<void> {
    const { clock } = this.#runtime;
    const registry = this.#registry;
    const deadline = this.#deadline.promise;
    // The listeners stay open until the end, because a session may need a new link to finish.
    await Promise.race([registry.drain(), deadline]);
    registry.isClosing = true;
    registry.abortAll("the server shut down before the session could finish");
    await registry.confirmations(deadline);
    this.#stopped = true;
    this.#options.signal?.removeEventListener("abort", this.#abort);
    this.#gate.closeHandshakes();
    const connections = [...this.#gate.connections];
    const closed = Promise.all(connections.map((connection) => connection.closed));
    await pause(clock, ABORT_GRACE_MS, closed);
    for (const connection of connections) connection.close();
    await Promise.all([closed, ...this.#listeners.map((listener) => listener.close())]);
    await registry.close(deadline);
  }
}
