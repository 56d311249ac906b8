/** A server with feeds and a group, or the process that holds its clients. */
import { setImmediate as nextTurn } from "node:timers/promises";
import { connect, type Feed, type FeedItem, serve, type Server, type Session } from "../../mod.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { appendFor } from "./appends.ts";
import { type Message, messagesOf, type Payload } from "./messages.ts";
import { Tally } from "./tally.ts";

export { liveBytes } from "./live_bytes.ts";

export type Way = "feed" | "group";

const JOINS_AT_ONCE = 50;
const FILL_IN_FLIGHT = 256;
const objects = messagesOf("object");
const deliveries = new Tally();
const watchers: Session[] = [];
let server: Server;
let sent = 0;
let session: Session;
let stalled: AsyncIterator<unknown> | undefined;

function feedOf(name: string): Feed {
  return server.feed(name, { maxBytes: name === "live" ? undefined : Infinity });
}

/** With a folder, the server has a SQLite store. */
export async function listen(url: string, folder?: string): Promise<string> {
  server = await serve(url, {
    store: folder ? sqliteStore(`${folder}/server.db`) : undefined,
    authenticate: (user) => user ?? true,
    userOf: (user) => user as string ?? undefined,
    onSession() {},
    onLost() {},
    methods: {
      read: (name: string, { after, signal }) => feedOf(name).read({ after, signal }),
      join: (_, { session }) => server.group("room").add(session),
      who: (_, { signal }) => server.group("room").presence({ signal }),
      async *plain() {
        for (let id = 0;; id++) yield objects.make(id, false);
      },
    },
  });
  return server.url;
}

export async function send(way: Way, count: number): Promise<void> {
  const [feed, group] = [feedOf("live"), server.group("room")];
  await Promise.all(Array.from({ length: count }, () => {
    const message = objects.make(sent++, false);
    return way === "feed" ? feed.append(message) : group.send(message);
  }));
}

export async function fill(name: string, payload: Payload, count: number): Promise<void> {
  const [feed, messages] = [feedOf(name), messagesOf(payload)];
  let id = 0;
  await Promise.all(Array.from({ length: FILL_IN_FLIGHT }, async () => {
    while (id < count) await feed.append(messages.make(id++, false));
  }));
}

export function append(name: string, ms: number, inFlight: number) {
  const feed = feedOf(name);
  return appendFor(ms, inFlight, (message) => feed.append(message));
}

/** Moves the sessions that have a user into the group, or out of it, each in a turn of its own. */
export async function move(how: "add" | "delete"): Promise<void> {
  for (const session of server.sessions) {
    if (session.user === undefined) continue;
    await server.group("room")[how](session);
    await nextTurn();
  }
}

async function connectAll(count: number, connectOne: (index: number) => Promise<unknown>) {
  let next = 0;
  await Promise.all(Array.from({ length: JOINS_AT_ONCE }, async () => {
    while (next < count) await connectOne(next++);
  }));
}

export function addReaders(url: string, way: Way, count: number): Promise<void> {
  return connectAll(count, async () => {
    const session = await connect(url);
    const items = way === "feed" ? session.follow("read", "live") : session;
    (async () => {
      let id = 0;
      for await (const item of items) {
        objects.check((way === "feed" ? (item as FeedItem).value : item) as Message, id++);
        deliveries.add(1);
      }
    })();
    if (way === "group") await session.call("join");
  });
}

export function addUsers(url: string, count: number): Promise<void> {
  return connectAll(count, (index) => connect(url, { credentials: `user-${1e5 + index}` }));
}

export function addWatchers(url: string, count: number): Promise<void> {
  return connectAll(count, async () => {
    const session = await connect(url);
    const changes = session.follow("who") as AsyncIterableIterator<Record<string, string[]>>;
    watchers.push(session);
    await changes.next();
    (async () => {
      for await (const { joined, left } of changes) deliveries.add(joined.length + left.length);
    })();
  });
}

/** Waits for this many messages or changes in all. Resolves to the bytes that watchers have had. */
export async function delivered(total: number): Promise<number> {
  await deliveries.reach(total);
  return watchers.reduce((sum, { stats }) => sum + stats.receivedBytes, 0);
}

export async function dial(url: string): Promise<void> {
  session = await connect(url);
}

/** Reads a feed from its start, or with no name a plain stream. */
export async function catchUp(name: string | null, payload: Payload, count: number) {
  const messages = messagesOf(payload);
  const start = performance.now();
  let id = 0;
  for await (const item of name ? session.follow("read", name) : session.stream("plain")) {
    messages.check((name ? (item as FeedItem).value : item) as Message, id);
    if (++id === count) break;
  }
  return { perSecond: count / (performance.now() - start) * 1000 };
}

/** Starts a follow that takes one message and no more, or with no name ends it. */
export async function stall(name: string | null): Promise<void> {
  await stalled?.return?.();
  stalled = name ? session.follow("read", name) : undefined;
  await stalled?.next();
}
