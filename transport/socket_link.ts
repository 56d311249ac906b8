import { type Chunk, Slab } from "../codec/slab.ts";
import { MAX_SLAB_BYTES } from "../limits.ts";
import type { Link, LinkOwner, Peer } from "./link.ts";

/** A connection that has to be asked for its bytes, as Deno's are. */
export interface Socket extends Disposable {
  read(into: Uint8Array): Promise<number | null>;
  write(bytes: Uint8Array): Promise<number>;
}

/** A link on such a socket. Its scratch space grows while reads fill it, and shrinks when they do not. */
export class SocketLink implements Link {
  readonly peer: Peer;
  readonly needsReplies: boolean;
  readonly #socket: Socket;
  #owner!: LinkOwner;
  /** The largest recent read. It fades, so that the short end of a burst does not shrink the space. */
  #recentRead = 0;

  constructor(socket: Socket, peer: Peer, needsReplies = false) {
    this.#socket = socket;
    this.peer = peer;
    this.needsReplies = needsReplies;
  }

  start(owner: LinkOwner): void {
    if (!this.#owner) this.#read(Slab.take(0));
    this.#owner = owner;
  }

  write(chunk: Chunk): boolean {
    const { slab, start, end } = chunk;
    // A write may take only part of the bytes, and the socket reads them until the promise settles.
    this.#socket.write(slab.view(start, end)).then((length) => {
      if ((chunk.start += length) < end) return void this.write(chunk);
      slab.release();
      this.#owner.drained();
    }, (cause) => this.#owner.writeFailed(cause));
    return false;
  }

  close(): void {
    this.#socket[Symbol.dispose]();
  }

  /** Not a loop: a suspended function takes twice the memory of these callbacks. */
  #read(slab: Slab): void {
    this.#socket.read(slab.bytes).then(
      (length) => length === null ? this.#end(slab) : this.#filled(slab, length),
      (cause) => this.#end(slab, cause),
    );
  }

  async #filled(slab: Slab, length: number): Promise<void> {
    this.#owner.received(slab.bytes, length);
    // Wait one microtask for the application to answer, and one for its answer to be written.
    await undefined;
    await undefined;
    const size = slab.bytes.length;
    this.#recentRead = Math.max(length, this.#recentRead >> 2);
    if (length < size && this.#recentRead * 32 >= size) return this.#read(slab);
    slab.release();
    this.#read(Slab.take(length < size ? size / 5 : Math.min(4 * size, MAX_SLAB_BYTES)));
  }

  #end(slab: Slab, cause?: unknown): void {
    slab.release();
    this.#owner.ended(cause);
  }
}
