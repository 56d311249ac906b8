/** The work of `crowd.ts` on bare sockets: a burst is one write, and one byte acknowledges it. */
import { LISTEN_BACKLOG } from "../../limits.ts";
import { type Chatter, DIALS_AT_ONCE, MESSAGE_BYTES, repeatBursts } from "./crowd_work.ts";
import { messagesOf } from "./messages.ts";

export { cpuPercent } from "./cpu.ts";
export { liveBytes } from "./live_bytes.ts";

const messages = messagesOf(MESSAGE_BYTES);
const ONE_BYTE = new Uint8Array(1);

// The server.

let sockets: Deno.Conn[] = [];
let received = 0;

async function read(conn: Deno.Conn): Promise<void> {
  let bytes = new Uint8Array(4 * MESSAGE_BYTES);
  let next = 0;
  for (let end = 0, count; (count = await conn.read(bytes.subarray(end)).catch(() => null));) {
    let at = 0;
    for (end += count; at + MESSAGE_BYTES <= end; at += MESSAGE_BYTES, received++) {
      if (messages.check(bytes.subarray(at, at + MESSAGE_BYTES), next++)) conn.write(ONE_BYTE);
    }
    const rest = bytes.subarray(at, end);
    if (end === bytes.length) bytes = new Uint8Array(128 * MESSAGE_BYTES);
    bytes.set(rest);
    end = rest.length;
  }
}

export function listen(urls: string[]): string[] {
  return urls.map((url) => {
    const { hostname } = new URL(url);
    const listener = Deno.listen({ hostname, port: 0, tcpBacklog: LISTEN_BACKLOG });
    (async () => {
      for await (const conn of listener) {
        conn.setNoDelay(true);
        sockets.push(conn);
        read(conn);
      }
    })();
    return `tcp://${hostname}:${listener.addr.port}`;
  });
}

export function cut(): void {
  for (const socket of sockets) socket.close();
  sockets = [];
}

export function takeReceived(): number {
  const count = received;
  received = 0;
  return count;
}

// The clients.

class Client {
  #conn!: Deno.TcpConn;
  #sent = 0;
  readonly #answer = new Uint8Array(1);

  constructor(readonly url: URL) {}

  async dial(): Promise<void> {
    this.#conn = await Deno.connect({ hostname: this.url.hostname, port: Number(this.url.port) });
    this.#conn.setNoDelay(true);
    this.#sent = 0;
    await this.sendBurst(1);
  }

  async sendBurst(count: number): Promise<void> {
    const bytes = new Uint8Array(count * MESSAGE_BYTES);
    for (let i = 0; i < count; i++) {
      bytes.set(messages.make(this.#sent++, i === count - 1) as Uint8Array, i * MESSAGE_BYTES);
    }
    for (let at = 0; at < bytes.length;) at += await this.#conn.write(bytes.subarray(at));
    if (!await this.#conn.read(this.#answer)) throw new Error("the server hung up");
  }

  async redialAfterCut(): Promise<void> {
    await this.#conn.read(this.#answer);
    this.#conn.close();
    await this.dial();
  }
}

const clients: Client[] = [];
let resumed: Promise<number>;

export async function open(urls: string[], count: number): Promise<void> {
  let left = count;
  await Promise.all(Array.from({ length: DIALS_AT_ONCE }, async () => {
    while (left-- > 0) {
      const client = new Client(new URL(urls[left % urls.length]));
      clients.push(client);
      await client.dial();
    }
  }));
}

export function chatter(ms: number, burst: number): Promise<Chatter> {
  return repeatBursts(clients, (client) => client.sendBurst(burst), burst, ms);
}

export function expectCut(): void {
  const connections = Promise.all(clients.map((client) => client.redialAfterCut()));
  const start = performance.now();
  resumed = connections.then(() => performance.now() - start);
}

export function resumeMs(): Promise<number> {
  return resumed;
}
