import { HoldfastError, messageOf } from "../errors.ts";
import { ABORT_GRACE_MS } from "../limits.ts";
import { SERVER_DEFAULTS } from "../server_limits.ts";
import type { Random } from "../session/clock.ts";
import type { Acceptor, HttpServer, Listener } from "../transport/link.ts";
import { HttpLinks } from "../transport/http/links.ts";
import { parseUrl } from "../transport/network.ts";
import { isSecure, showUrl } from "../transport/urls.ts";
import { checkRuntime } from "../versions.ts";
import type { OpenStore } from "../store/store.ts";
import { checkNumber, checkUserName } from "../endpoint/api/checks.ts";
import {
  checkConfiguration,
  plainOptions,
  SESSION_OPTIONS,
  timeoutOf,
  TLS_OPTIONS,
} from "../endpoint/api/option_names.ts";
import type { Feed, FeedOptions } from "../endpoint/api/feed_types.ts";
import type { ServeOptions, SessionOptions } from "../endpoint/api/option_types.ts";
import type { Protocol } from "../endpoint/api/protocol_types.ts";
import type { Group, Server, Session } from "../endpoint/api/session_types.ts";
import { checkFunctions, settingsOf } from "../endpoint/api/settings.ts";
import type { MailOptions, SessionSummary, User } from "../endpoint/api/user_types.ts";
import { atEndOfTurn, pause, realRuntime, type Runtime } from "../endpoint/runtime.ts";
import { reported } from "../endpoint/unawaited.ts";
import { Directory, type DirectoryStorage } from "./directory.ts";
import { Entrances, parsePath, type RequestInfo } from "./entrances.ts";
import { Gate } from "./gate.ts";
import { ServerRelay } from "./relay.ts";
import { Shutdown } from "./shutdown.ts";

const SERVE_OPTIONS: (keyof ServeOptions)[] = [
  ...SESSION_OPTIONS,
  "onSession",
  "authenticate",
  "userOf",
  "maxSessionsPerUser",
  "onUndelivered",
  "presenceGraceMs",
  "rateLimit",
  "tls",
  "origins",
  "trustedProxies",
  "healthPath",
  "maxSessions",
  "maxHandshakes",
  "maxBufferedBytes",
  "maxMemoryBytes",
  "maxBacklogBytes",
];

/** A store brings the code that uses it, so that a program with no store loads none of that. */
export interface ServerStore extends OpenStore {
  keepSessions(directory: Directory, random: Random): DirectoryStorage;
}

/** Listens on these URLs. With none, it takes only the links that `attach` or `upgrade` gives it. */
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
  given: ServeOptions,
): Promise<Server> {
  checkRuntime();
  let options = plainOptions("serve", given, SERVE_OPTIONS);
  checkFunctions(options, ["onSession", "authenticate", "userOf", "onUndelivered"]);
  checkConfiguration("tls", options.tls || undefined, TLS_OPTIONS);
  checkGuard(given, "authenticate");
  checkGuard(options.tls, "clientCaCerts", "tls.");
  const addresses = [urls].flat().map(parseUrl);
  if (options.tls?.clientCaCerts && !addresses.some(isSecure)) {
    throw new TypeError("tls.clientCaCerts needs a tls:// or wss:// URL, or no client is checked");
  }
  const { trustedProxies = SERVER_DEFAULTS.trustedProxies } = options;
  if (!Number.isInteger(checkNumber("trustedProxies", trustedProxies, 0))) {
    throw new RangeError(`trustedProxies is ${trustedProxies}; it must be a whole number`);
  }
  if (options.healthPath !== undefined) {
    options = { ...options, healthPath: parsePath("healthPath", options.healthPath) };
    if (!addresses.some(({ protocol }) => protocol.startsWith("ws"))) {
      throw new TypeError(
        "healthPath needs a ws:// or wss:// URL; in an app's own HTTP server, read server.state",
      );
    }
  }
  options.signal?.throwIfAborted();
  const server = new RunningServer(runtime, options);
  await server.start(addresses);
  return server;
}

/** A typo or an unset variable gives `undefined`, and that must not open the server. */
function checkGuard(options: object | undefined, name: string, prefix = ""): void {
  if (!options || !(name in options)) return;
  const value: unknown = Reflect.get(options, name);
  if (value) return;
  throw new TypeError(`${prefix}${name} is ${JSON.stringify(value)}; set it, or leave it out`);
}

class RunningServer implements Server {
  readonly urls: string[] = [];
  readonly #runtime: Runtime;
  readonly #options: ServeOptions;
  readonly #directory: Directory;
  readonly #gate: Gate;
  readonly #acceptor: Acceptor;
  readonly #listeners: Listener[] = [];
  readonly #entrances: Entrances;
  readonly #shutdown: Shutdown;

