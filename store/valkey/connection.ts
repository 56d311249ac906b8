/**
 * A connection to Valkey that outlasts outages: what got no answer is sent again, in order.
 *
 * The requests may be what ended it, so no try is the same as the last. After a fault one request goes
 * alone, and each answer makes room for one more. After a silence the next one is borne twice as long.
 * A request that Valkey keeps hanging up on fails.
 */
import { count, HoldfastError } from "../../errors.ts";
import { VALKEY_MAX_HANG_UPS } from "../../limits.ts";
import type { Address } from "./address.ts";
import { isRefusal } from "./line.ts";
import { type Fault, LinePair } from "./line_pair.ts";
import { describe, isMissingScript, isPassing } from "./refusals.ts";
import type { Argument, Script } from "./script.ts";
import { Subscriptions } from "./subscriptions.ts";

interface Request {
  script: Script;
  keys: string[];
  /** Called for each attempt. */
  args(): Argument[];
  resolve(reply: unknown): void;
  reject(error: Error): void;
  /** About how large it was when it was last sent. */
  bytes: number;
  hangUps: number;
}

export class Connection {
  /** Called after an outage. */
  onReconnect = (): void => {};
  /** Called each time that dialling again fails, or that Valkey puts a request off. */
  onUnavailable = (_cause: HoldfastError): void => {};
  /** What Valkey last said when it put a request off. */
  lastRefusal: string | undefined;
  readonly subscriptions = new Subscriptions();
  readonly #address: Address;
  readonly #retryMs: number;
  readonly #silenceMs: number;
  readonly #sent = new Set<Request>();
  #unsent = new Set<Request>();
  #maxSent = Infinity;
  #patience = 1;
  #dialled: LinePair | undefined;
  /** The same, while it is open. */
  #lines: LinePair | undefined;
  #retry: ReturnType<typeof setTimeout> | undefined;
  #closed = false;

  constructor(address: Address, retryMs: number, silenceMs: number) {
    this.#address = address;
    this.#retryMs = retryMs;
    this.#silenceMs = silenceMs;
  }

  get connected(): boolean {
    return this.#lines !== undefined;
  }

  /** Connects once, and rejects if it cannot. */
  async open(): Promise<void> {
    const lines = this.#dialled = new LinePair(this.#address, this.#silenceMs, {
      patience: () => this.#patience,
      sendingBytes: () => this.#sent.values().next().value?.bytes ?? 0,
      onFault: (fault) => this.#recover(fault),
    });
    await lines.open();
    if (this.#closed) return;
    this.#lines = lines;
    this.subscriptions.attach(lines.control);
    this.#sendMore();
  }

  run<T>(script: Script, keys: string[], args: () => Argument[]): Promise<T> {
    if (this.#closed) return Promise.reject(new HoldfastError("the store is closed"));
    return new Promise((resolve, reject) => {
      this.#unsent.add({ script, keys, args, resolve, reject, bytes: 0, hangUps: 0 } as Request);
      this.#sendMore();
    });
  }

  /** Tries a small script once, without waiting behind the other requests. */
  async runAhead<T>(script: Script, args: Argument[]): Promise<T> {
    const lines = this.#lines;
    if (!lines) throw new HoldfastError(`Valkey at ${this.#address.name} cannot be reached`);
    try {
      return await lines.control.send(script.command([], args)) as T;
    } catch (error) {
      if (this.#lines === lines && isPassing(error)) this.#putOff(error);
      throw this.#refused(error);
    }
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#retry);
    this.#hangUp();
    for (const request of this.#unsent) request.reject(new HoldfastError("the store is closed"));
    this.#unsent.clear();
  }

  #sendMore(): void {
    for (const request of this.#unsent) {
      if (!this.#lines || this.#sent.size >= this.#maxSent) return;
      this.#unsent.delete(request);
      this.#sent.add(request);
      this.#send(this.#lines, request);
    }
  }

  #send(lines: LinePair, request: Request): void {
    const command = request.script.command(request.keys, request.args());
    request.bytes = command.reduce((sum, word) => sum + word.length, 0);
    lines.data.send(command).then((reply) => {
      if (this.#lines !== lines) return;
      request.resolve(reply);
      this.#answered(request);
    }, (error) => {
      if (this.#lines !== lines) return;
      // A socket that has ended reports that itself.
      if (!isRefusal(error)) return lines.data.ready ? this.#recover("lost") : undefined;
      if (isPassing(error)) return this.#putOff(error);
      request.reject(this.#refused(error));
      this.#answered(request);
    });
  }

  #answered(request: Request): void {
    this.#sent.delete(request);
    this.#patience = 1;
    this.#maxSent++;
    this.#sendMore();
  }

  #refused(error: unknown): HoldfastError {
    const why = describe(error, this.#address);
    return new HoldfastError(`Valkey at ${this.#address.name} refused: ${why}`);
  }

  /** The address may lead to another node next time. */
  #putOff(refusal: unknown): void {
    this.lastRefusal = describe(refusal, this.#address);
    this.#recover("lost");
    if (!isMissingScript(refusal)) this.onUnavailable(this.#refused(refusal));
  }

  #recover(fault: Fault): void {
    const [oldest] = this.#sent;
    if (oldest && fault === "silent") this.#patience *= 2;
    // Only a request that went alone is sure to be at fault.
    if (oldest && fault === "hung-up" && this.#sent.size === 1) this.#blame(oldest);
    this.#maxSent = 1;
    this.#hangUp();
    this.#redial();
  }

  #blame(request: Request): void {
    if (++request.hangUps < VALKEY_MAX_HANG_UPS) return;
    this.#sent.delete(request);
    request.reject(
      new HoldfastError(
        `Valkey at ${this.#address.name} hung up ${request.hangUps} times on a request of ` +
          `${count(request.bytes)} bytes, or on its reply (raise proto-max-bulk-len, ` +
          "client-query-buffer-limit, client-output-buffer-limit or maxmemory-clients)",
      ),
    );
  }

  #hangUp(): void {
    this.#lines = undefined;
    this.subscriptions.detach();
    this.#dialled?.close();
    this.#unsent = new Set([...this.#sent, ...this.#unsent]);
    this.#sent.clear();
  }

  #redial(): void {
    if (this.#closed) return;
    this.#retry = setTimeout(
      () => this.open().then(() => this.onReconnect(), (error) => this.#redialFailed(error)),
      this.#retryMs * (1 + Math.random()) / 2,
    );
  }

  #redialFailed(error: unknown): void {
    if (this.#closed) return;
    this.#redial();
    const why = describe(error, this.#address);
    this.onUnavailable(
      isRefusal(error)
        ? this.#refused(error)
        : new HoldfastError(`Valkey at ${this.#address.name} cannot be reached: ${why}`),
    );
  }
}
