/**
 * A connection to one node that outlasts outages: what got no answer is sent again, in order.
 *
 * The requests may be what ended it, so no try is the same as the last. After a fault one request goes
 * alone, and each answer makes room for one more. After a silence the next one is borne twice as long.
 * A request that Valkey keeps hanging up on fails.
 */
import { count, HoldfastError } from "../../errors.ts";
import { VALKEY_MAX_HANG_UPS } from "../../server_limits.ts";
import type { Address } from "./address.ts";
import { isRefusal, type Line } from "./line.ts";
import { type Fault, LinePair } from "./line_pair.ts";
import { describe, hasCode, isPassing, isRedirect } from "./refusals.ts";
import type { Replicas } from "./replicas.ts";
import type { Route } from "./route.ts";
import type { Argument, Command, Script } from "./script.ts";
import { Subscriptions } from "./subscriptions.ts";

export interface Request {
  from: Route;
  script: Script;
  keys: string[];
  /** Called for each attempt. */
  args(): Argument[];
  resolve(reply: unknown): void;
  reject(error: Error): void;
}

/** A request's stay on this connection. */
interface Entry extends Request {
  /** About how large it was when it was last sent. */
  bytes: number;
  hangUps: number;
}

export interface ConnectionOptions {
  retryMs: number;
  silenceMs: number;
  vet(line: Line): Promise<void>;
}

export class Connection {
  /** Called after an outage. */
  onReconnect = (): void => {};
  /** Called each time that dialling again fails, or that Valkey or its replicas put a request off. */
  onUnavailable = (_cause: HoldfastError): void => {};
  /** Called when answers stop waiting for a replica that has dropped out. */
  onReplicaLost = (_cause: string): void => {};
  readonly subscriptions = new Subscriptions();
  readonly address: Address;
  readonly replicas: Replicas;
  readonly #options: ConnectionOptions;
  readonly #sent = new Set<Entry>();
  #unsent = new Set<Entry>();
  /** The answers to some of those that were sent, which wait for replicas. */
  readonly #unconfirmed = new Map<Entry, unknown>();
  #confirming: LinePair | undefined;
  /** While replicas are behind nothing is sent, since each write moves the point that they must reach. */
  #isHeld = false;
  #maxSent = Infinity;
  #patience = 1;
  #dialled: LinePair | undefined;
  /** The same, while it is open. */
  #lines: LinePair | undefined;
  #retry: ReturnType<typeof setTimeout> | undefined;
  #closed = false;

  constructor(address: Address, replicas: Replicas, options: ConnectionOptions) {
    this.address = address;
    this.replicas = replicas;
    this.#options = options;
  }

  get connected(): boolean {
    return this.#lines !== undefined;
  }

