/**
 * The programs whose traffic is in `fixtures/v1_0_2/wire/`. They use what version 1 gained with
 * release 0.2.0, and follow the rules of `conversations.ts`.
 */
import assert from "node:assert/strict";
import { createClient, RefusedError, RemoteError, serve, validated } from "../../mod.ts";
import { BY_NAME } from "../support/cluster.ts";
import { ANY_PORT, rejection, sleep, take, until } from "../support/pair.ts";
import { both, mirror } from "./conversations.ts";

const closes = async (session) => assert.equal(await session.closed, undefined);
const rejected = new WeakMap();

function refuse(message) {
  throw new RemoteError(message, "E_NO", { data: [1] });
}

export const CONVERSATIONS_0_2 = {
  user_and_retries: both((session) => mirror(session, ["second try"]), {
    firstServer: () =>
      serve(ANY_PORT, { authenticate: () => Promise.reject(new RefusedError("stale")) }),
    clientOptions: { credentials: () => "ada" },
    serverOptions: BY_NAME,
  }),

  rejected: {
    serverOptions: {
      afterReceive: (value) => value === "bad" ? refuse("not that") : value,
      onError() {},
    },
    clientOptions: { onRejected: (message, session) => rejected.set(session, message) },
    async client(session) {
      await session.sendAll(["bad", "good"]);
      await until(() => rejected.has(session));
      const { channel, value, error: { message, code, data } } = rejected.get(session);
      assert.deepEqual([channel, value, message, code, data], ["", "bad", "not that", "E_NO", [1]]);
      await session.close();
    },
    async server(session) {
      assert.deepEqual(await Array.fromAsync(session), ["good"]);
      await closes(session);
    },
  },

  queued: {
    open: createClient,
    serverOptions: {
      methods: { post: (text, { id }) => text === "bad" ? refuse("not that") : [text, typeof id] },
    },
    async client(client) {
      const calls = await Promise.all(
        ["one", "bad", "two"].map((text) => client.enqueue("post", text)),
      );
      assert.deepEqual(await calls[0].result, ["one", "string"]);
      await assert.rejects(calls[1].result, { code: "E_NO" });
      assert.deepEqual(await calls[2].result, ["two", "string"]);
      await calls[1].discard();
      await client.close();
    },
    server: closes,
  },

  position: {
    serverOptions: {
      methods: {
        read(_, { session, after, signal }) {
          const feed = session.server.feed("quiet");
          // By then the reader has found nothing, and has said where it stands.
          sleep(100).then(() => (feed.append("late"), feed.end()));
          return feed.read({ after, signal, last: 1 });
        },
      },
    },
    async client(session) {
      const items = await Array.fromAsync(session.follow("read"));
      assert.deepEqual(items.map(({ value }) => value), ["late"]);
      await session.close();
    },
    server: closes,
  },

  snapshot: {
    serverOptions: {
      methods: {
        async read(_, { session, after }) {
          const feed = session.server.feed("rows");
          await feed.append("before");
          await feed.end();
          return feed.read({ after, snapshot: () => ["row"] });
        },
      },
    },
    async client(session) {
      const [{ cursor, snapshot }, ...rest] = await Array.fromAsync(session.follow("read"));
      assert.deepEqual([typeof cursor, snapshot, rest], ["string", ["row"], []]);
      await session.close();
    },
    server: closes,
  },

  unhurried: {
    async client(session) {
      assert.deepEqual(await take(session, 1), ["to all"]);
      await session.close();
    },
    async server(session) {
      await session.server.group("all").add(session);
      await session.server.group("all").send("to all");
      await closes(session);
    },
  },

  presence_data: {
    clientOptions: { credentials: "ada" },
    serverOptions: {
      ...BY_NAME,
      methods: {
        view: (data, { session, signal }) =>
          session.server.group("page").presence({ signal, as: session, data }),
      },
    },
    async client(session) {
      const { value } = await session.follow("view", { x: 1 }).next();
      assert.deepEqual(value, {
        reset: true,
        joined: ["ada"],
        left: [],
        data: new Map([["ada", { x: 1 }]]),
      });
      await session.close();
    },
    server: closes,
  },

  invalid_input: {
    serverOptions: {
      methods: {
        post: validated({
          "~standard": { validate: () => ({ issues: [{ message: "no", path: ["a", 0] }] }) },
        }, () => {}),
      },
    },
    async client(session) {
      const { code, data } = await rejection(session.call("post"));
      assert.deepEqual([code, data], ["invalid-input", [{ message: "no", path: ["a", 0] }]]);
      await session.close();
    },
    server: closes,
  },
};
