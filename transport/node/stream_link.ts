/**
 * A link on a `node:net` or `node:tls` socket. Such a socket pushes what arrives, and a link is asked
 * for it. So what the pending read has no room for is kept, and the socket is paused until it has gone.
 */
import type { Duplex } from "node:stream";
import { Slab } from "../../codec/slab.ts";
import { SOCKET_READ_BYTES } from "../../limits.ts";
import type { Link, Peer } from "../link.ts";
import { setReadBuffer } from "./read_buffer.ts";

/** Bytes that wait for a read, and the slab that they are in, if they had to be copied. */
interface Chunk {
  bytes: Uint8Array;
  slab?: Slab;
}

/** All sockets read into this, and each empties it before the next can run. */
let scratch: Uint8Array | undefined;

export class StreamLink implements Link {
  readonly peer: Peer;
  readonly needsReplies: boolean;
  declare certificateFault?: string;
  #socket: Duplex;
  #unread: Chunk[] = [];
  #isPaused = false;
  #ended = false;
  #failure: Error | undefined;
  #into: Uint8Array | undefined;
  #resolveRead!: (length: number | null) => void;
  #rejectRead!: (error: Error) => void;
  #writing: PromiseWithResolvers<void> | undefined;

  /** Nothing is read until `start`. */
  constructor(socket: Duplex, peer: Peer, needsReplies = false) {
    this.peer = peer;
    this.needsReplies = needsReplies;
    this.#socket = socket;
    this.#watch(socket);
  }

  /** `socket` is the first one, or TLS on top of it. */
  start(socket: Duplex = this.#socket): this {
    if (socket !== this.#socket) {
      this.#socket.removeAllListeners("close").on("error", () => {});
      this.#watch(this.#socket = socket);
    }
    if (this.#failure) socket.destroy();
    socket.on("end", () => this.#end());
    socket.on("data", (chunk: Uint8Array) => this.#receive(chunk, chunk.length, false));
    scratch ??= new Uint8Array(SOCKET_READ_BYTES);
    setReadBuffer(socket, scratch, (length) => this.#receive(scratch!, length, true));
    socket.resume();
    return this;
  }

  read(into: Uint8Array): Promise<number | null> {
    if (this.#unread.length > 0) return Promise.resolve(this.#takeUnread(into));
    if (this.#ended) return Promise.resolve(null);
    if (this.#failure) return Promise.reject(this.#failure);
    if (into.length === 0) return Promise.resolve(0);
    return new Promise((resolve, reject) => {
      this.#into = into;
      this.#resolveRead = resolve;
      this.#rejectRead = reject;
      if (this.#isPaused) this.#setPaused(false);
    });
  }

  write(bytes: Uint8Array): Promise<number> {
    if (this.#failure) return Promise.reject(this.#failure);
    const socket = this.#socket;
    socket.write(bytes, this.#written);
    // Most writes finish at once, and their callback would come only after every microtask.
    if (socket.writableLength === 0 && socket.writable) return Promise.resolve(bytes.length);
    this.#writing = Promise.withResolvers();
    return this.#writing.promise.then(() => bytes.length);
  }

  close(): void {
    this.#unread = [];
    this.#fail(new Error("the link was closed"));
  }

  /** A chunk takes memory however short it is. */
  get #isFull(): boolean {
    const cost = this.#unread.reduce((sum, { bytes }) => sum + Math.max(bytes.length, 4096), 0);
    return cost >= SOCKET_READ_BYTES;
  }

  #watch(socket: Duplex): void {
    socket.on("error", (error) => this.#fail(error));
    socket.on("close", () => this.#fail(new Error("the connection was closed")));
  }

  readonly #written = (error?: Error | null): void => {
    if (error) this.#fail(error);
    else if (this.#socket.writableLength === 0) this.#writing?.resolve();
  };

  #receive(bytes: Uint8Array, length: number, isBorrowed: boolean): void {
    const into = this.#into;
    const taken = Math.min(length, into?.length ?? 0);
    if (taken < length) {
      const rest = bytes.subarray(taken, length);
      this.#unread.push(isBorrowed ? copyOf(rest) : { bytes: rest });
    }
    if (into) {
      into.set(taken === bytes.length ? bytes : bytes.subarray(0, taken));
      this.#into = undefined;
      this.#resolveRead(taken);
    } else if (!this.#isPaused && this.#isFull) this.#setPaused(true);
  }

  #setPaused(isPaused: boolean): void {
    this.#isPaused = isPaused;
    // Deno's TLS socket goes on reading the one beneath it, without limit, while it is paused.
    const beneath = Reflect.get(this.#socket, "_handle")?._nativeTcpHandle;
    if (isPaused) {
      beneath?.readStop();
      this.#socket.pause();
    } else {
      beneath?.readStart();
      this.#socket.resume();
    }
  }

  #takeUnread(into: Uint8Array): number {
    let filled = 0;
    for (let chunk; (chunk = this.#unread[0]) && filled < into.length;) {
      const part = chunk.bytes.subarray(0, into.length - filled);
      into.set(part, filled);
      filled += part.length;
      if (part.length < chunk.bytes.length) chunk.bytes = chunk.bytes.subarray(part.length);
      else this.#unread.shift()!.slab?.release();
    }
    return filled;
  }

  #end(): void {
    this.#ended = true;
    if (this.#into) this.#resolveRead(null);
    this.#into = undefined;
  }

  #fail(error: Error): void {
    this.#failure ??= error;
    this.#socket.destroy();
    if (this.#into) this.#rejectRead(this.#failure);
    this.#into = undefined;
    this.#writing?.reject(this.#failure);
  }
}

function copyOf(bytes: Uint8Array): Chunk {
  const slab = Slab.take(bytes.length);
  slab.bytes.set(bytes);
  return { bytes: slab.view(0, bytes.length), slab };
}
