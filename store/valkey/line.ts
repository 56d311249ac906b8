/** One socket to Valkey, which knows how long it has waited to hear anything. */
import { Buffer } from "node:buffer";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import type { Socket } from "node:net";
import { createClient, ErrorReply, RESP_TYPES } from "npm:@redis/client@^6.4.0";
import type { Address } from "./address.ts";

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
    // With no password the library would leave out the name too. A user who has none takes any.
    password: password ?? (username && "none"),
    database,
    RESP: 3,
    maintNotifications: "disabled",
    disableClientInfo: true,
    commandOptions: { timeout: undefined },
  });
}

/** Whether Valkey said this itself. Any other error is the end of a socket. */
export function isRefusal(error: unknown): boolean {
  return error instanceof ErrorReply;
}

/** The fields of one section of `INFO`. */
export function parseInfo(reply: unknown): Record<string, string | undefined> {
  const fields = String(reply).matchAll(/^(\w+):(.*?)\r?$/gm);
  return Object.fromEntries(Array.from(fields, ([, name, value]) => [name, value]));
}

export class Line {
  readonly #abort = new AbortController();
  readonly #client: ReturnType<typeof newClient>;
  /** Missing if the runtime does not announce its sockets. Then only whole replies are heard. */
  #socket: Socket | undefined;
  #bytesRead = 0;
  #owed = 0;
  #answered = false;
  #silentChecks = 0;

  constructor(address: Address, onBroken: () => void) {
    this.#client = newClient(address, this.#abort.signal);
    this.#client.on("error", onBroken);
  }

  get ready(): boolean {
    return this.#client.isReady;
  }

  async connect(): Promise<void> {
    // The library keeps its socket to itself, and says nothing until a reply is complete.
    const onSocket = (message: unknown): void => {
      this.#socket = (message as { socket: Socket }).socket;
    };
    subscribe("net.client.socket", onSocket);
    const connecting = this.#client.connect();
    unsubscribe("net.client.socket", onSocket);
    await this.#owe(connecting);
  }

  send(command: (string | Buffer)[]): Promise<unknown> {
    return this.#owe(this.#client.sendCommand(command, AS_BYTES));
  }

  subscribe(channel: string, listener: (message: string) => void): Promise<void> {
    return this.#owe(this.#client.subscribe(channel, listener));
  }

  unsubscribe(channel: string, listener: (message: string) => void): Promise<void> {
    return this.#owe(this.#client.unsubscribe(channel, listener));
  }

  /** Returns how many checks in a row have found an answer owed, and not a byte of it come. */
  check(): number {
    const bytesRead = this.#socket?.bytesRead ?? 0;
    const heard = this.#answered || bytesRead !== this.#bytesRead;
    this.#bytesRead = bytesRead;
    this.#answered = false;
    this.#silentChecks = heard || this.#owed === 0 ? 0 : this.#silentChecks + 1;
    // An idle socket may be dead, and one that stays idle is closed by Valkey's `timeout`.
    if (this.#owed === 0 && this.ready) this.send(["PING"]);
    return this.#silentChecks;
  }

  close(): void {
    if (this.#client.isOpen) this.#client.destroy();
    this.#abort.abort();
  }

  /** The caller need not handle a rejection of what this returns. */
  #owe<T>(answer: Promise<T>): Promise<T> {
    this.#owed++;
    answer.then(this.#settle, this.#settle);
    return answer;
  }

  readonly #settle = (): void => {
    this.#owed--;
    this.#answered = true;
  };
}
