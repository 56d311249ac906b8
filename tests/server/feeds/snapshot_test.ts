import assert from "node:assert/strict";
import { storesTest } from "../../support/cluster.ts";
import { eventually, take } from "../../support/pair.ts";

const next = async (reader) => (await reader.next()).value;

storesTest(
  "a snapshot comes with no cursor or in place of a gap, and nothing is missed",
  async ({ start }) => {
    const feed = (await start()).feed("f", { maxMessages: 2 });
    let taken = 0;
    const snapshot = async () => (await feed.append(`during ${++taken}`), taken);
    const reader = feed.read({ snapshot });
    const empty = await next(reader), first = await next(reader);
    assert.deepEqual([empty.snapshot, first.value], [1, "during 1"]);
    assert.deepEqual(await take(feed.read({ after: empty.cursor }), 1), [first]);
    const cursor = await feed.append("later");
    assert.deepEqual(await take(feed.read({ after: first.cursor, snapshot }), 1), [{
      cursor,
      value: "later",
    }]);
    for (const value of ["a", "b", "c"]) await feed.append(value);
    assert.deepEqual([(await next(reader)).snapshot, (await next(reader)).value], [2, "during 2"]);
    await feed.delete();
    assert.equal(
      (await next(feed.read({ after: cursor, snapshot: () => "gone" }))).snapshot,
      "gone",
    );
    // The feed that came after an empty snapshot may have expired since.
    assert.equal(
      (await next(feed.read({ after: empty.cursor, snapshot: () => "again" }))).snapshot,
      "again",
    );
  },
);

storesTest("a follow gets one snapshot, and goes on from its cursor", async ({ at, start }) => {
  let faults = 1, taken = 0;
  const snapshot = () => faults-- > 0 ? Promise.reject(new Error("the database is down")) : ++taken;
  const notes = async function* (_, { session, after, signal }) {
    for await (const item of session.server.feed("f").read({ after, signal, snapshot })) {
      yield item;
      if ("snapshot" in item) throw new Error("a fault right after the snapshot");
    }
  };
  const direct = (_, { session, after }) => session.server.feed("f").read({ after, snapshot });
  const server = await start({ methods: { notes, direct }, onCallError() {} });
  await server.feed("f").append("old");
  const client = await at.connect();
  for (const [index, method] of ["notes", "direct"].entries()) {
    const follow = client.follow(method);
    assert.equal((await next(follow)).snapshot, index + 1);
    const cursor = await server.feed("f").append("new");
    assert.deepEqual(await take(follow, 1), [{ cursor, value: "new" }]);
  }
  await assert.rejects(
    next(server.feed("f").read({ snapshot: [] })),
    /snapshot must be a function/,
  );
  await assert.rejects(next(server.feed("f").read({ snapshot, last: 1 })), /cannot go with last/);
});

storesTest(
  "a reader that rests on an empty snapshot misses no feed that comes and goes",
  async (given) => {
    const feed = (await given.start()).feed("f", { ttlMs: 300 });
    const reader = feed.read({ snapshot: () => "state" });
    await next(reader);
    await feed.append(1);
    await eventually(async () => (await feed.inspect()).state === "missing");
    await feed.append(2);
    assert.deepEqual([(await next(reader)).value, (await next(reader)).value], [1, 2]);
    await reader.return();
  },
);
