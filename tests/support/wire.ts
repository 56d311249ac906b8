/** Hand-made bytes, for playing a peer that the library would never be. */
import { encode } from "../../codec/encode.ts";
import { FrameType, MAGIC } from "../../codec/frame.ts";

export function hex(text) {
  return new Uint8Array(Buffer.from(text.replaceAll(" ", ""), "hex"));
}

export function join(...parts) {
  return new Uint8Array(Buffer.concat(parts));
}

function uint32(value) {
  return Uint8Array.of(value >>> 24, value >>> 16, value >>> 8, value);
}

export function frame(type, fields = [], ...tail) {
  const numbers = fields.flatMap((field) => [uint32(field / 2 ** 32), uint32(field)]);
  const body = join(Uint8Array.of(type), ...numbers, ...tail);
  return join(uint32(body.length), body);
}

export function dataFrame({ type = FrameType.MESSAGES, lane, offset, first, count }, payload) {
  return frame(type, [lane, offset, first], uint32(count), payload);
}

export const TERMS = {
  version: 1,
  heartbeatMs: 5_000,
  resumeTimeoutMs: 60_000,
  windowBytes: 2 ** 22,
  maxMessageBytes: 2 ** 24,
};

export const TICKET = { id: "by-hand", secret: new Uint8Array(32), resume: false };

export function hello(fields) {
  return join(MAGIC, frame(FrameType.HELLO, [], encode({ ...TERMS, ...TICKET, ...fields })));
}

/** What a new session's first link carries after the handshake. */
export const OPENING = join(
  frame(FrameType.ACK, [0, 0, 0, 0]),
  frame(FrameType.ACK, [1, 0, 0, 0]),
  frame(FrameType.SYNC, [1]),
);

export function dial(server) {
  return Deno.connect({ hostname: "127.0.0.1", port: Number(new URL(server.url).port) });
}

/** What the other side says before it hangs up, as text. */
export async function lastWords(conn) {
  const buffer = new Uint8Array(65536);
  let text = "";
  // Hanging up on unread bytes resets the connection.
  for (let length; (length = await conn.read(buffer).catch(() => null)) !== null;) {
    text += Buffer.from(buffer.subarray(0, length)).toString("latin1");
  }
  return text;
}

export async function answerTo(server, bytes) {
  using conn = await dial(server);
  await conn.write(bytes);
  return await lastWords(conn);
}

/** A TCP server that is not Holdfast. It hangs up on each connection after `handle`. */
export function impostor(handle) {
  const listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const served = (async () => {
    const tasks = [];
    for await (const conn of listener) {
      tasks.push(Promise.try(handle, conn).finally(() => conn.close()));
    }
    await Promise.all(tasks);
  })();
  return {
    url: `tcp://127.0.0.1:${listener.addr.port}`,
    async [Symbol.asyncDispose]() {
      listener.close();
      await served;
    },
  };
}
