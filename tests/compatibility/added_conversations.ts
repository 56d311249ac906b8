/**
 * The programs whose traffic is in `fixtures/v1_additions/wire/`. They use what version 1 has gained
 * since the recordings in `fixtures/v1`, and follow the rules of `conversations.ts`.
 */
import assert from "node:assert/strict";
import { RemoteError, serve } from "../../mod.ts";
import { sqliteStore } from "../../store/sqlite.ts";
import { platform } from "../../transport/this_platform.ts";
import { aborted, ANY_PORT, KiB, pattern, range, rejection, take } from "../support/pair.ts";
import { tempFolder } from "../support/runtime.ts";
import { endOfTurn } from "../support/steady_clock.ts";
import { assertSame, both, mirror, resumed } from "./conversations.ts";

const LOWERED = { maxSessionBytes: 64 * KiB, maxChannels: 1, maxCalls: 1 };
const ONE = { methods: { one: () => 1 } };

const reported = new WeakSet();

const closes = async (session) => assert.equal(await session.closed, undefined);

/** Only the handshake can have told this side of the limits. */
async function obeyLimits(session) {
  session.channel("first");
  assert.throws(() => session.channel("second"), { name: "BufferFullError" });
  const calls = [session.call("one"), session.call("one")];
  assert.deepEqual(session.inspect().calls.map(({ state }) => state), ["running", "waiting"]);
  assert.deepEqual(await Promise.all(calls), [1, 1]);
  await session.close();
}

/** A server with a store that has begun to shut down, and cannot finish. */
async function leavingServer() {
  const folder = tempFolder();
  const server = await serve(ANY_PORT, { store: sqliteStore(`${folder.path}/server.db`) });
  const work = Promise.withResolvers();
  server.waitUntil(work.promise);
  const stopped = server.shutdown({ timeoutMs: Infinity });
  return {
    url: server.url,
    async [Symbol.asyncDispose]() {
      work.resolve();
      await stopped;
      folder[Symbol.dispose]();
    },
  };
}

/** Makes clients believe that they are in a browser's page, until it is disposed of. */
function page() {
  let onLeft;
  platform.page = { watch: (callback) => (onLeft = callback, () => {}), changeNotes: () => [] };
  return { unload: () => onLeft(true), [Symbol.dispose]: () => delete platform.page };
}

/**
 * `firstServer` starts a server that gets the first link. `surroundings` runs before the client
 * connects, and the client gets its result.
 */
export const ADDED_CONVERSATIONS = {
  origin: both(resumed(range(3)), { cutAt: "server END" }),

  fast_receipts: {
    async client(session) {
      await session.send(pattern(40 * KiB));
      await session.close();
    },
    async server(session) {
      assertSame(await Array.fromAsync(session), [pattern(40 * KiB)]);
      await closes(session);
    },
  },

  server_limits: { client: obeyLimits, server: closes, serverOptions: { ...LOWERED, ...ONE } },

  client_limits: { client: closes, server: obeyLimits, clientOptions: { ...LOWERED, ...ONE } },

  elsewhere: both((session) => mirror(session, ["second try"]), { firstServer: leavingServer }),

  unloaded: {
    surroundings: page,
    async client(session, page) {
      await session.send("last words");
      await session.flush();
      page.unload();
    },
    serverOptions: {
      // Its loop throws, which after any other abort would go to `onError`.
      onSession: (session) => Array.fromAsync(session),
      onError: (_, session) => reported.add(session),
    },
    async server(session) {
      assert.equal((await session.closed).reason, "aborted");
      await endOfTurn();
      assert.ok(!reported.has(session), "an unloaded page was reported as a fault");
    },
  },

  failure_data: {
    serverOptions: {
      methods: {
        buy() {
          throw new RemoteError("out of stock", "E_STOCK", { data: { left: 0n } });
        },
      },
    },
    async client(session) {
      const { message, code, data } = await rejection(session.call("buy"));
      assert.deepEqual([message, code, data], ["out of stock", "E_STOCK", { left: 0n }]);
      await session.close();
    },
    server: closes,
  },

  follow: {
    serverOptions: {
      methods: {
        async *rows(table, { after, metadata }) {
          yield { cursor: "row-8", table, after, metadata };
        },
        async *endless(_, { signal }) {
          yield "first";
          await aborted(signal);
        },
      },
    },
    async client(session) {
      const options = { after: "row-7", metadata: { trace: 1 } };
      assert.deepEqual(await Array.fromAsync(session.follow("rows", "orders", options)), [
        { cursor: "row-8", table: "orders", ...options },
      ]);
      assert.deepEqual(await Array.fromAsync(session.follow("rows", "orders")), [
        { cursor: "row-8", table: "orders", after: undefined, metadata: {} },
      ]);
      const endless = session.follow("endless");
      assert.equal((await endless.next()).value, "first");
      // Neither side waits for the follow.
      await session.close();
    },
    server: closes,
  },

  feed: {
    serverOptions: {
      methods: {
        async read(_, { session, after, signal }) {
          const feed = session.server.feed("answer");
          if (after === undefined) {
            await Promise.all([feed.append("Hello"), feed.append({ n: 1n })]);
            await feed.end(new RemoteError("cut short", "E_CUT", { data: [1] }));
          }
          return feed.read({ after, signal });
        },
      },
    },
    async client(session) {
      const items = [];
      const readAll = async (options) => {
        for await (const item of session.follow("read", null, options)) items.push(item);
      };
      await assert.rejects(readAll(), { message: "cut short", code: "E_CUT", data: [1] });
      assert.deepEqual(items.map(({ cursor, value }) => [typeof cursor, value]), [
        ["string", "Hello"],
        ["string", { n: 1n }],
      ]);
      await session.close();
    },
    server: closes,
  },

  presence: {
    clientOptions: { credentials: "ada" },
    serverOptions: {
      authenticate: (name) => name,
      userOf: (name) => name,
      methods: {
        async online(_, { session, signal }) {
          const lobby = session.server.group("lobby");
          await lobby.add(session);
          return lobby.presence({ signal });
        },
      },
    },
    async client(session) {
      const { value } = await session.follow("online").next();
      assert.deepEqual(value, { reset: true, joined: ["ada"], left: [] });
      assert.deepEqual(await take(session.channel("mail"), 1), ["for ada"]);
      await session.close();
    },
    async server(session) {
      await session.server.user("ada").send("for ada", { channel: "mail" });
      await closes(session);
    },
  },
};
