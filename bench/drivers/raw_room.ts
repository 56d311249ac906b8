/** The floor of a broadcast: one write to each bare socket. Nothing is acknowledged or kept. */
import { fromBytes, toBytes } from "./cbor.ts";
import type { Receive, Room } from "./driver.ts";

const READ_BYTES = 256;

/** Each message has one byte of length before it. */
async function read(conn: Deno.Conn, receive: Receive): Promise<void> {
  const bytes = new Uint8Array(READ_BYTES);
  for (let end = 0, count; (count = await conn.read(bytes.subarray(end)));) {
    for (end += count; end > bytes[0];) {
      const size = 1 + bytes[0];
      receive(fromBytes(bytes.subarray(1, size), "object"));
      bytes.copyWithin(0, size, end);
      end -= size;
    }
  }
}

export const room: Room = {
  listen(url) {
    const { hostname } = new URL(url);
    const listener = Deno.listen({ hostname, port: 0 });
    const members: Deno.Conn[] = [];
    (async () => {
      for await (const conn of listener) {
        conn.setNoDelay(true);
        members.push(conn);
        // Without a pending read, a server would not learn that a client has left.
        read(conn, () => {});
        conn.write(new Uint8Array(1));
      }
    })();
    return Promise.resolve({
      url: `tcp://${hostname}:${listener.addr.port}`,
      broadcast(message) {
        const body = toBytes(message);
        const bytes = Uint8Array.of(body.length, ...body);
        return Promise.all(members.map((conn) => conn.write(bytes)));
      },
    });
  },

  async join(url, receive) {
    const { hostname, port } = new URL(url);
    const conn = await Deno.connect({ hostname, port: Number(port) });
    await conn.read(new Uint8Array(1));
    read(conn, receive);
  },
};
