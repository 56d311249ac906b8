/**
 * The limit: length-prefixed messages on a bare TCP or TLS socket, batched by hand in reused
 * buffers. The receiver gets views that the next read overwrites. Nothing is acknowledged or kept.
 */
import { type Message, type Payload, sizeOf } from "../roles/messages.ts";
import { fromBytes, toBytes } from "./cbor.ts";
import type { Driver, Endpoint, Receive, Wait } from "./driver.ts";

const KiB = 1024;
const PREFIX_BYTES = 4;

class RawEndpoint implements Endpoint {
  readonly #conn: Deno.Conn;
  readonly #batchBytes: number;
  readonly #batch: Uint8Array;
  readonly #batchView: DataView;
  #filled = 0;

  constructor(conn: Deno.Conn, payload: Payload, receive: Receive) {
    this.#conn = conn;
    this.#batchBytes = sizeOf(payload) < 4 * KiB ? 64 * KiB : 256 * KiB;
    this.#batch = new Uint8Array(2 * this.#batchBytes);
    this.#batchView = new DataView(this.#batch.buffer);
    this.#read(payload, receive);
  }

  send(message: Message): Wait {
    const bytes = toBytes(message);
    this.#batchView.setUint32(this.#filled, bytes.length);
    this.#batch.set(bytes, this.#filled + PREFIX_BYTES);
    this.#filled += PREFIX_BYTES + bytes.length;
    if (this.#filled >= this.#batchBytes) return this.flush();
  }

  async flush(): Promise<void> {
    const end = this.#filled;
    this.#filled = 0;
    for (let at = 0; at < end;) at += await this.#conn.write(this.#batch.subarray(at, end));
  }

  async #read(payload: Payload, receive: Receive): Promise<void> {
    const buffer = new ArrayBuffer(1024 * KiB);
    const bytes = new Uint8Array(buffer);
    const view = new DataView(buffer);
    let end = 0;
    while (true) {
      const count = await this.#conn.read(bytes.subarray(end));
      if (count === null) return;
      end += count;
      let start = 0;
      while (start + PREFIX_BYTES <= end) {
        const length = view.getUint32(start);
        if (start + PREFIX_BYTES + length > end) break;
        const wait = receive(
          fromBytes(new Uint8Array(buffer, start + PREFIX_BYTES, length), payload),
        );
        if (wait) await wait;
        start += PREFIX_BYTES + length;
      }
      if (start > 0) bytes.copyWithin(0, start, end);
      end -= start;
      if (this.#filled > 0) await this.flush();
    }
  }
}

export const driver: Driver = {
  listen({ url, payload, tls }, receive, accept) {
    const { protocol, hostname } = new URL(url);
    const listener = tls
      ? Deno.listenTls({ hostname, port: 0, cert: tls.cert, key: tls.key })
      : Deno.listen({ hostname, port: 0 });
    listener.accept().then((conn) => {
      if ("setNoDelay" in conn) conn.setNoDelay(true);
      accept(new RawEndpoint(conn, payload, receive));
    });
    return Promise.resolve(`${protocol}//${hostname}:${listener.addr.port}`);
  },

  async dial({ url, payload, tls }, receive) {
    const { hostname, port } = new URL(url);
    const tcp = await Deno.connect({ hostname, port: Number(port) });
    tcp.setNoDelay(true);
    const conn = tls ? await Deno.startTls(tcp, { hostname, caCerts: tls.caCerts }) : tcp;
    return new RawEndpoint(conn, payload, receive);
  },
};
