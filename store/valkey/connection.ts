/** A connection to Valkey that outlasts outages: what got no answer is sent again, in order. */
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { createClient, ErrorReply, RESP_TYPES } from "npm:@redis/client@^6.4.0";
import { HoldfastError, messageOf } from "../../errors.ts";
import { VALKEY_SILENCE_MS } from "../../limits.ts";
import type { Address } from "./address.ts";

export type Argument = string | number | Buffer;

/** Lua source. Running it twice with the same arguments must do no more than running it once. */
export class Script {
  static readonly all: Script[] = [];
  readonly source: string;
  readonly digest: string;

  constructor(source: string) {
    this.source = source;
    this.digest = createHash("sha1").update(source).digest("hex");
    Script.all.push(this);
  }
}

interface Request {
  script: Script;
  keys: string[];
  /** Called for each attempt. */
  args(): Argument[];
  resolve(reply: unknown): void;
  reject(error: Error): void;
}

/** Refusals that mean "not now", or "not from this node". */
const PASSING = /^(LOADING|BUSY|READONLY|MASTERDOWN|NOREPLICAS|MISCONF|NOSCRIPT|TRYAGAIN)\b/;
const AS_BYTES = { typeMapping: { [RESP_TYPES.BLOB_STRING]: Buffer } };

function newClient(
  { host, port, tls, username, password, database }: Address,
  signal: AbortSignal,
) {
  // The library's own reconnection would drop what was in flight and send what came after it.
  const socket = { host, port, signal, reconnectStrategy: false as const };
  return createClient({
    socket: tls ? { ...socket, ...tls, tls: true } : socket,
    username,
    password,
    database,
    RESP: 3,
    maintNotifications: "disabled",
    disableClientInfo: true,
    commandOptions: { timeout: undefined },
  });
}
type Client = ReturnType<typeof newClient>;

export class Connection {
  /** Called after an outage, once the unanswered requests have been sent again. */
  onReconnect = (): void => {};
  readonly #address: Address;
  readonly #retryMs: number;
  readonly #requests = new Set<Request>();
  readonly #listeners = new Map<string, (message: string) => void>();
  #client: Client | undefined;
  #hangUp = (): void => {};
  #retry: ReturnType<typeof setTimeout> | undefined;
  #watchdog: ReturnType<typeof setInterval> | undefined;
  #silent = false;
  #closed = false;

  constructor(address: Address, retryMs: number) {
    this.#address = address;
    this.#retryMs = retryMs;
  }

  get connected(): boolean {
    return this.#client !== undefined;
  }

  /** Connects once, and rejects if it cannot. */
  async open(): Promise<void> {
    await this.#dial();
    this.#watchdog = setInterval(() => {
      if (this.#silent && this.#client) this.#drop(this.#client);
      this.#silent = this.#requests.size > 0 && this.connected;
    }, VALKEY_SILENCE_MS);
  }

  run<T>(script: Script, keys: string[], args: () => Argument[]): Promise<T> {
    if (this.#closed) return Promise.reject(new HoldfastError("the store is closed"));
    return new Promise((resolve, reject) => {
      const request = { script, keys, args, resolve, reject } as Request;
      this.#requests.add(request);
      if (this.#client) this.#send(this.#client, request);
    });
  }

  /** Resolves once messages are sure to arrive, or else `onReconnect` is sure to be called. */
  async subscribe(channel: string, listener: (message: string) => void): Promise<void> {
    this.#listeners.set(channel, listener);
    const client = this.#client;
    await client?.subscribe(channel, listener).catch(() => this.#drop(client));
  }

  unsubscribe(channel: string): void {
    const client = this.#client;
    client?.unsubscribe(channel, this.#listeners.get(channel)).catch(() => this.#drop(client));
    this.#listeners.delete(channel);
  }

  close(): void {
    this.#closed = true;
    this.#client = undefined;
    clearTimeout(this.#retry);
    clearInterval(this.#watchdog);
    this.#hangUp();
    for (const request of this.#requests) request.reject(new HoldfastError("the store is closed"));
    this.#requests.clear();
  }

  async #dial(): Promise<void> {
    const abort = new AbortController();
    const client = newClient(this.#address, abort.signal);
    client.on("error", () => this.#drop(client));
    const hangUp = this.#hangUp = () => {
      if (client.isOpen) client.destroy();
      abort.abort();
    };
    let timedOut = false;
    const timer = setTimeout(() => {
      timedOut = true;
      hangUp();
    }, VALKEY_SILENCE_MS);
    try {
      await client.connect();
      await Promise.all([
        client.ping(),
        ...Script.all.map(({ source }) => client.scriptLoad(source)),
      ]);
    } catch (error) {
      hangUp();
      throw timedOut ? new Error("it does not answer") : error;
    } finally {
      clearTimeout(timer);
    }
    if (this.#closed) return;
    this.#client = client;
    this.#silent = false;
    for (const [channel, listener] of this.#listeners) this.subscribe(channel, listener);
    for (const request of this.#requests) this.#send(client, request);
    if (!client.isReady) this.#drop(client);
  }

  #drop(client: Client): void {
    if (this.#client !== client) return;
    this.#client = undefined;
    this.#hangUp();
    this.#redial();
  }

  #redial(): void {
    if (this.#closed) return;
    this.#retry = setTimeout(
      () => this.#dial().then(() => this.onReconnect(), () => this.#redial()),
      this.#retryMs * (1 + Math.random()) / 2,
    );
  }

  #send(client: Client, request: Request): void {
    const { script, keys } = request;
    const command: (string | Buffer)[] = ["EVALSHA", script.digest, `${keys.length}`, ...keys];
    for (const arg of request.args()) command.push(typeof arg === "number" ? `${arg}` : arg);
    client.sendCommand(command, AS_BYTES).then((reply) => {
      if (this.#client !== client) return;
      this.#silent = false;
      this.#requests.delete(request);
      request.resolve(reply);
    }, (cause) => {
      if (this.#client !== client) return;
      if (!(cause instanceof ErrorReply) || PASSING.test(cause.message)) return this.#drop(client);
      this.#requests.delete(request);
      const message = `Valkey at ${this.#address.name} refused: ${messageOf(cause)}`;
      request.reject(new HoldfastError(message, { cause }));
    });
  }
}
