/**
 * A chat with rooms. One server needs no set-up:
 *
 *     deno run -A examples/chat.ts server tcp://127.0.0.1:7001
 *     deno run -A examples/chat.ts client tcp://127.0.0.1:7001 --name Ada --room lobby
 *
 * Several share their sessions and rooms through Valkey, and a client moves when its server dies:
 *
 *     deno run -A examples/chat.ts server tcp://127.0.0.1:7001 --store valkey://127.0.0.1:6379
 *     deno run -A examples/chat.ts server tcp://127.0.0.1:7002 --store valkey://127.0.0.1:6379
 *     deno run -A examples/chat.ts client tcp://127.0.0.1:7001 tcp://127.0.0.1:7002 --name Ada
 */
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { connect, RefusedError, serve } from "../mod.ts";

interface Chat {
  identity: { name: string; room: string };
  toServer: string;
  /** `source` and `number` tell which message of which session this is. */
  toClient: { name: string; text: string; source: string; number: number };
}

async function runServer(urls: string[], storeUrl?: string): Promise<void> {
  const server = await serve<Chat>(urls, {
    store: storeUrl ? await (await import("../store/valkey.ts")).valkeyStore(storeUrl) : undefined,
    // This takes the client's word. A real chat would check a token here.
    authenticate(credentials) {
      const { name, room } = Object(credentials);
      if (isWord(name) && isWord(room)) return { name, room };
      throw new RefusedError("a name and a room are 1 to 40 characters each");
    },
    // With a store, this runs again on each server that the session moves to.
    async onSession(session) {
      const { name } = session.identity;
      const room = session.server.group(session.identity.room);
      const say = (text: string, number: number) =>
        room.send({ name, text, source: session.id, number });
      await room.add(session);
      await say("(joined)", 0);
      for await (const text of session) {
        if (typeof text === "string") await say(text, session.receivedCount);
      }
      await room.delete(session);
      await session.close();
    },
    // Nobody wants the lines that a lost client missed.
    onLost: (error) => error.discard(),
  });
  console.log(`listening on ${server.url}`);
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    process.on(signal, () => server.shutdown());
  }
}

async function runClient(urls: string[], name: string, room: string): Promise<void> {
  await using session = await connect<Chat>(urls, { credentials: { name, room } });
  const lines = createInterface({ input: process.stdin, crlfDelay: Infinity });
  const write = async () => {
    for await (const line of lines) await session.send(line);
    await session.end();
  };
  const read = async () => {
    const latest = new Map<string, number>();
    for await (const { name, text, source, number } of session) {
      // A server that takes over may handle a recent message again, and so broadcast it again.
      if (number <= (latest.get(source) ?? -1)) continue;
      latest.set(source, number);
      console.log("%s", `${name}: ${text}`.replace(/\p{Cc}/gu, " "));
    }
    lines.close();
  };
  await Promise.all([read(), write()]);
}

function isWord(value: unknown): value is string {
  return typeof value === "string" && value.length > 0 && value.length <= 40;
}

const { positionals: [role, ...urls], values } = parseArgs({
  allowPositionals: true,
  options: {
    store: { type: "string" },
    name: { type: "string", default: "guest" },
    room: { type: "string", default: "lobby" },
  },
});
if (urls.length === 0) urls.push("tcp://127.0.0.1:7001");
if (role === "server") await runServer(urls, values.store);
else if (role === "client") await runClient(urls, values.name, values.room);
else {
  console.error("usage: chat.ts server [url] [--store <url>] | client [url]... [--name] [--room]");
  process.exit(2);
}
