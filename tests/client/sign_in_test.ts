/** A client whose credentials are refused, or come to stand for someone else. */
import assert from "node:assert/strict";
import { decode } from "../../codec/decode.ts";
import { createClient, RefusedError } from "../../mod.ts";
import { connectOn } from "../../client/connect.ts";
import { realRuntime } from "../../endpoint/runtime.ts";
import { BY_NAME, clientsTest, recording, storesTest } from "../support/cluster.ts";
import { handedBack, range, reaches, rejection, sleep, take, until } from "../support/pair.ts";
import { beforeCommits, sendAll } from "../support/site.ts";

clientsTest("onRefused pauses a client, and everything keeps its order", async (given) => {
  const got = [], asked = [], signedIn = Promise.withResolvers();
  let isValid = true;
  const server = await given.start({
    authenticate: () => isValid,
    onSession: recording(got),
    methods: { ping: () => "pong" },
  });
  await using client = given.open({ onRefused: (error) => (asked.push(error), signedIn.promise) });
  const [session, heard] = [await server.next(), take(client.messages(), 1)];
  await reaches(client, "connected");
  isValid = false;
  given.at.proxy.cut();
  await sendAll(client, range(5));
  await until(() => asked.length > 0);
  const call = client.call("ping");
  client.reconnect();
  await client.send(5);
  await session.send("news");
  isValid = true;
  signedIn.resolve();
  await client.flush();
  await until(() => got.length === 6);
  assert.deepEqual([got, await call, await heard], [range(6), "pong", ["news"]]);
  assert.deepEqual([asked.map((error) => error instanceof RefusedError), given.at.errors], [
    [true],
    [],
  ]);
  assert.deepEqual([...server.sessions], [session]);
});

clientsTest("a pause outlasts its session, and asks once", async ({ start, open }) => {
  const got = [], signedIn = Promise.withResolvers();
  let isValid = true, asked = 0, losses = 0;
  await start({ authenticate: () => isValid, onSession: recording(got) });
  await using client = open({
    resumeTimeoutMs: 200,
    onRefused: () => (asked++, signedIn.promise),
    onLost: () => losses++,
  });
  await reaches(client, "connected");
  isValid = false;
  client.reconnect();
  await sendAll(client, range(3));
  await until(() => losses === 1);
  await client.send(3);
  isValid = true;
  signedIn.resolve();
  await until(() => got.length === 4);
  assert.deepEqual([got, asked], [range(4), 1]);
}, ["memory"]);

for (const how of ["rejects", "is cut short by a close"]) {
  clientsTest(`when onRefused ${how}, the messages are handed back`, async ({ start, open }) => {
    const asked = Promise.withResolvers(),
      answer = Promise.withResolvers(),
      lost = Promise.withResolvers();
    await start({ authenticate: () => false });
    await using client = open({
      onRefused: () => (asked.resolve(), answer.promise),
      onLost: (error) => lost.resolve(handedBack(error)),
    });
    await Promise.all([client.send(1), asked.promise]);
    if (how === "rejects") answer.reject(new Error("cancelled"));
    else assert.equal((await rejection(client.close())).unacknowledged.length, 1);
    assert.deepEqual([await lost.promise, client.state], [[1], "closed"]);
  }, ["memory"]);
}

clientsTest("a send that was waiting at a refusal resolves, and is handed back", async (given) => {
  const lost = Promise.withResolvers();
  const server = await given.start({ windowBytes: 1_000, onLost() {} });
  await using client = given.open({ onLost: (error) => lost.resolve(handedBack(error)) });
  await reaches(client, "connected");
  const values = range(10).map((number) => `${number}`.repeat(500));
  const sending = sendAll(client, values);
  await server.abortSession((await server.next()).id);
  await sending;
  assert.equal((await lost.promise).at(-1), values.at(-1));
});

clientsTest("a token that is stale for a moment costs no session", async ({ at, start, open }) => {
  const got = [];
  let staleFor = 0;
  const server = await start({
    authenticate: (token) => token === "fresh",
    onSession: recording(got),
  });
  await using client = open({ credentials: () => staleFor-- > 0 ? "stale" : "fresh" });
  const session = await server.next();
  await reaches(client, "connected");
  staleFor = 2;
  client.reconnect();
  await client.send(1);
  await until(() => got.length > 0);
  assert.deepEqual([[...server.sessions], staleFor, at.errors], [[session], -1, []]);
});

storesTest("credentials that stay wrong end the session at the last try", async ({ at, start }) => {
  let tries = 0;
  const server = await start({ authenticate: () => tries++ === 0 });
  const client = await at.connect({ credentials: () => "token" });
  const session = await server.next();
  client.reconnect();
  assert.deepEqual([(await session.closed).reason, (await client.closed).reason, tries], [
    "refused",
    "refused",
    6,
  ]);
}, ["memory"]);

clientsTest("a user who is promoted goes on in a new session, in order", async (given) => {
  const got = [], roles = [];
  let role = "member";
  await given.start({
    authenticate: (name) => ({ name, role }),
    userOf: ({ name }) => name,
    methods: { role: (_, { session }) => session.identity.role },
    async onSession(session) {
      roles.push(session.identity.role);
      for await (const number of session) await sleep(2).then(() => got.push(number));
    },
    onError() {},
  });
  await using client = given.open({ credentials: "ada" });
  await sendAll(client, range(50));
  assert.equal(await client.call("role"), "member");
  role = "admin";
  client.reconnect();
  const call = client.call("role");
  await sendAll(client, range(60).slice(50));
  assert.equal(await call, "admin");
  await until(() => got.length >= 60);
  assert.deepEqual([got, roles, given.at.errors], [range(60), ["member", "admin"], []]);
});

