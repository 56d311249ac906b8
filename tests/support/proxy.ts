/** A real TCP proxy on loopback that breaks links on demand. Any transport over TCP can cross it. */
import { Buffer } from "node:buffer";

export interface ProxyOptions {
  /** Cuts each link after this many bytes in total: a number, or a `[min, max]` to draw from. */
  cutAfterBytes?: number | [number, number];
  /** Seeds the draws from `cutAfterBytes`. */
  seed?: number;
}

type Side = "client" | "server";

interface Pair {
  client: Deno.TcpConn;
  server?: Deno.TcpConn;
  /** Bytes left before the cut. */
  budget: number;
  silent: boolean;
}

/** `await using proxy = startProxy(server.url)`, then connect to `proxy.url`. */
export function startProxy(target: string | URL, options: ProxyOptions = {}): CuttingProxy {
  return new CuttingProxy(target, options);
}

export class CuttingProxy {
  /** The target's URL with the proxy's host and port. */
  readonly url: string;
  /** Applies to links made from now on. `undefined` stops the cutting. */
  cutAfterBytes: ProxyOptions["cutAfterBytes"];
  /** Links that the proxy has cut, by `cut()` or by `cutAfterBytes`. */
  cuts = 0;
  /** Connections accepted. */
  accepted = 0;
  /** Bytes forwarded, both directions together. */
  bytes = 0;

  readonly #port: number;
  readonly #pairs = new Set<Pair>();
  readonly #tasks = new Set<Promise<void>>();
  readonly #watchers = new Set<(side: Side, chunk: Uint8Array) => void>();
  #listener: Deno.TcpListener | undefined;
  #target: URL;
  #random: number;
  #silent = false;
  #isRefusing = false;
  #changed = Promise.withResolvers<void>();

  constructor(target: string | URL, { cutAfterBytes, seed = 1 }: ProxyOptions) {
    this.#target = new URL(target);
    this.cutAfterBytes = cutAfterBytes;
    this.#random = seed;
    this.#port = this.#listen(0);
    const url = new URL(target);
    url.host = `127.0.0.1:${this.#port}`;
    this.url = url.href;
  }

  /** Links that are open now. */
  get links(): number {
    return this.#pairs.size;
  }

  /** Cuts every open link, and returns how many there were. */
  cut(): number {
    const { size } = this.#pairs;
    for (const pair of this.#pairs) this.#cut(pair);
    return size;
  }

  /**
   * Open links swallow everything from now on, even a close, as when a NAT forgets them. New links
   * work, unless `newLinks` is set: then they are silent too, until `restore()`.
   */
  silence({ newLinks = false } = {}): void {
    for (const pair of this.#pairs) pair.silent = true;
    this.#silent = newLinks;
  }

  /** Stops listening until `restore()`, so dials are refused. Open links go on. */
  refuse(): void {
    this.#isRefusing = true;
    this.#listener?.close();
    this.#listener = undefined;
  }

  /** New links work again. */
  restore(): void {
    this.#silent = false;
    this.#isRefusing = false;
    this.#track(this.#listenAgain());
  }

  /** Sends new links to another server. */
  retarget(target: string | URL): void {
    this.#target = new URL(target);
  }

  /** Resolves once a condition on the counts holds: `await proxy.until(() => proxy.cuts >= 5)`. */
  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await this.#changed.promise;
  }

  /** Resolves when these bytes next come from that side, even on a silent link. */
  sees(side: Side, bytes: string | Uint8Array): Promise<void> {
    const wanted = Buffer.from(bytes);
    let recent = Buffer.alloc(0);
    return new Promise((resolve) => {
      const watcher = (from: Side, chunk: Uint8Array) => {
        if (from !== side) return;
        recent = Buffer.concat([recent.subarray(-wanted.length), chunk]);
        if (!recent.includes(wanted)) return;
        this.#watchers.delete(watcher);
        resolve();
      };
      this.#watchers.add(watcher);
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.refuse();
    for (const pair of this.#pairs) this.#drop(pair);
    while (this.#tasks.size > 0) await Promise.all(this.#tasks);
  }

  #listen(port: number): number {
    const listener = this.#listener = Deno.listen({ hostname: "127.0.0.1", port });
    this.#track(this.#accept(listener));
    return listener.addr.port;
  }

  /** Usually at once, but a closed listener can hold its port for some turns of the event loop. */
  async #listenAgain(): Promise<void> {
    for (let tries = 1; !this.#listener && !this.#isRefusing; tries++) {
      try {
        this.#listen(this.#port);
      } catch (error) {
        if (tries === 1000) throw error;
        await new Promise((resolve) => setTimeout(resolve));
      }
    }
  }

  async #accept(listener: Deno.TcpListener): Promise<void> {
    for await (const client of listener) {
      if (this.#listener === listener) this.#track(this.#bridge(client));
      else client.close();
    }
  }

  async #bridge(client: Deno.TcpConn): Promise<void> {
    const pair: Pair = { client, budget: this.#drawBudget(), silent: this.#silent };
    this.#pairs.add(pair);
    this.accepted++;
    this.#notify();
    try {
      const { hostname, port } = this.#target;
      const server = pair.server = await Deno.connect({ hostname, port: Number(port) });
      client.setNoDelay(true);
      server.setNoDelay(true);
      await Promise.all([this.#forward(pair, client, server), this.#forward(pair, server, client)]);
    } catch {
      // The target is down or the client has left. Either way the link is over.
    }
    this.#drop(pair);
  }

  async #forward(pair: Pair, from: Deno.TcpConn, to: Deno.TcpConn): Promise<void> {
    const side = from === pair.client ? "client" : "server";
    const buffer = new Uint8Array(64 * 1024);
    try {
      for (let length; (length = await from.read(buffer)) !== null;) {
        for (const watcher of this.#watchers) watcher(side, buffer.subarray(0, length));
        if (pair.silent) continue;
        const allowed = Math.min(length, pair.budget);
        const last = (pair.budget -= allowed) === 0;
        for (let at = 0; at < allowed;) at += await to.write(buffer.subarray(at, allowed));
        this.bytes += allowed;
        if (last) return this.#cut(pair);
        this.#notify();
      }
      if (!pair.silent) await to.closeWrite();
    } catch {
      if (!pair.silent) this.#drop(pair);
    }
  }

  #cut(pair: Pair): void {
    if (this.#pairs.has(pair)) this.cuts++;
    this.#drop(pair);
  }

  #drop(pair: Pair): void {
    this.#pairs.delete(pair);
    pair.client[Symbol.dispose]();
    pair.server?.[Symbol.dispose]();
    this.#notify();
  }

  #drawBudget(): number {
    if (!Array.isArray(this.cutAfterBytes)) return this.cutAfterBytes ?? Infinity;
    const [min, max] = this.cutAfterBytes;
    this.#random = (Math.imul(this.#random, 1664525) + 1013904223) >>> 0;
    return min + Math.floor(this.#random / 2 ** 32 * (max - min + 1));
  }

  #track(task: Promise<void>): void {
    const tracked = task.finally(() => this.#tasks.delete(tracked));
    this.#tasks.add(tracked);
  }

  #notify(): void {
    this.#changed.resolve();
    this.#changed = Promise.withResolvers();
  }
}
