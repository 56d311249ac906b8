/** Each kind of load. It drives both ends of a session, and checks all that arrives. */
import assert from "node:assert/strict";
import { RemoteError } from "../../mod.ts";
import { aborted, pattern, range, rejection, take } from "../support/pair.ts";

const BYTES = pattern(200_000);
/** Long enough for a slow reader, and short enough that feeds stop piling up within the warm-up. */
const FEED_TTL_MS = 20_000;

export const METHODS = {
  /** A call that ran twice, or not at all, shows in the count. */
  count: (_, { session }) => session.runs = (session.runs ?? 0) + 1,
  fail(message) {
    throw new RemoteError(message, "expected");
  },
  wait: (_, { signal }) => aborted(signal),
  async *double(numbers) {
    for await (const n of numbers) yield 2 * n;
  },
  feed: (name, { session, after, signal }) => session.server.feed(name).read({ after, signal }),
  async *endless() {
    for (let n = 0;; n++) yield { n, body: BYTES.subarray(0, 20_000) };
  },
};

/** Mostly small, and now and then large enough to be split. */
function draw(random, count) {
  return range(count).map((n) => {
    const length = Math.floor(random() * (random() < 0.02 ? BYTES.length - count : 200));
    return { n, tag: random(), body: BYTES.subarray(n, n + length) };
  });
}

async function deliver(from, to, values) {
  async function write() {
    for (const [n, value] of values.entries()) {
      await (n % 8 ? void from.send(value) : from.send(value));
    }
    await from.flush();
  }
  const [got] = await Promise.all([take(to, values.length), write()]);
  assert.deepEqual(got, values);
}

export async function messages({ client, peer }, random, totals) {
  await Promise.all([
    deliver(client, peer, draw(random, 30)),
    deliver(peer, client, draw(random, 30)),
  ]);
  totals.messages += 60;
}

/** Each has a new name, so that a session which remembers finished channels grows. */
export async function channel({ client, peer }, random, totals) {
  const name = `channel ${random()}`;
  const ends = [client.channel(name), peer.channel(name)];
  const values = draw(random, 10);
  await Promise.all(ends.map(async (end) => {
    for (const value of values) end.send(value);
    assert.deepEqual((await Promise.all([Array.fromAsync(end), end.end()]))[0], values);
  }));
  totals.messages += 2 * values.length;
}

export async function lossyChannel({ client, peer }, random, totals) {
  const name = `lossy ${random()}`;
  const [from, to] = [client.channel(name, { overflow: "drop-oldest" }), peer.channel(name)];
  const values = range(40).map((n) => ({ n, body: BYTES.subarray(n, n + 4000) }));
  for (const value of values) from.send(value);
  const [got] = await Promise.all([
    Array.fromAsync(to),
    Array.fromAsync(from),
    from.end(),
    to.end(),
  ]);
  const arrived = new Set(got.map(({ n }) => n));
  assert.deepEqual(got, values.filter(({ n }) => arrived.has(n)));
  assert.deepEqual([from.dropped, to.dropped], [40 - got.length, 40 - got.length]);
  totals.messages += got.length;
}

export async function calls({ client, peer }, random, totals) {
  for (const [caller, callee] of [[client, peer], [peer, client]]) {
    const before = callee.runs ?? 0;
    const results = await Promise.all(range(10).map(() => caller.call("count")));
    assert.deepEqual(results, range(10).map((n) => before + n + 1));
  }
  const message = `failure ${random()}`;
  assert.equal((await rejection(client.call("fail", message))).message, message);
  assert.equal((await rejection(client.call("wait", 0, { timeoutMs: 2 }))).name, "TimeoutError");
  totals.calls += 22;
}

export async function streams({ client }, random, totals) {
  const numbers = range(20).map(random);
  const doubled = await Array.fromAsync(client.stream("double", ReadableStream.from(numbers)));
  assert.deepEqual(doubled, numbers.map((n) => 2 * n));
  assert.deepEqual((await take(client.stream("endless"), 3)).map(({ n }) => n), range(3));
  totals.streams += 2;
}

export async function batches({ client, peer }, random, totals) {
  const name = `batches ${random()}`;
  const [from, to] = [client.channel(name), peer.channel(name)];
  const values = draw(random, 20);
  const [got] = await Promise.all([
    Array.fromAsync(to.batches({ maxMessages: 7 })),
    Array.fromAsync(from),
    from.sendAll(values).then(() => from.end()),
    to.end(),
  ]);
  assert.deepEqual(got.flat(), values);
  totals.messages += values.length;
}

/** Each feed has a new name, and either expires or is deleted. */
export async function feed({ client, peer }, random, totals) {
  const name = `feed ${random()}`;
  const feed = peer.server.feed(name, { ttlMs: FEED_TTL_MS });
  const { signal } = feed;
  const values = draw(random, 10);
  async function write() {
    for (const value of values) await feed.append(value);
    await feed.end();
  }
  const [got] = await Promise.all([Array.fromAsync(client.follow("feed", name)), write()]);
  assert.deepEqual([got.map(({ value }) => value), signal.aborted], [values, true]);
  if (random() < 0.5) await feed.delete();
  totals.feeds++;
}

/** Half of it waits in the mailbox for a `createClient`, which then sends it all back. */
export async function mail(server, start, random, totals) {
  const user = server.user(`device ${random()}`);
  const room = server.group(`hall ${random()}`);
  const presence = room.presence();
  assert.deepEqual((await presence.next()).value.joined, []);
  const values = draw(random, 6).map(({ n, tag }) => ({ n, tag }));
  for (const value of values.slice(0, 3)) await user.send(value);

  const linked = Promise.withResolvers();
  const client = start({ credentials: user.name, onSession: linked.resolve });
  const { id } = await linked.promise;
  const peer = [...server.sessions].find((session) => session.id === id);
  await room.add(peer);
  assert.deepEqual((await presence.next()).value.joined, [user.name]);
  assert.equal((await take(server.listSessions({ user: user.name }), 2)).length, 1);
  for (const value of values.slice(3)) await user.send(value);

  const echoed = Array.fromAsync(peer);
  for await (const value of client.messages()) {
    await client.send(value);
    if (value.n === values.length - 1) break;
  }
  await client.close();
  assert.deepEqual(await echoed, values);
  assert.deepEqual((await presence.next()).value.left, [user.name]);
  await presence.return();
  totals.letters += values.length;
}

export async function broadcasts(group, members, random, totals) {
  const values = draw(random, 5);
  async function write() {
    for (const value of values) assert.equal(await group.send(value), members.length);
  }
  const read = async ({ client }) => assert.deepEqual(await take(client, values.length), values);
  await Promise.all([write(), ...members.map(read)]);
  totals.broadcasts += values.length;
}