  /** Connects once, and rejects if it cannot. */
  async open(): Promise<void> {
    const lines = this.#dialled = new LinePair(this.address, this.#options.silenceMs, {
      vet: this.#options.vet,
      patience: () => this.#patience,
      sendingBytes: () => this.#sendingBytes,
      onFault: (fault) => this.#recover(fault),
    });
    await lines.open();
    if (this.#closed) return;
    this.#lines = lines;
    this.subscriptions.attach(lines.control);
    this.#sendMore();
  }

  /** Connects, however many tries that takes. */
  keepDialling(): void {
    this.open().then(() => this.onReconnect(), (error) => this.#dialFailed(error));
  }

  submit(request: Request): void {
    this.#unsent.add({ ...request, bytes: 0, hangUps: 0 });
    this.#sendMore();
  }

  /** Takes back a partition's requests that have no answer, in order. Some may have run. */
  withdraw(from: Route): Request[] {
    const entries = [...this.#sent, ...this.#unsent].filter((entry) => entry.from === from);
    for (const entry of entries) {
      for (const list of [this.#sent, this.#unsent, this.#unconfirmed]) list.delete(entry);
    }
    queueMicrotask(() => this.#sendMore());
    return entries;
  }

  /** Tries a small command once, without waiting behind the other requests. */
  async runAhead<T>(from: Route, command: Command): Promise<T> {
    const lines = this.#lines;
    if (!lines) throw new HoldfastError(`Valkey at ${this.address.name} cannot be reached`);
    try {
      return await lines.control.send(command) as T;
    } catch (error) {
      if (this.#lines === lines && isRefusal(error)) this.#isForLater(error, from);
      throw this.#refused(error);
    }
  }

  /** Its requests must have been withdrawn. */
  close(): void {
    this.#closed = true;
    clearTimeout(this.#retry);
    this.#hangUp();
  }

  /** The size of the oldest request that the node has yet to answer. */
  get #sendingBytes(): number {
    for (const entry of this.#sent) if (!this.#unconfirmed.has(entry)) return entry.bytes;
    return 0;
  }

  #sendMore(): void {
    for (const entry of this.#unsent) {
      if (!this.#lines || this.#isHeld || this.#sent.size >= this.#maxSent) return;
      this.#unsent.delete(entry);
      this.#sent.add(entry);
      this.#send(this.#lines, entry);
    }
  }

  #send(lines: LinePair, entry: Entry): void {
    const command = entry.script.command(entry.keys, entry.args());
    entry.bytes = command.reduce((sum, word) => sum + word.length, 0);
    const { replicas } = this;
    replicas.recount(lines.data, entry.from);
    lines.data.send(command).then((reply) => {
      if (this.#lines !== lines || !this.#sent.has(entry)) return;
      if (replicas.wanted === 0 && this.#unconfirmed.size === 0) return this.#resolve(entry, reply);
      this.#unconfirmed.set(entry, reply);
      if (this.#confirming !== lines) this.#confirm(lines);
    }, (error) => this.#failed(lines, error, entry, [entry]));
  }

  /** One wait for the replicas serves all the answers that came before it. */
  async #confirm(lines: LinePair): Promise<void> {
    this.#confirming = lines;
    // The replies of one read come in one run of microtasks.
    await undefined;
    let marked: Entry | undefined;
    while (this.#lines === lines && this.#unconfirmed.size > 0) {
      const answers = [...this.#unconfirmed];
      const [last] = answers.at(-1)!;
      const partition = last === marked ? undefined : last.from;
      const count = await this.replicas.caughtUp(lines.data, partition).catch((error) =>
        this.#failed(lines, error, last, answers.map(([entry]) => entry))
      );
      if (this.#lines !== lines || !lines.data.ready) return;
      if (!count) continue;
      marked = last;
      this.#isHeld = !count.isEnough;
      if (!count.isEnough) await this.#lacksReplicas(lines, count.found);
      else {
        for (const [entry, reply] of answers) {
          if (this.#sent.has(entry)) this.#resolve(entry, reply);
        }
      }
    }
    if (this.#confirming !== lines) return;
    this.#confirming = undefined;
    this.#isHeld = false;
    this.#sendMore();
  }

  async #lacksReplicas(lines: LinePair, found: number): Promise<void> {
    const { replicas } = this;
    const has = `Valkey at ${this.address.name} has ${found} replicas that keep up, and ` +
      `${replicas.isFixed ? "the option replicas is" : "it had"} ${replicas.wanted}`;
    const step = await replicas.fellShort(lines.data, found);
    if (this.#lines !== lines) return;
    if (step === "go-on") {
      return this.onReplicaLost(`${has}; it is still the primary, so commits go on`);
    }
    if (step === "redial") this.#recover("lost");
    this.onUnavailable(new HoldfastError(has));
  }

  /** The error is for the first entry's command. If it is final, all of `affected` fail. */
  #failed(lines: LinePair, error: unknown, entry: Entry, affected: Entry[]): void {
    if (this.#lines !== lines) return;
    // A socket that has ended reports that itself.
    if (!isRefusal(error)) return lines.data.ready ? this.#recover("lost") : undefined;
    if (!this.#sent.has(entry) || this.#isForLater(error, entry.from)) return;
    for (const entry of affected.filter((entry) => this.#sent.has(entry))) {
      entry.reject(this.#refused(error));
      this.#answered(entry);
    }
  }

  /** Returns whether a refusal means "not now" or "not here", and if so acts on it. */
  #isForLater(refusal: unknown, from: Route): boolean {
    if (isRedirect(refusal) && from.isInCluster) from.redirected(this.#refused(refusal));
    else if (isPassing(refusal) || isRedirect(refusal)) {
      // The address may lead to another node next time.
      this.#recover("lost");
      // A new connection loads the scripts again, so a missing one is no outage.
      if (!hasCode(refusal, "NOSCRIPT")) this.onUnavailable(this.#refused(refusal));
    } else return false;
    return true;
  }

  #resolve(entry: Entry, reply: unknown): void {
    entry.resolve(reply);
    this.#answered(entry);
  }

  #answered(entry: Entry): void {
    this.#sent.delete(entry);
    this.#unconfirmed.delete(entry);
    this.#patience = 1;
    this.#maxSent++;
    this.#sendMore();
  }

  #refused(error: unknown): HoldfastError {
    const { address } = this;
    return new HoldfastError(`Valkey at ${address.name} refused: ${describe(error, address)}`);
  }

  #recover(fault: Fault): void {
    const [oldest] = this.#sent;
    if (oldest && fault === "silent") this.#patience *= 2;
    // Only a request that went alone is sure to be at fault.
    const isSuspect = oldest && this.#sent.size === 1 && !this.#unconfirmed.has(oldest);
    if (isSuspect && fault === "hung-up") this.#blame(oldest);
    this.#maxSent = 1;
    this.#hangUp();
    this.#redial();
  }

  #blame(entry: Entry): void {
    if (++entry.hangUps < VALKEY_MAX_HANG_UPS) return;
    this.#sent.delete(entry);
    entry.reject(
      new HoldfastError(
        `Valkey at ${this.address.name} hung up ${entry.hangUps} times on a request of ` +
          `${count(entry.bytes)} bytes, or on its reply (raise proto-max-bulk-len, ` +
          "client-query-buffer-limit, client-output-buffer-limit or maxmemory-clients)",
      ),
    );
  }

  #hangUp(): void {
    this.#lines = undefined;
    this.#isHeld = false;
    this.subscriptions.detach();
    this.#dialled?.close();
    this.#unsent = new Set([...this.#sent, ...this.#unsent]);
    this.#sent.clear();
    this.#unconfirmed.clear();
  }

  #redial(): void {
    if (this.#closed) return;
    const delayMs = this.#options.retryMs * (1 + Math.random()) / 2;
    this.#retry = setTimeout(() => this.keepDialling(), delayMs);
  }

  #dialFailed(error: unknown): void {
    if (this.#closed) return;
    this.#redial();
    const why = describe(error, this.address);
    this.onUnavailable(
      isRefusal(error)
        ? this.#refused(error)
        : new HoldfastError(`Valkey at ${this.address.name} cannot be reached: ${why}`),
    );
  }
}
