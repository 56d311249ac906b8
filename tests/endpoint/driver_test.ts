import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { encode } from "../../codec/encode.ts";
import { FrameType } from "../../codec/frame.ts";
import { realRuntime } from "../../endpoint/runtime.ts";
import { MAX_EARLY_BYTES } from "../../limits.ts";
import { serveOn } from "../../server/serve.ts";
import { Scheduler } from "../../session/link/scheduler.ts";
import { ANY_PORT, range, reaches, stage, take, test, until } from "../support/pair.ts";
import { endOfTurn, SteadyClock } from "../support/steady_clock.ts";
import { answerTo, dataFrame, dial, frame, hello, join, OPENING } from "../support/wire.ts";

test("sessions that share a timer each run their listeners in their own async context", async () => {
  using clock = new SteadyClock();
  await using t = await stage({}, {}, clock);
  const scope = new AsyncLocalStorage(), seen = [];
  const options = { heartbeatMs: 160, resumeTimeoutMs: 50, onLost() {} };
  const clients = await Promise.all(["ada", "bob", "eve"].map(async (user) => {
    const { client } = await scope.run(user, () => t.join(options));
    client.addEventListener("statechange", () => seen.push([user, scope.getStore()]));
    return client;
  }));
  t.proxy.silence({ newLinks: true });
  await Promise.all(clients.map((client) => reaches(client, "closed")));
  assert.equal(seen.length, 6);
  assert.deepEqual(seen.filter(([user, context]) => user !== context), []);
});

test("frames that come before the server has authenticated are kept for the session", async () => {
  const admitted = Promise.withResolvers(), asked = Promise.withResolvers();
  await using t = await stage({ authenticate: () => (asked.resolve(), admitted.promise) });
  using conn = await dial(t.server);
  const message = dataFrame({ lane: 0, offset: 0, first: 0, count: 1 }, encode("early"));
  await conn.write(join(hello(), OPENING, message));
  await asked.promise;
  admitted.resolve(true);
  await until(() => t.accepted.size === 1);
  assert.equal((await t.accepted.get("by-hand").messages().next()).value, "early");
});

test("a client that floods the server during its handshake is dropped, with the cause", async () => {
  const events = [], admitted = Promise.withResolvers();
  await using t = await stage({
    authenticate: () => admitted.promise,
    onEvent: (event) => events.push(event),
  });
  const pings = range(MAX_EARLY_BYTES.server / 64).map(() => frame(FrameType.PING));
  assert.equal(await answerTo(t.server, join(hello(), ...pings)), "");
  await until(() => events.length > 0);
  assert.match(events[0].cause, /over 65,536 bytes before the handshake's end/);
  admitted.resolve(true);
});

test("a client that has sent ahead and hung up is let go of when it is refused", async () => {
  const verdict = Promise.withResolvers(), closed = Promise.withResolvers();
  const link = {
    peer: {},
    start: (owner) => link.owner = owner,
    write: () => false,
    close: closed.resolve,
  };
  await using _server = await serveLinks([link], {
    authenticate: () => verdict.promise,
    handshakeTimeoutMs: Infinity,
  });
  const bytes = join(hello(), OPENING);
  link.owner.received(bytes, bytes.length);
  await endOfTurn();
  link.owner.ended();
  verdict.resolve(false);
  await closed.promise;
});

test("a link that fails as it is welcomed leaves its session waiting for another", async () => {
  const opened = Promise.withResolvers();
  const link = {
    peer: {},
    start: (owner) => link.owner = owner,
    write: () => void link.owner.writeFailed(new Error("it has closed")),
    close: () => link.owner.ended(),
  };
  await using _server = await serveLinks([link], { onSession: opened.resolve });
  link.owner.received(hello(), hello().length);
  const session = await opened.promise;
  assert.equal(session.state, "reconnecting");
  session.abort();
});

test("a link whose write throws holds up no other", async () => {
  await using t = await stage();
  const members = await Promise.all(range(4).map(() => t.join()));
  const group = t.server.group("all");
  for (const { peer } of members) await group.add(peer);
  let pulls = 0;
  const { pull } = Scheduler.prototype;
  Scheduler.prototype.pull = function (...args) {
    if (++pulls === 2) throw new Error("a fault");
    return pull.apply(this, args);
  };
  try {
    group.send("to all");
    const heard = await Promise.all(members.map(({ client }) => take(client, 1)));
    assert.deepEqual(heard.flat(), Array(4).fill("to all"));
    assert.ok(pulls > 2);
  } finally {
    Scheduler.prototype.pull = pull;
  }
});

/** A server whose only links are these. */
async function serveLinks(links, options) {
  let acceptor;
  const listen = (url, _options, given) => (acceptor = given, { url: url.href, close() {} });
  const server = await serveOn({ ...realRuntime, transport: { listen } }, ANY_PORT, options);
  for (const link of links) acceptor.link(link);
  return { [Symbol.asyncDispose]: () => server.shutdown({ timeoutMs: 0 }) };
}