  constructor(runtime: Runtime, options: ServeOptions) {
    const settings = settingsOf(options as SessionOptions);
    const directory = this.#directory = new Directory(this, settings, options, runtime);
    this.#runtime = runtime;
    this.#options = options;
    this.#gate = new Gate(directory, options);
    this.#shutdown = new Shutdown(directory, () => this.#closeLinks());
    this.#acceptor = {
      shutdown: this.#shutdown,
      link: (link) =>
        void (directory.hasReached("closed") ? link.close() : this.#gate.accept(link)),
      error: (error) => directory.settings.report(error),
      refused: (address, cause) => this.#gate.refused(address, cause),
      request: (exchange) => void links.serve(exchange).catch(directory.settings.report),
      entranceClosed: () => {
        // With no way in, no session could resume.
        const isLast = this.#listeners.length === 0 && !this.#entrances.isAnyOpen;
        if (isLast && !this.#shutdown.hasBegun) this.shutdown().catch(directory.settings.report);
        return this.#shutdown.hasBegun;
      },
    };
    const relay = new ServerRelay(directory.servers, (...args) => links.carryOut(...args));
    const links: HttpLinks = new HttpLinks(options, this.#acceptor, relay);
    this.#entrances = new Entrances(directory, options, this.#acceptor);
  }

  async start(urls: URL[]): Promise<void> {
    const directory = this.#directory;
    const { store, signal } = this.#options;
    directory.takesLinks = urls.length > 0;
    const opened = await store?.open() as ServerStore | undefined;
    directory.storage = opened?.keepSessions(directory, this.#runtime.random);
    if (opened?.feeds) directory.feeds.keepIn(opened.feeds);
    if (opened?.mailboxes) directory.mailboxes.keepIn(opened.mailboxes, opened.adoptEveryMs);
    try {
      if (opened?.servers) await directory.servers.join(opened.servers, opened.adoptEveryMs);
      await directory.storage?.adopt();
      for (const url of urls) await this.#listen(url);
      signal?.throwIfAborted();
    } catch (error) {
      directory.enter("draining");
      await this.shutdown({ timeoutMs: 0 });
      throw error;
    }
    signal?.addEventListener("abort", this.#abort);
    // By then the application has the server, which its handlers may refer to.
    atEndOfTurn(() => {
      directory.enter("serving");
      // A worker that only publishes leaves overdue letters to the servers that have a handler.
      const leavesThem = directory.storage?.isShared && directory.isWorker &&
        !this.#options.onUndelivered;
      directory.mailboxes.start(!leavesThem);
    });
  }

  get url(): string {
    return this.urls[0] ?? "";
  }

  get state(): Server["state"] {
    return this.#shutdown.state;
  }

  get draining(): AbortSignal {
    return this.#shutdown.signal;
  }

  get sessions(): ReadonlySet<Session<Protocol, "server">> {
    return this.#directory.sessions;
  }

  group(name: string): Group {
    return this.#directory.groups.group(name);
  }

  feed<Value>(name: string, options?: FeedOptions): Feed<Value> {
    return this.#directory.feeds.feed(name, options) as Feed<Value>;
  }

  user(name: string): User {
    const { mailboxes, users, settings } = this.#directory;
    checkUserName(name);
    return {
      name,
      send: (value: unknown, options?: MailOptions) => mailboxes.send(name, value, options),
      abort: (reason) => reported(users.abortUser(name, reason), settings.report),
    };
  }

  listSessions(filter?: { user?: string; group?: string }): AsyncIterableIterator<SessionSummary> {
    return this.#directory.users.list(filter);
  }

  abortSession(id: string, reason?: unknown): Promise<number> {
    const { users, settings } = this.#directory;
    return reported(users.abortSession(id, reason), settings.report);
  }

  upgrade(request: Request, info?: RequestInfo): Response {
    return this.#entrances.upgrade(request, info);
  }

  /** It is often passed on with no `this`. */
  readonly fetch = (request: Request, info?: RequestInfo): Promise<Response> =>
    this.#entrances.fetch(request, info);

  attach(http: HttpServer, options?: { path?: string }): void {
    this.#entrances.attach(http, options);
  }

  setTls(tls: Parameters<Server["setTls"]>[0]): void {
    checkConfiguration("setTls", tls, TLS_OPTIONS);
    checkGuard(tls, "clientCaCerts");
    const secure = this.#listeners.filter(({ setTls }) => setTls);
    if (secure.length === 0) throw new TypeError("setTls needs a server on tls:// or wss://");
    const { cert, key, clientCaCerts } = this.#gate.tls!;
    const kept = tls?.clientCaCerts && !tls.cert && !tls.key && { cert, key };
    // Renewing only the certificate must not stop the checks of clients' certificates.
    const next = { ...tls, ...kept, clientCaCerts: tls?.clientCaCerts ?? clientCaCerts };
    for (const listener of secure) listener.setTls!(next);
    this.#gate.tls = next;
  }

  async shutdown(options?: { timeoutMs?: number }): Promise<void> {
    await this.#shutdown.run(timeoutOf("shutdown", options) ?? SERVER_DEFAULTS.shutdownTimeoutMs);
  }

  waitUntil(work: PromiseLike<unknown>): void {
    this.#shutdown.waitUntil(work);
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
      throw new HoldfastError(`cannot listen on ${showUrl(url)}: ${messageOf(cause)}`, { cause });
    }
  }

  readonly #abort = (): void => this.#shutdown.abort(messageOf(this.#options.signal!.reason));

  async #closeLinks(): Promise<void> {
    this.#options.signal?.removeEventListener("abort", this.#abort);
    this.#gate.closeHandshakes();
    const connections = [...this.#gate.connections];
    const closed = Promise.all(connections.map((connection) => connection.closed));
    await pause(this.#runtime.clock, ABORT_GRACE_MS, closed);
    for (const connection of connections) connection.close();
    this.#entrances.detach();
    await Promise.all([closed, ...this.#listeners.map((listener) => listener.close())]);
  }
}
