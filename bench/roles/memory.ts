/** Work after which a Holdfast process should hold little. The server never reads a message. */
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, serve, type Session } from "../../mod.ts";
import { type Message, messagesOf, type Payload } from "./messages.ts";

export { liveBytes } from "./live_bytes.ts";

const IN_FLIGHT = 256;
const STALLED_AFTER_MS = 200;

const readings = messagesOf("object");
let session: Session;

export async function listen(url: string): Promise<string> {
  const server = await serve(url, {
    onSession() {},
    methods: {
      echo: (input: unknown) => input,
      async *twice(input: unknown) {
        yield input;
        yield input;
      },
    },
  });
  return server.url;
}

export async function dial(url: string): Promise<void> {
  session = await connect(url);
}

/** Sends until `send` stops resolving, and resolves to how many messages it accepted. */
export async function sendUntilStalled(payload: Payload, limit: number): Promise<number> {
  const messages = messagesOf(payload);
  let sent = 0;
  (async () => {
    while (sent < limit) await session.send(messages.make(sent++, false));
    throw new Error(`send accepted ${limit} messages that nobody read, and never waited`);
  })();
  for (let before = -1; sent !== before; await sleep(STALLED_AFTER_MS)) before = sent;
  return sent;
}

/** Runs `total` exchanges to their end, calls and streams in turn. */
export async function callAndStream(total: number): Promise<void> {
  let started = 0;
  await Promise.all(Array.from({ length: IN_FLIGHT }, async () => {
    while (started < total) {
      const id = started++;
      const input = readings.make(id, false);
      const replies = id % 2
        ? await Array.fromAsync(session.stream("twice", input))
        : [await session.call("echo", input)];
      assert.equal(replies.length, id % 2 ? 2 : 1);
      for (const reply of replies) readings.check(reply as Message, id);
    }
  }));
}