for (const fate of ["lost", "kept"]) {
  clientsTest(
    `one user's message is not sent as another's when the session is ${fate}`,
    async (given) => {
      const got = [], lost = Promise.withResolvers();
      let name = "ada";
      const server = await given.start({
        ...BY_NAME,
        onSession: recording(got),
        methods: { ping() {} },
      });
      await using client = given.open({
        credentials: () => name,
        onLost: (error) => error.unacknowledged.length > 0 && lost.resolve(handedBack(error)),
      });
      await reaches(client, "connected");
      name = "bob";
      given.at.proxy.refuse();
      given.at.proxy.cut();
      await reaches(client, "reconnecting");
      await client.send("private");
      const call = rejection(client.call("ping"));
      if (fate === "lost") {
        await server.shutdown({ timeoutMs: 0 });
        await given.start({ ...BY_NAME, store: undefined, onSession: recording(got) });
      }
      given.at.proxy.restore();
      assert.deepEqual([await lost.promise, (await call).outcome], [["private"], "not-started"]);
      await client.send("mine");
      await until(() => got.length > 0);
      assert.deepEqual(got, ["bob:mine"]);
    },
  );
}

clientsTest("one user's loops and follows do not go on as another's", async ({ start, open }) => {
  let name = "ada";
  const methods = { news: (_, { session, signal }) => session.server.feed("f").read({ signal }) };
  const server = await start({ ...BY_NAME, methods });
  await using client = open({ credentials: () => name, onLost() {} });
  const loops = [client.messages(), client.follow("news")].map((loop) => rejection(loop.next()));
  const first = await server.next();
  await reaches(client, "connected");
  name = "bob";
  first.abort();
  for (const error of await Promise.all(loops)) assert.match(error.message, /another user's/);
}, ["memory"]);

clientsTest("a deploy that adds userOf changes nobody's user", async ({ at, start, open }) => {
  const got = [];
  const old = await start({ authenticate: BY_NAME.authenticate });
  await using client = open({ credentials: "ada" });
  await reaches(client, "connected");
  at.proxy.refuse();
  await old.shutdown();
  await client.send(1);
  await start({ ...BY_NAME, onSession: recording(got) });
  await until(() => got.length > 0);
}, ["memory"]);

storesTest(
  "a message is stored with its user's tag, though its session has had no link",
  async (given) => {
    const { at, start } = given;
    await start(BY_NAME);
    const lost = Promise.withResolvers();
    const options = { credentials: "ada", resumeTimeoutMs: 50, onLost: lost.resolve };
    const commits = [];
    const store = beforeCommits(
      at.store("client"),
      (key, { records }) => commits.push([key, records]),
    );
    await using client = createClient(at.proxy.url, { ...options, store });
    await reaches(client, "connected");
    at.proxy.refuse();
    at.proxy.cut();
    await lost.promise;
    await client.send("private");
    const records = commits.filter(([key]) => key === commits.at(-1)[0]).flatMap(([, all]) => all);
    assert.match(decode(new Map(records).get("session")).userTag, /\w/);
  },
  ["memory"],
);

storesTest(
  "a device whose clock is set asks the server before it gives up a session",
  async (given) => {
    const { at, start } = given;
    await start({ resumeTimeoutMs: 300_000 });
    const first = await at.connect({ store: at.store("client") });
    await first.suspend();
    const clock = { ...realRuntime.clock, date: () => Date.now() + 600_000 };
    await using second = await connectOn({ ...realRuntime, clock }, at.proxy.url, {
      store: at.store("client"),
    });
    assert.deepEqual([second.id, second.state], [first.id, "connected"]);
  },
);

storesTest(
  "a session that is draining hands nothing to one that is another user's",
  async (given) => {
    const { at, start } = given;
    const got = [], lost = Promise.withResolvers(), finished = Promise.withResolvers();
    let name = "ada";
    const methods = { slow: () => finished.promise, ping() {} };
    const old = await start({ ...BY_NAME, methods });
    await using client = createClient(at.proxy.url, {
      credentials: () => name,
      onLost: (error) => error.unacknowledged.length > 0 && lost.resolve(handedBack(error)),
    });
    const slow = client.call("slow");
    await client.send("private");
    await client.call("ping");
    const stopped = old.shutdown();
    await start({ ...BY_NAME, methods, onSession: recording(got) });
    name = "bob";
    await assert.rejects(client.call("ping"), /another user's/);
    await client.call("ping");
    finished.resolve();
    await Promise.all([slow, stopped]);
    assert.deepEqual([await lost.promise, got], [["private"], []]);
  },
  ["memory"],
);

storesTest("what onRefused throws is the cause of the loss", async ({ at, start }) => {
  await start({ authenticate: () => false });
  const cause = new Error("no form");
  const client = await at.connect({ startOffline: true, onRefused: () => Promise.reject(cause) });
  assert.equal((await client.closed).cause, cause);
}, ["memory"]);
