/** What the suites use of Deno, on Node's modules: `test`, and the plain sockets of their own peers. */
import { on, once } from "node:events";
import net from "node:net";

export const tests = [];

export function test(name, ...rest) {
  const body = rest.find((part) => typeof part === "function");
  tests.push({ name, body, ignore: rest[0].ignore });
}
test.ignore = (name) => tests.push({ name, ignore: true });

class Conn {
  #socket;
  #chunks;
  #rest;

  constructor(socket) {
    this.#socket = socket.on("error", () => {});
    this.#chunks = socket.iterator({ destroyOnReturn: false });
  }

  async read(into) {
    const chunk = this.#rest ?? (await this.#chunks.next()).value;
    if (!chunk) return null;
    this.#rest = chunk.length > into.length ? chunk.subarray(into.length) : undefined;
    into.set(chunk.subarray(0, into.length));
    return Math.min(chunk.length, into.length);
  }

  write(bytes) {
    return new Promise((resolve, reject) =>
      this.#socket.write(bytes, (error) => error ? reject(error) : resolve(bytes.length))
    );
  }

  setNoDelay() {
    this.#socket.setNoDelay(true);
  }

  closeWrite() {
    return new Promise((resolve) => this.#socket.end(resolve));
  }

  close() {
    this.#socket.destroy();
  }

  [Symbol.dispose]() {
    this.close();
  }
}

export async function connect({ hostname = "127.0.0.1", port }) {
  const socket = net.connect({ host: hostname, port, allowHalfOpen: true });
  await once(socket, "connect");
  return new Conn(socket);
}

export function listen({ hostname, port }) {
  const server = net.createServer({ allowHalfOpen: true });
  const accepted = on(server, "connection");
  // The port has to be known at once, and Node's `listen` would first look the host up.
  if (process.versions.bun) server.listen(port, hostname);
  else server.listen(net._createServerHandle(hostname, port, 4));
  if (!server.address()) throw new Error(`cannot listen on port ${port}`);
  const close = () => (server.close(), accepted.return());
  return {
    addr: server.address(),
    accept: async () => new Conn((await accepted.next()).value[0]),
    close,
    [Symbol.dispose]: close,
    async *[Symbol.asyncIterator]() {
      for await (const [socket] of accepted) yield new Conn(socket);
    },
  };
}
