/** The client's end of an HTTP link: one POST at a time up, and a streamed response or polls down. */
import type { Chunk } from "../../codec/slab.ts";
import { HTTP_HELD_MS, HTTP_REST_MS } from "../../limits.ts";
import { abortable, type Link, type LinkOwner, type Peer, UnavailableError } from "../link.ts";
import { LINK_HEADER, LINK_TYPE } from "./exchange.ts";

/** What differs by platform. */
export interface HttpClient {
  fetch(url: string, init: RequestInit): Promise<Response>;
  /** Resolves to how to give up the right to keep a request open, or to nothing if others have it. */
  takePlace?(host: string): Promise<(() => void) | undefined>;
}

export async function dialHttp(
  url: URL,
  headers: Headers | undefined,
  signal: AbortSignal,
  client: HttpClient,
): Promise<Link> {
  const link = new HttpClientLink(url, headers, client);
  await abortable(link.open(), link, signal);
  return link;
}

class HttpClientLink implements Link {
  readonly peer: Peer;
  readonly #url: string;
  readonly #headers: Headers | undefined;
  readonly #client: HttpClient;
  /** The latest request each way. A signal that all shared would gather their listeners. */
  readonly #requests: { up?: AbortController; down?: AbortController } = {};
  #name = "";
  #sent = 0;
  #stream: ReadableStreamDefaultReader<Uint8Array> | undefined;
  #leavePlace: (() => void) | undefined;
  #owner: LinkOwner | undefined;
  /** Cuts the pause between two polls short. */
  #endRest: (() => void) | undefined;
  #restMs = 0;
  #isClosed = false;

  constructor(url: URL, headers: Headers | undefined, client: HttpClient) {
    this.peer = { transport: url.protocol === "wss:" ? "https" : "http", address: url.host };
    this.#url = url.href.replace("ws", "http");
    this.#headers = headers;
    this.#client = client;
  }

  /** A stream starts with one spare byte. If that does not come, a proxy is holding it back. */
  async open(): Promise<void> {
    let isHeld = false;
    const timer = setTimeout(() => (isHeld = true, this.#stopReading()), HTTP_HELD_MS);
    try {
      if (await this.#takePlace()) {
        this.#stream = (await this.#request("down", "stream")).body!.getReader();
        if (!(await this.#stream.read()).done) return;
      }
    } catch (error) {
      if (!isHeld) throw error;
    } finally {
      clearTimeout(timer);
    }
    this.#stream = undefined;
    this.#leavePlace?.();
    await (await this.#request("down", "poll")).arrayBuffer();
  }

  start(owner: LinkOwner): void {
    this.#owner = owner;
    const end = (cause?: unknown): void => (this.close(), owner.ended(cause));
    this.#read(owner).then(end, end);
  }

  write({ slab, start, end }: Chunk): boolean {
    const body = slab.bytes.slice(start, end), owner = this.#owner!;
    slab.release();
    this.#request("up", `send ${this.#name} ${this.#sent}`, body).then(async (response) => {
      await response.arrayBuffer();
      this.#sent += body.length;
      this.#restMs = 0;
      this.#endRest?.();
    }).then(() => owner.drained(), (cause) => owner.writeFailed(cause));
    return false;
  }

  close(): void {
    this.#isClosed = true;
    this.#requests.up?.abort();
    this.#stopReading();
    this.#leavePlace?.();
    this.#endRest?.();
  }

  #stopReading(): void {
    this.#requests.down?.abort();
    // Deno forgets a request's signal once its `Response` has been collected.
    this.#stream?.cancel().catch(() => {});
  }

  async #read(owner: LinkOwner): Promise<void> {
    for (let received = 0; !this.#isClosed;) {
      const bytes = this.#stream ? (await this.#stream.read()).value : await this.#poll(received);
      if (!bytes) return;
      received += bytes.length;
      if (bytes.length > 0) owner.received(bytes, bytes.length);
    }
  }

  /** With no place, it takes what is there, and rests for longer each time that that is nothing. */
  async #poll(received: number): Promise<Uint8Array> {
    const waits = await this.#takePlace();
    const line = `${waits ? "wait" : "take"} ${this.#name} ${received}`;
    const bytes = new Uint8Array(await (await this.#request("down", line)).arrayBuffer());
    this.#leavePlace?.();
    if (waits || bytes.length > 0) this.#restMs = 0;
    else {
      await new Promise<void>((resolve) => {
        this.#restMs = Math.min(2 * this.#restMs + 5, HTTP_REST_MS);
        const timer = setTimeout(resolve, this.#restMs);
        this.#endRest = () => (clearTimeout(timer), resolve());
      });
    }
    return bytes;
  }

  async #takePlace(): Promise<boolean> {
    const { takePlace } = this.#client;
    return !takePlace || !!(this.#leavePlace = await takePlace(this.peer.address));
  }

  async #request(way: "up" | "down", line: string, body?: Uint8Array<ArrayBuffer>) {
    if (this.#isClosed) throw new Error("the link was closed");
    const headers = new Headers(this.#headers);
    headers.set(LINK_HEADER, line);
    const { signal } = this.#requests[way] = new AbortController();
    // That lets a farewell outlast its page. It is slower, and for small bodies only.
    const keepalive = !!body && body.length < 1024 && Reflect.get(globalThis, "document")?.hidden;
    const response = await this.#client.fetch(this.#url, {
      ...{ method: "POST", headers, body, signal, keepalive },
      ...{ credentials: "include", redirect: "manual" },
    });
    const isOurs = response.headers.get("content-type") === LINK_TYPE;
    if (isOurs && response.ok) {
      this.#name = response.headers.get(LINK_HEADER) ?? this.#name;
      return response;
    }
    const Failure = response.status === 503 ? UnavailableError : Error;
    const detail = isOurs ? `: ${await response.text()}` : ", and not as Holdfast does";
    throw new Failure(`the server answered HTTP ${response.status}${detail}`);
  }
}
