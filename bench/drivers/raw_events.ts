/**
 * What `raw.ts` is on Deno, for the runtimes whose sockets push their data: Node's `net` and `tls`
 * reading into a reused buffer, and Bun's own `listen` and `connect`.
 */
import { once } from "node:events";
import * as net from "node:net";
import * as nodeTls from "node:tls";
import { setReadBuffer } from "../../transport/node/read_buffer.ts";
import { type Message, type Payload, sizeOf } from "../roles/messages.ts";
import { fromBytes, toBytes } from "./cbor.ts";
import type { Driver, Endpoint, Receive, Wait } from "./driver.ts";

const KiB = 1024;
const PREFIX_BYTES = 4;

interface BunSocket {
  write(bytes: Uint8Array): number;
  setNoDelay(on: boolean): void;
}
declare const Bun: {
  listen(options: object): { port: number };
  connect(options: object): Promise<unknown>;
};

class RawEndpoint implements Endpoint {
  readonly #batchBytes: number;
  readonly #batch: Buffer;
  #filled = 0;
  /** The start of a message whose rest has yet to come. */
  readonly #carried = Buffer.alloc(128 * KiB);
  #carriedBytes = 0;

  constructor(
    readonly write: (bytes: Uint8Array) => Wait,
    readonly payload: Payload,
    readonly receive: Receive,
  ) {
    this.#batchBytes = sizeOf(payload) < 4 * KiB ? 64 * KiB : 256 * KiB;
    // Bun aligns large buffers to pages, and some processors copy slowly between nearly equal offsets.
    this.#batch = Buffer.alloc(2 * this.#batchBytes + 2 * KiB).subarray(2 * KiB);
  }

  send(message: Message): Wait {
    const bytes = toBytes(message);
    this.#batch.writeUInt32BE(bytes.length, this.#filled);
    this.#batch.set(bytes, this.#filled + PREFIX_BYTES);
    this.#filled += PREFIX_BYTES + bytes.length;
    if (this.#filled >= this.#batchBytes) return this.flush();
  }

  flush(): Wait {
    const end = this.#filled;
    this.#filled = 0;
    if (end > 0) return this.write(this.#batch.subarray(0, end));
  }

  arrived(chunk: Buffer, end: number): void {
    const carried = this.#carried;
    let at = 0;
    while (this.#carriedBytes > 0 && at < end) {
      const size = PREFIX_BYTES + (this.#carriedBytes < PREFIX_BYTES ? 0 : carried.readUInt32BE(0));
      const copied = chunk.copy(
        carried,
        this.#carriedBytes,
        at,
        Math.min(end, at + size - this.#carriedBytes),
      );
      at += copied;
      this.#carriedBytes += copied;
      if (this.#deliver(carried, 0, this.#carriedBytes) > 0) this.#carriedBytes = 0;
    }
    at = this.#deliver(chunk, at, end);
    if (at < end) this.#carriedBytes = chunk.copy(carried, 0, at, end);
    this.flush();
  }

  /** Returns where the first message that is not whole starts. */
  #deliver(bytes: Buffer, at: number, end: number): number {
    const { buffer, byteOffset } = bytes;
    while (at + PREFIX_BYTES <= end) {
      const length = bytes.readUInt32BE(at);
      if (at + PREFIX_BYTES + length > end) break;
      const view = new Uint8Array(buffer, byteOffset + at + PREFIX_BYTES, length);
      this.receive(fromBytes(view, this.payload));
      at += PREFIX_BYTES + length;
    }
    return at;
  }
}

function onNode(socket: net.Socket, payload: Payload, receive: Receive): Endpoint {
  const write = (bytes: Uint8Array) => new Promise((done) => socket.write(bytes, done));
  const endpoint = new RawEndpoint(write, payload, receive);
  const buffer = Buffer.alloc(1024 * KiB);
  setReadBuffer(socket, buffer, (length) => endpoint.arrived(buffer, length));
  socket.setNoDelay(true).on("error", () => {}).resume();
  return endpoint;
}

function bunHandlers(
  payload: Payload,
  receive: Receive,
  accept: (endpoint: Endpoint) => void,
  secure: boolean,
) {
  let endpoint: RawEndpoint;
  let drained = (): void => {};
  const start = (socket: BunSocket): void => {
    const write = (bytes: Uint8Array): Wait => {
      const taken = Math.max(0, socket.write(bytes));
      if (taken === bytes.length) return;
      return new Promise<void>((done) => drained = done).then(() => write(bytes.subarray(taken)));
    };
    socket.setNoDelay(true);
    accept(endpoint = new RawEndpoint(write, payload, receive));
  };
  return {
    [secure ? "handshake" : "open"]: start,
    data: (_: BunSocket, chunk: Buffer) => endpoint.arrived(chunk, chunk.length),
    drain: () => drained(),
  };
}

const nodeDriver: Driver = {
  async listen({ url, payload, tls }, receive, accept) {
    const { protocol, hostname } = new URL(url);
    const start = (socket: net.Socket) => accept(onNode(socket, payload, receive));
    const server = tls ? nodeTls.createServer(tls, start) : net.createServer(start);
    await once(server.listen(0, hostname), "listening");
    return `${protocol}//${hostname}:${(server.address() as net.AddressInfo).port}`;
  },

  async dial({ url, payload, tls }, receive) {
    const { hostname: host, port } = new URL(url);
    const address = { host, port: Number(port) };
    const socket = tls ? nodeTls.connect({ ...address, ca: tls.caCerts }) : net.connect(address);
    await once(socket, tls ? "secureConnect" : "connect");
    return onNode(socket, payload, receive);
  },
};

const bunDriver: Driver = {
  listen({ url, payload, tls }, receive, accept) {
    const { protocol, hostname } = new URL(url);
    const socket = bunHandlers(payload, receive, accept, Boolean(tls));
    const { port } = Bun.listen({ hostname, port: 0, tls, socket });
    return Promise.resolve(`${protocol}//${hostname}:${port}`);
  },

  dial: ({ url, payload, tls }, receive) =>
    new Promise((resolve, reject) => {
      const { hostname, port } = new URL(url);
      const socket = bunHandlers(payload, receive, resolve, Boolean(tls));
      Bun.connect({ hostname, port: Number(port), tls: tls && { ca: tls.caCerts }, socket }).catch(
        reject,
      );
    }),
};

export const driver: Driver = process.versions.bun ? bunDriver : nodeDriver;
