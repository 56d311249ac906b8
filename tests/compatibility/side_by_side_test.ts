/** Today's code beside that of the last release, which comes from the repository's history. */
import assert from "node:assert/strict";
import { KEEP_LOST_MS } from "../../server_limits.ts";
import { connect, serve } from "../../mod.ts";
import { realRuntime } from "../../endpoint/runtime.ts";
import { serveOn } from "../../server/serve.ts";
import { inspectStore } from "../../store/sqlite.ts";
import { BY_NAME, clusterTest } from "../support/cluster.ts";
import { ANY_PORT, echo, range, take, test, until } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { site } from "../support/site.ts";
import { MEETINGS } from "./meetings.ts";
import { released, unlessMissing } from "./release.ts";

for (const old of ["client", "server"]) {
  for (const url of [ANY_PORT, "ws://127.0.0.1:0/"]) {
    const title = `a ${old} of the last release meets today's code over ${url.split(":")[0]}`;
    for (const [name, meet] of Object.entries(MEETINGS)) {
      unlessMissing(test)(`${title}: ${name}`, async () => {
        const last = await released();
        const library = old === "client" ? { ...last, serve } : { ...last, connect };
        await meetOn(library, url, meet);
      });
    }
  }
}

async function meetOn({ connect, serve }, url, { options, cutAfterBytes, run }) {
  const [errors, clients] = [[], []];
  const shared = { ...options, onError: (error) => errors.push(error), onLost() {} };
  const server = await serve(url, { ...shared, onSession() {}, onCallError() {} });
  const proxy = startProxy(server.url, { cutAfterBytes });
  async function join() {
    const client = await connect(proxy.url, shared);
    clients.push(client);
    return { client, peer: [...server.sessions].find(({ id }) => id === client.id) };
  }
  try {
    await run({ ...await join(), server, proxy, join });
    assert.deepEqual(errors, []);
  } finally {
    for (const client of clients) client.abort();
    await proxy[Symbol.asyncDispose]();
    await Promise.all(clients.map((client) => client.close().catch(() => {})));
    await server.shutdown({ timeoutMs: 0 });
  }
}

unlessMissing(test)(
  "a client follows a feed on a server of the last release",
  async () => {
    const read = (_, { session, after }) => session.server.feed("f").read({ after });
    await using server = await (await released()).serve(ANY_PORT, { methods: { read } });
    await using client = await connect(server.url);
    const cursors = await Promise.all(range(3).map((number) => server.feed("f").append(number)));
    await server.feed("f").end();
    const items = await Array.fromAsync(client.follow("read", null, { after: cursors[0] }));
    assert.deepEqual(items.map(({ value }) => value), [1, 2]);
  },
);

unlessMissing(test)(
  "what the last release stored with no identity resumes under true",
  async () => {
    const last = await released();
    for (const identity of [undefined, null, true, 0]) {
      await using at = site();
      const store = last.sqliteStore(at.file("server"));
      const old = await last.serve(ANY_PORT, { store, authenticate: () => identity });
      at.route(old.url);
      const client = await at.connect();
      await old.shutdown();
      await at.serve({ store: at.store("server"), authenticate: () => true, onSession: echo });
      await client.send("resumed");
      assert.deepEqual(await take(client, 1), ["resumed"]);
    }
  },
);

unlessMissing(test)("the default keepLostMs counts from the upgrade", async () => {
  const last = await released();
  await using at = site();
  const old = await last.serve(ANY_PORT, {
    store: last.sqliteStore(at.file("server")),
    onSession() {},
  });
  const client = await connect(old.url);
  await client.send("unread");
  await client.close();
  await old.shutdown();
  async function unreadAfter(ms) {
    const clock = { ...realRuntime.clock, date: () => Date.now() + ms };
    const options = {
      store: at.store("server"),
      onSession() {},
      onError: (error) => at.errors.push(error),
    };
    await (await serveOn({ ...realRuntime, clock }, [], options)).shutdown();
    return inspectStore(at.file("server")).map(({ unread }) => unread);
  }
  assert.deepEqual(await unreadAfter(10 * KEEP_LOST_MS), [1]);
  assert.deepEqual([await unreadAfter(10.9 * KEEP_LOST_MS), at.errors], [[1], []]);
  assert.deepEqual(await unreadAfter(11.1 * KEEP_LOST_MS), []);
  assert.match(`${at.errors}`, /were deleted.*keepLostMs/);
});

unlessMissing(clusterTest)(
  "a server of the last release and today's share one Valkey",
  async ({ at, valkey, start }) => {
    const last = await released();
    const onSession = (session) => session.server.group("room").add(session);
    await using old = await last.serve(ANY_PORT, {
      store: await last.valkeyStore(valkey.url),
      ...BY_NAME,
      onSession,
      onLost: (error) => error.discard(),
      onError: (error) => at.errors.push(error),
    });
    const today = await start({ ...BY_NAME, onSession, onLost: (error) => error.discard() });
    const client = await at.connect({ credentials: "ada" });
    const moveTo = async (server) => {
      at.route(server.url);
      client.reconnect();
      await until(() => [...server.sessions].some(({ state }) => state === "connected"));
    };
    await today.group("room").add(await today.next());
    await today.feed("f").append("kept");
    const mail = [];
    for (const round of range(3)) {
      await old.user("ada").send(2 * round);
      mail.push(...await take(client, 1));
      await moveTo(old);
      await today.user("ada").send(2 * round + 1);
      await today.group("room").send("new", { channel: "news" });
      await old.group("room").send("old", { channel: "news" });
      assert.deepEqual(await take(client.channel("news"), 2), ["new", "old"]);
      await moveTo(today);
      mail.push(...await take(client, 1));
    }
    assert.deepEqual(mail, range(6));
    assert.equal((await take(today.feed("f").read(), 1))[0].value, "kept");

    await moveTo(old);
    await until(() => today.sessions.size === 0);
    assert.equal(await today.user("ada").abort("go away"), 1);
    assert.match((await client.closed).message, /go away/);
    assert.deepEqual(at.errors, []);
  },
);
