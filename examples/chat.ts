/**
 * A chat with rooms, their history, and who is online. One server needs no set-up:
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
import { connect, type FeedItem, type PresenceChange, RefusedError, serve } from "../mod.ts";

/** `source` and `number` tell which message of which session this is. */
type Line = { name: string; text: string; source: string; number: number };

interface Chat {
  identity: { name: string; room: string };
  toServer: string;
  serverMethods: {
    lines(): AsyncIterable<FeedItem<Line>>;
    online(): AsyncIterable<PresenceChange>;
  };
}

const HISTORY_LINES = 20;

async function runServer(urls: string[], storeUrl?: string): Promise<void> {
  const server = await serve<Chat>(urls, {
    store: storeUrl ? await (await import("../store/valkey.ts")).valkeyStore(storeUrl) : undefined,
    // This takes the client's word. A real chat would check a token here.
    authenticate(credentials) {
      const { name, room } = Object(credentials);
      if (isWord(name) && isWord(room)) return { name, room };
      throw new RefusedError("a name and a room are 1 to 40 characters each");
    },
    userOf: ({ name }) => name,
    maxMessageBytes: 64 * 1024,
    methods: {
      // A client that moves to another server calls this again, with the cursor of its last line.
      lines: (_, { session: { server, identity }, after, signal }) =>
        server.feed<Line>(identity.room).read({ after, last: HISTORY_LINES, signal }),
      online: (_, { session: { server, identity }, signal }) =>
        server.group(identity.room).presence({ signal }),
    },
    // With a store, this runs again on each server that the session moves to.
    async onSession(session) {
      const { name, room } = session.identity;
      const lines = session.server.feed<Line>(room, { ttlMs: 30 * 24 * 3_600_000 });
      await session.server.group(room).add(session);
      for await (const text of session) {
        if (typeof text !== "string") continue;
        await lines.append({ name, text, source: session.id, number: session.receivedCount });
      }
    },
  });
  console.log(`listening on ${server.url}`);
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    process.on(signal, () => server.shutdown());
  }
}

async function runClient(urls: string[], name: string, room: string): Promise<void> {
  await using session = await connect<Chat>(urls, { credentials: { name, room } });
  const input = createInterface({ input: process.stdin, crlfDelay: Infinity });
  const show = (text: string) => console.log("%s", text.replace(/\p{Cc}/gu, " "));
  const latest = new Map<string, number>();
  let isTyping = true;
  const closeIfDone = () => {
    if (!isTyping && (latest.get(session.id) ?? 0) === session.sentCount) session.close();
  };
  const write = async () => {
    for await (const line of input) await session.send(line);
    isTyping = false;
    closeIfDone();
  };
  const read = async () => {
    for await (const { value: { name, text, source, number } } of session.follow("lines")) {
      // A server that takes over may handle a recent message again, and so append it again.
      if (number <= (latest.get(source) ?? 0)) continue;
      latest.set(source, number);
      show(`${name}: ${text}`);
      closeIfDone();
    }
  };
  const watch = async () => {
    const online = new Set<string>();
    for await (const { reset, joined, left } of session.follow("online")) {
      if (reset) online.clear();
      for (const user of joined) online.add(user);
      for (const user of left) online.delete(user);
      show(`* online: ${[...online].sort().join(", ")}`);
    }
  };
  try {
    await Promise.all([write(), read(), watch()]);
  } catch (error) {
    // A follow ends with its session, and an orderly close is no failure.
    if (session.state !== "closed" || await session.closed) throw error;
  } finally {
    input.close();
  }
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
