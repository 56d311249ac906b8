/** The first moments of a stored session or server, when its parts could disagree. */
import assert from "node:assert/strict";
import { serve } from "../../mod.ts";
import { writeWelcome } from "../../session/handshake.ts";
import { ANY_PORT, KiB, pattern, range, take, test } from "../support/pair.ts";
import { beforeCommits, sendAll, site } from "../support/site.ts";
import { endOfTurn } from "../support/steady_clock.ts";
import { lastWords, TERMS } from "../support/wire.ts";

test("a client whose link is cut just after the welcome goes on spooling", async () => {
  await using at = site();
  using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  at.route(`tcp://127.0.0.1:${listener.addr.port}`);
  const hungUp = listener.accept().then(async (conn) => {
    at.proxy.refuse();
    await conn.write(writeWelcome(TERMS));
    await conn.closeWrite();
    await lastWords(conn);
    conn.close();
  });
  // The link goes while the client is committing the welcome.
  const store = beforeCommits(at.store("client"), async () => at.proxy.accepted && await hungUp);
  const client = await at.connect({ store, windowBytes: 64 * KiB, startOffline: true });
  await hungUp;
  const messages = range(200).map((number) => [number, pattern(4 * KiB)]);
  for (const message of messages) await client.send(message);
  assert.equal(client.state, "connecting");

  const server = await at.serve();
  assert.deepEqual(await take(await server.next(), 200), messages);
});

test("no handler runs before serve has resolved, though sessions are in the store", async () => {
  await using at = site();
  const first = await at.serve({ store: at.store("server") });
  const [kept, lost] = [await at.connect(), await at.connect()];
  const [, lostPeer] = [await first.next(), await first.next()];
  await sendAll(lostPeer, ["never read"]);
  lostPeer.abort();
  await lost.closed;
  await first.shutdown();

  const errors = [];
  const losses = [];
  const server = await serve(ANY_PORT, {
    store: at.store("server"),
    onSession: (session) => server.group("g").add(session),
    onLost: (_, session) => losses.push([session.id, server.url]),
    onError: (error) => errors.push(error),
  });
  try {
    await endOfTurn();
    assert.deepEqual(errors, []);
    assert.deepEqual(await server.group("g").members(), [kept.id]);
    assert.deepEqual(losses, [[lost.id, server.url]]);
  } finally {
    await server.shutdown();
  }
});

test("onLost can connect again under the same name, however soon the session was lost", async () => {
  await using at = site();
  const options = { store: at.store("client") };
  const first = await at.connect({ ...options, startOffline: true });
  await first.send(pattern(2 * KiB));
  await first.suspend();
  await at.serve({ maxMessageBytes: KiB });
  const next = Promise.withResolvers();
  const lost = await at.connect({ ...options, onLost: () => next.resolve(at.connect(options)) });
  assert.equal((await lost.closed).reason, "refused");
  assert.notEqual((await next.promise).id, first.id);
});

test("a lost session's messages are offered at each start, though a newer session exists", async () => {
  await using at = site();
  const options = { store: at.store("client") };
  const server = await at.serve();
  const replaced = Promise.withResolvers();
  const onLost = (_, old) => {
    const replacing = old.suspend().then(() => at.connect(options));
    replaced.resolve(replacing);
    return replacing;
  };
  const first = await at.connect({ ...options, onLost });
  const peer = await server.next();
  await Promise.all([first.send("undelivered"), peer.send("unread"), peer.flush()]);
  peer.abort();
  await (await replaced.promise).suspend();
  const offered = [];
  await at.connect({ ...options, onLost: (_, session) => offered.push(session.id) });
  assert.deepEqual(offered, [first.id]);
});
