import assert from "node:assert/strict";
import { connect, createClient, serve } from "../../../mod.ts";
import { indexedDbStore } from "../../../store/indexeddb.ts";
import { inspectStore, sqliteStore } from "../../../store/sqlite.ts";
import { inspectValkeyStore, valkeyStore } from "../../../store/valkey.ts";
import { ANY_PORT, pair, take, test } from "../../support/pair.ts";

/** Never dialled: each mistake is refused first. */
const VALKEY = "valkeys://127.0.0.1:1";

async function assertRefused(mistakes) {
  for (const [wrong, right, use] of mistakes) {
    await assert.rejects(async () => await use({ [wrong]: 1 }), {
      name: "TypeError",
      message: new RegExp(`has no option "${wrong}"; the nearest is "${right}"$`),
    });
  }
}

test("an unknown option of a client, server or store is named, with the nearest known one", () =>
  assertRefused([
    ["authenticat", "authenticate", (options) => serve(ANY_PORT, options)],
    ["auth", "authenticate", (options) => serve(ANY_PORT, options)],
    ["onsession", "onSession", (options) => serve(ANY_PORT, options)],
    ["origin", "origins", (options) => serve(ANY_PORT, Object.create(options))],
    ["callsPerSec", "callsPerSecond", (rateLimit) => serve(ANY_PORT, { rateLimit })],
    ["clientCAs", "clientCaCerts", (tls) => serve(ANY_PORT, { tls })],
    ["credential", "credentials", (options) => connect(ANY_PORT, options)],
    ["ca", "caCerts", (tls) => connect(ANY_PORT, { tls })],
    ["heartbeat", "heartbeatMs", (options) => createClient(ANY_PORT, options)],
    ["survivePowerloss", "survivePowerLoss", (options) => sqliteStore("a.db", options)],
    ["identity", "identities", (options) => inspectStore("a.db", options)],
    ["replica", "replicas", (options) => valkeyStore(VALKEY, options)],
    ["ca", "caCerts", (tls) => valkeyStore(VALKEY, { tls })],
    ["keyPrefix", "prefix", (options) => inspectValkeyStore(VALKEY, options)],
    ["userId", "user", (options) => indexedDbStore("notes", options)],
  ]));

test("so is one of a feed, a send, a read or a call", async () => {
  await using t = await pair();
  const { server, client } = t;
  await assertRefused([
    ["ttl", "ttlMs", (options) => server.feed("f", options)],
    ["afer", "after", (options) => server.feed("f").append(1, options)],
    ["lsat", "last", (options) => server.feed("f").read(options)],
    ["ttl", "ttlMs", (options) => server.user("ada").send(1, options)],
    ["exept", "except", (options) => server.group("g").send(1, options)],
    ["singal", "signal", (options) => server.group("g").presence(options)],
    ["users", "user", (options) => server.listSessions(options)],
    ["timeout", "timeoutMs", (options) => server.shutdown(options)],
    ["keys", "key", (options) => server.setTls(options)],
    ["timeout", "timeoutMs", (options) => client.call("m", 1, options)],
    ["meta", "metadata", (options) => client.stream("m", 1, options).next()],
    ["afterCursor", "after", (options) => client.follow("m", 1, options).next()],
    ["overFlow", "overflow", (options) => client.channel("c", options)],
    ["maxMessage", "maxMessages", (options) => client.batches(options)],
    ["timeout", "timeoutMs", (options) => client.close(options)],
  ]);
  assert.deepEqual([server.state, client.state], ["serving", "connected"]);
});

test("a key of tls that asks for a check which is not made is refused on either side", async () => {
  for (const name of ["requestCert", "rejectUnauthorized", "checkServerIdentity", "crl"]) {
    for (const open of [serve, connect]) {
      await assert.rejects(open(ANY_PORT, { tls: { [name]: true } }), {
        name: "TypeError",
        message: new RegExp(`^tls has no option "${name}"`),
      });
    }
  }
});

test("a check on clients that is named but unset does not open the server", async () => {
  class Options {
    get authenticate() {
      return undefined;
    }
  }
  for (
    const [name, value, options] of [
      ["authenticate", "undefined", { authenticate: undefined }],
      ["authenticate", "undefined", new Options()],
      ["tls.clientCaCerts", "undefined", { tls: { clientCaCerts: undefined } }],
      ["tls.clientCaCerts", "null", { tls: { clientCaCerts: null } }],
      ["tls.clientCaCerts", '""', { tls: { clientCaCerts: "" } }],
    ]
  ) {
    await assert.rejects(async () => await (await serve(ANY_PORT, options)).shutdown(), {
      name: "TypeError",
      message: `${name} is ${value}; set it, or leave it out`,
    });
  }
});

test("a gap in middleware, which would skip those after it, is refused on either side", async () => {
  const pass = (_, next) => next();
  const withHole = Object.assign([pass], { 2: pass });
  for (const middleware of [[pass, undefined, pass], withHole]) {
    for (const open of [serve, connect]) {
      await assert.rejects(async () => (await open(ANY_PORT, { middleware })).shutdown(), {
        name: "TypeError",
        message: "middleware 1 is of type undefined; it must be a function",
      });
    }
  }
});

test("a method may pass its context as options, and close may be a signal's listener", async () => {
  const methods = { read: (_, context) => context.session.server.feed("f").read(context) };
  await using server = await serve(ANY_PORT, { methods });
  await server.feed("f").append("first");
  const client = createClient(server.url);
  assert.equal((await take(client.follow("read"), 1))[0].value, "first");
  await client.close("SIGINT");
  assert.equal(client.state, "closed");
});

test("options that were not awaited, a misspelt method and options for send are refused", async () => {
  await assert.rejects(serve(ANY_PORT, Promise.resolve({})), /not a value of type Promise/);
  await assert.rejects(serve(ANY_PORT, { rateLimit: new Map() }), /not a value of type Map/);
  class Options {
    lookUp() {}
    authenticat() {}
  }
  await assert.rejects(serve(ANY_PORT, new Options()), /has no option "authenticat"/);
  await assert.rejects(serve(ANY_PORT, new class extends Options {}()), /no option "authenticat"/);
  await using t = await pair();
  assert.throws(() => t.client.send(1, { channel: "private" }), /use session.channel/);
});

test("options that a class has as methods all count", async () => {
  class Options {
    #token = "sesame";
    healthPath = "/health";
    authenticate(token) {
      return token === this.#token;
    }
  }
  const { promise: lost, resolve } = Promise.withResolvers();
  await using server = await serve("ws://127.0.0.1:0", new Options());
  await assert.rejects(connect(server.url), /not accepted/);
  (await connect(server.url, Object.create({ credentials: "sesame", onLost: resolve }))).abort();
  assert.equal((await lost).reason, "aborted");
});
