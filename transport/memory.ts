/** `memory://name`: links between a client and a server in one process, with no port. */
import type { Chunk } from "../codec/slab.ts";
import type { Acceptor, Link, LinkOwner, Peer, Transport } from "./link.ts";

type Later = (callback: () => void) => void;

const acceptors = new Map<string, Acceptor>();

/** As over a socket, bytes arrive in a later turn than the one that wrote them. */
export function memoryTransport(later: Later): Transport {
  return {
    async dial({ host: name }, _, signal) {
      await new Promise<void>((resolve) => later(resolve));
      signal.throwIfAborted();
      const acceptor = acceptors.get(name);
      if (!acceptor) throw new Error("no server in this process has that name");
      const [near, far] = [new MemoryLink(name, later), new MemoryLink(name, later)];
      [near.other, far.other] = [far, near];
      acceptor.link(far);
      return near;
    },
    listen({ host: name, href }, _, acceptor) {
      if (acceptors.has(name)) throw new Error("another server in this process has that name");
      acceptors.set(name, acceptor);
      const close = (): Promise<void> => {
        if (acceptors.get(name) === acceptor) acceptors.delete(name);
        return Promise.resolve();
      };
      return Promise.resolve({ url: href, close });
    },
  };
}

class MemoryLink implements Link {
  readonly peer: Peer;
  other!: MemoryLink;
  readonly #later: Later;
  #owner: LinkOwner | undefined;
  /** What the other end has written. */
  #incoming: Chunk | undefined;
  #isClosed = false;
  #hasEnded = false;

  constructor(name: string, later: Later) {
    this.peer = { transport: "memory", address: name };
    this.#later = later;
  }

  start(owner: LinkOwner): void {
    this.#owner = owner;
    this.#later(this.#deliver);
  }

  write(chunk: Chunk): boolean {
    if (this.#isClosed || this.other.#isClosed) {
      this.#owner!.writeFailed(new Error("the link was closed"));
    } else {
      this.other.#incoming = chunk;
      this.#later(this.other.#deliver);
    }
    return false;
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#later(this.#deliver);
    this.#later(this.other.#deliver);
  }

  readonly #deliver = (): void => {
    const owner = this.#owner, chunk = this.#incoming;
    if (chunk && (owner || this.#isClosed)) {
      const { slab, start, end } = chunk;
      this.#incoming = undefined;
      if (!this.#isClosed) owner!.received(slab.view(start, end), end - start);
      slab.release();
      this.other.#owner!.drained();
    }
    if (!owner || this.#hasEnded || this.#incoming) return;
    this.#hasEnded = this.#isClosed || this.other.#isClosed;
    if (this.#hasEnded) owner.ended();
  };
}
