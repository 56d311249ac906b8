/** The server's end of an HTTP link. Bytes are numbered each way, so no request can repeat or skip any. */
import type { Chunk } from "../../codec/slab.ts";
import { LAST_READ_MS } from "../../limits.ts";
import type { Link, LinkOwner, Peer } from "../link.ts";
import type { Outlet } from "./exchange.ts";

type Bytes = Uint8Array<ArrayBuffer>;

const NOTHING = new Uint8Array(0);

export class HttpServerLink implements Link {
  readonly peer: Peer;
  readonly #onClosed: () => void;
  #owner!: LinkOwner;
  #received = 0;
  #sent = 0;
  #outlet: Outlet | undefined;
  /** With no outlet, what waits for a poll, or how to answer the poll that waits. */
  #ready: Bytes | undefined;
  #answer: ((bytes: Bytes | undefined) => void) | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #isClosed = false;

  constructor(peer: Peer, outlet: Outlet | undefined, onClosed: () => void) {
    this.peer = peer;
    this.#outlet = outlet;
    this.#onClosed = onClosed;
  }

  start(owner: LinkOwner): void {
    this.#owner = owner;
    if (this.#isClosed) owner.ended();
  }

  write({ slab, start, end }: Chunk): boolean {
    const bytes = slab.bytes.slice(start, end);
    slab.release();
    if (this.#isClosed) this.#owner.writeFailed(new Error("the link was closed"));
    else if (this.#outlet) this.#outlet.write(bytes).then(this.#drained);
    else if (this.#answer) this.#answer(this.#counted(bytes));
    else this.#ready = bytes;
    return false;
  }

  close(): void {
    this.#end(new Error("the link was closed"));
  }

  /** The client has let go of its response. Its farewell may be just behind, on another connection. */
  readonly hungUp = (): void => {
    if (!this.#isClosed) this.#timer ??= setTimeout(() => this.#end(), LAST_READ_MS);
  };

  /** Takes what is new of the bytes that start at this offset. Returns false if some are missing before it. */
  receive(offset: number, bytes: Uint8Array): boolean {
    if (this.#isClosed || offset > this.#received) return false;
    const fresh = bytes.subarray(this.#received - offset);
    this.#received += fresh.length;
    if (fresh.length > 0) this.#owner.received(fresh, fresh.length);
    return true;
  }

  /** Resolves to the bytes from this offset, to none after `waitMs`, or to `undefined` if they are gone. */
  poll(offset: number, waitMs: number): Promise<Bytes | undefined> {
    if (this.#outlet || offset !== this.#sent) return Promise.resolve(undefined);
    const ready = this.#ready;
    this.#ready = undefined;
    if (ready || waitMs === 0) return Promise.resolve(ready ? this.#counted(ready) : NOTHING);
    // Whichever of the two is the client's own will be made again.
    this.#answer?.(NOTHING);
    return new Promise((resolve) => {
      const timer = setTimeout(() => this.#answer!(NOTHING), waitMs);
      this.#answer = (bytes) => {
        clearTimeout(timer);
        this.#answer = undefined;
        resolve(bytes);
      };
    });
  }

  #counted(bytes: Bytes): Bytes {
    this.#sent += bytes.length;
    queueMicrotask(this.#drained);
    return bytes;
  }

  readonly #drained = (): void => {
    if (!this.#isClosed) this.#owner.drained();
  };

  #end(cause?: unknown): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#outlet?.end();
    this.#answer?.(undefined);
    this.#onClosed();
    this.#owner?.ended(cause);
  }
}
