import type { Duplex } from "node:stream";
import type { Chunk } from "../../codec/slab.ts";
import { SOCKET_READ_BYTES } from "../../limits.ts";
import type { Link, LinkOwner, Peer } from "../link.ts";
import { setReadBuffer } from "./read_buffer.ts";

/** All sockets read into this, and each empties it before the next can run. */
let scratch: Uint8Array | undefined;

/** A link on a `node:net` or `node:tls` socket. */
export class StreamLink implements Link {
  readonly peer: Peer;
  readonly needsReplies: boolean;
  declare certificateFault?: string;
  readonly #awaitsTls: boolean;
  #socket: Duplex;
  #owner: LinkOwner | undefined;
  #end: { cause: unknown } | undefined;
  /** The chunk that the socket has yet to take. */
  #writing: Chunk | undefined;

  /** With `awaitsTls`, nothing is read until `readFrom`. */
  constructor(socket: Duplex, peer: Peer, { needsReplies = false, awaitsTls = false } = {}) {
    this.peer = peer;
    this.needsReplies = needsReplies;
    this.#awaitsTls = awaitsTls;
    this.#socket = socket;
    this.#watch(socket);
  }

  start(owner: LinkOwner): void {
    const isFirst = !this.#owner;
    this.#owner = owner;
    if (this.#end) owner.ended(this.#end.cause);
    else if (isFirst && !this.#awaitsTls) this.readFrom(this.#socket);
  }

  /** `socket` is the first one, or TLS on top of it. */
  readFrom(socket: Duplex): void {
    if (socket !== this.#socket) {
      this.#socket.removeAllListeners("close").on("error", () => {});
      this.#watch(this.#socket = socket);
    }
    if (this.#end) return void socket.destroy();
    socket.on("end", () => this.#finish());
    socket.on("data", (bytes: Uint8Array) => this.#receive(bytes, bytes.length));
    scratch ??= new Uint8Array(SOCKET_READ_BYTES);
    setReadBuffer(socket, scratch, (length) => this.#receive(scratch!, length));
    socket.resume();
  }

  write(chunk: Chunk): boolean {
    const socket = this.#socket;
    socket.write(chunk.slab.view(chunk.start, chunk.end), this.#written);
    // Most writes finish at once, and their callback would come only after every microtask.
    const isTaken = socket.writableLength === 0 && socket.writable;
    if (isTaken) chunk.slab.release();
    else this.#writing = chunk;
    return isTaken;
  }

  close(): void {
    this.#finish(new Error("the link was closed"));
  }

  #watch(socket: Duplex): void {
    socket.on("error", (error) => this.#finish(error));
    socket.on("close", () => this.#end ?? this.#finish(new Error("the connection was closed")));
  }

  #receive(bytes: Uint8Array, length: number): void {
    if (!this.#end) this.#owner!.received(bytes, length);
  }

  readonly #written = (error?: Error | null): void => {
    if (error) return this.#finish(error);
    if (!this.#writing || this.#socket.writableLength > 0 || this.#end) return;
    this.#writing.slab.release();
    this.#writing = undefined;
    this.#owner!.drained();
  };

  #finish(cause?: unknown): void {
    if (this.#end) return;
    this.#end = { cause };
    this.#socket.destroy();
    this.#owner?.ended(cause);
  }
}
