/** What the feeds and mailboxes of every store must do. */
import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { FEED_MESSAGE_COST, LETTER_COST } from "../../server_limits.ts";
import { partitionOf } from "../../store/valkey/partitions.ts";
import { eventually, range, until } from "./pair.ts";
import { bytes } from "./store_conformance.ts";

const RULE = { maxMessages: Infinity, maxBytes: Infinity, ttlMs: 600_000 };
const ROOMY = { maxBytes: Infinity, maxTotalBytes: Infinity };
const text = (data) => new TextDecoder().decode(data);
const write = (messages, more) => ({ messages: messages.map(bytes), rule: RULE, ...more });
const textsOf = (page) => page.after ? page.messages.map((message) => text(message.bytes)) : "gap";
const post = (logs, user, texts, { ttlMs = 600_000, ...limits } = {}) =>
  logs.post(user, texts.map((each) => ({ bytes: bytes(each), ttlMs })), { ...ROOMY, ...limits });
/** In a cluster, the limit of all mailboxes is a partition's. */
const usersOfOnePartition = (count) =>
  range(1_000).map((at) => `u${at}`).filter((user) => partitionOf(user) === 0).slice(0, count);
const update = (logs, user, parts, limits = ROOMY) =>
  logs.update(user, { acknowledged: [], expired: [], cursors: [], left: [], ...parts }, limits);

async function owed(logs, user, member, after = 0) {
  const page = await logs.read(user, member, after, Infinity);
  return page.letters?.map((letter) => text(letter.bytes)) ?? page;
}

/** `setUp` gives two users of one empty store, `a` and `b`, and cleans up when disposed of. */
export function logConformance(name, setUp, ignore = false, define = Deno.test) {
  const test = (behaviour, body) =>
    define(`${name}: ${behaviour}`, { ignore }, async () => {
      await using fixture = await setUp();
      await body(fixture.a, fixture.b);
    });

  test("a feed keeps what its rule says, and any cursor reads on or finds a gap", async (a, b) => {
    const sizes = fc.array(fc.oneof(fc.nat(40), fc.nat(9_000)), { minLength: 1, maxLength: 12 });
    const limit = (most) => fc.option(fc.integer({ min: 1, max: most }), { nil: Infinity });
    let feeds = 0;
    const property = fc.asyncProperty(
      fc.string({ unit: "grapheme" }),
      fc.record({ maxMessages: limit(30), maxBytes: limit(40_000) }),
      fc.array(sizes, { minLength: 1, maxLength: 8 }),
      async (suffix, limits, batches) => {
        const name = `${feeds++}}${suffix}`;
        const all = [];
        for (const [index, batch] of batches.entries()) {
          const texts = batch.map((size, at) => `${all.length + at}`.padEnd(size));
          // Only the first write's rule counts.
          const rule = index === 0 ? { ...RULE, ...limits } : RULE;
          const { last } = await [a, b][index % 2].feeds.write(name, write(texts, { rule }));
          for (const each of texts) {
            all.push({ each, cursor: { sequence: all.length + 1, stamp: last.stamp } });
          }
          assert.equal(last.sequence, all.length);
        }
        const from = (start) => all.slice(start).map(({ each }) => each);
        let base = Math.max(0, all.length - limits.maxMessages);
        while (base < all.length - 1 && from(base).join("").length > limits.maxBytes) base++;
        const read = async (start) => textsOf(await b.feeds.read(name, start, Infinity));
        assert.deepEqual(await read("first"), base === 0 ? from(0) : "gap");
        assert.deepEqual(await read(Infinity), from(base));
        assert.deepEqual(await read(2), from(Math.max(base, all.length - 2)));
        for (const { cursor } of all) {
          const expected = cursor.sequence < base ? "gap" : from(cursor.sequence);
          assert.deepEqual(await read(cursor), expected);
        }
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 40 });
  });

  test("a feed's page stops at its limit, and gives the cursor of each message", async (a) => {
    const first = await a.feeds.write("f", write(["a", "b"]));
    const second = await a.feeds.write("f", write(["c", "d"]));
    const page = await a.feeds.read("f", "first", 2 * (1 + FEED_MESSAGE_COST) + 1);
    const stamps = [first, first, second].map(({ last }) => last.stamp);
    assert.deepEqual(page.messages.map(({ stamp }) => stamp), stamps);
    assert.deepEqual(page.head.last, second.last);
    assert.ok(page.head.expiresInMs > 0 && page.head.expiresInMs <= RULE.ttlMs);
    assert.deepEqual(textsOf(await a.feeds.read("f", "first", 0)), []);
    for (const wrong of [{ sequence: 5 }, { stamp: "other" }]) {
      assert.equal(textsOf(await a.feeds.read("f", { ...second.last, ...wrong }, 99)), "gap");
    }
  });

  test("a write with `after` needs that to be the last message", async (a, b) => {
    const { last } = await a.feeds.write("f", write(["a"], { after: null }));
    for (const after of [null, { ...last, stamp: "other" }, { ...last, sequence: 2 }]) {
      assert.equal(await b.feeds.write("f", write(["x"], { after })), "conflict");
    }
    assert.equal(await b.feeds.write("none", write(["x"], { after: last })), "conflict");
    await b.feeds.write("f", write(["b"], { after: last }));
    assert.deepEqual(textsOf(await a.feeds.read("f", "first", 999)), ["a", "b"]);
  });

  test("a feed that has ended keeps its ending and takes no more", async (a, b) => {
    await a.feeds.write("f", write([], { ending: bytes("why") }));
    assert.equal(await b.feeds.write("f", write(["late"])), "ended");
    const page = await b.feeds.read("f", 1, 999);
    assert.deepEqual([textsOf(page), text(page.head.ending)], [[], "why"]);
  });

  test("a deletion stops earlier writers and cursors, and frees the name", async (a, b) => {
    const { last, era } = await a.feeds.write("f", write(["old"]));
    const { id } = (await a.feeds.read("f", 1, 0)).head;
    await b.feeds.delete("f", 60_000);
    assert.equal((await a.feeds.read("f", last, 999)).head, undefined);
    assert.equal(await a.feeds.write("f", write(["late"], { era })), "ended");
    const again = await b.feeds.write("f", write(["new"]));
    assert.equal(await a.feeds.write("f", write(["late"], { era })), "ended");
    await b.feeds.write("f", write(["newer"], { era: again.era }));
    const page = await a.feeds.read("f", last, 999);
    assert.deepEqual([textsOf(page), page.head.id === id], ["gap", false]);
    assert.deepEqual(textsOf(await a.feeds.read("f", "first", 999)), ["new", "newer"]);
  });

  test("a feed expires whole, and its writer may start another", async (a) => {
    const rule = { ...RULE, ttlMs: 5 };
    const { last, era } = await a.feeds.write("f", write(["x".repeat(20_000)], { rule }));
    await eventually(async () => !(await a.feeds.read("f", 1, 0)).head);
    await a.feeds.write("f", write(["new"], { era }));
    assert.ok((await a.feeds.sweep?.() ?? Infinity) > 1000);
    assert.equal(textsOf(await a.feeds.read("f", last, 999)), "gap");
    assert.deepEqual(textsOf(await a.feeds.read("f", "first", 999)), ["new"]);
  });

  test("a watcher hears of each write to its log", async (a, b) => {
    const seen = [];
    const stops = [
      b.feeds.watch("x", async () => seen[0] = (await b.feeds.read("x", 1, 0)).head?.last.sequence),
      b.mailboxes.watch("x", async () => seen[1] = await owed(b.mailboxes, "x", "m")),
    ];
    await b.mailboxes.join("x", "m");
    await a.feeds.write("x", write(["a"]));
    await post(a.mailboxes, "x", ["hello"]);
    await until(() => seen[0] === 1 && seen[1]?.[0] === "hello");
    await a.feeds.delete("x", 60_000);
    await until(() => seen[0] === undefined);
    for (const stop of stops) stop();
  });

  test("a letter is owed to those who joined before its acknowledgement", async (a, b) => {
    const step = fc.record({
      kind: fc.constantFrom("post", "post", "join", "leave", "queue", "acknowledge"),
      member: fc.constantFrom("x", "y", "z"),
      pick: fc.nat(),
    });
    let users = 0;
    const property = fc.asyncProperty(
      fc.array(step, { maxLength: 40, size: "max" }),
      async (steps) => {
        const user = `${users++}:{user}`;
        /** For each member, what it has yet to queue, and its cursor. */
        const members = new Map();
        const waiting = new Map();
        for (const [index, { kind, member, pick }] of steps.entries()) {
          const logs = [a, b][index % 2].mailboxes;
          if (kind === "post") {
            assert.deepEqual(await post(logs, user, [`${index}`]), ["stored"]);
            waiting.set(`${index}`, undefined);
            for (const { due } of members.values()) due.push(`${index}`);
          } else if (kind === "join") {
            await logs.join(user, member);
            if (!members.has(member)) members.set(member, { due: [...waiting.keys()], cursor: 0 });
          } else if (kind === "leave") {
            await update(logs, user, { left: [member] });
            members.delete(member);
          } else if (kind === "queue" && members.has(member)) {
            const { letters, through } = await logs.read(
              user,
              member,
              members.get(member).cursor,
              9e9,
            );
            for (const { number, bytes } of letters) {
              if (waiting.has(text(bytes))) waiting.set(text(bytes), number);
            }
            await update(logs, user, { cursors: [[member, through]] });
            members.set(member, { due: [], cursor: through });
          } else if (kind === "acknowledge") {
            const known = [...waiting].filter(([, number]) => number);
            const [letter, number] = known[pick % known.length] ?? [];
            if (waiting.delete(letter)) {
              await update(logs, user, { acknowledged: [number, number] });
            }
          }
          const { due = "not-a-member", cursor } = members.get(member) ?? {};
          assert.deepEqual(await owed(logs, user, member, cursor), due);
        }
        await a.mailboxes.join(user, "last");
        const { letters } = await a.mailboxes.read(user, "last", 0, Infinity);
        const acknowledged = letters.map(({ number }) => number);
        await update(a.mailboxes, user, { acknowledged, left: ["x", "y", "z", "last"] });
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 30 });
    // Nothing is left of them.
    const maxTotalBytes = 1 + LETTER_COST;
    await a.mailboxes.join("u", "member");
    assert.deepEqual(await post(a.mailboxes, "u", ["a"], { maxTotalBytes }), ["stored"]);
  });

  test("a mailbox has a limit, and so do all together", async ({ mailboxes }) => {
    const limits = { maxBytes: 2 * (1 + LETTER_COST), maxTotalBytes: 2000 };
    const [a, b, c] = usersOfOnePartition(3);
    const results = await post(mailboxes, a, ["1", "22", "3", "4"], limits);
    assert.deepEqual(results, ["stored", "mailbox-full", "stored", "mailbox-full"]);
    // The last eighth is for users who have a session, and the last quarter for small mailboxes.
    assert.deepEqual(await post(mailboxes, b, ["x".repeat(1000)], limits), ["all-full"]);
    assert.deepEqual(await post(mailboxes, b, ["x".repeat(900)], limits), ["stored"]);
    assert.deepEqual(await post(mailboxes, c, ["1"], limits), ["all-full"]);
    for (const user of [b, c]) await mailboxes.join(user, "member");
    assert.deepEqual(await post(mailboxes, b, ["1"], { ...limits, maxBytes: 2000 }), ["all-full"]);
    assert.deepEqual(await post(mailboxes, c, ["1", "2"], limits), ["stored", "all-full"]);
  });

  test("a member that keeps too much from being deleted is dropped", async ({ mailboxes }) => {
    for (const member of ["fast", "slow"]) await mailboxes.join("u", member);
    await post(mailboxes, "u", ["1", "2", "3"]);
    const { letters, through } = await mailboxes.read("u", "fast", 0, Infinity);
    const limits = { ...ROOMY, maxBytes: 2 * (1 + LETTER_COST) };
    const acknowledged = letters.map(({ number }) => number);
    const cursors = [["fast", through]];
    await update(mailboxes, "u", { acknowledged: acknowledged.slice(0, 2), cursors }, limits);
    assert.deepEqual(await owed(mailboxes, "u", "slow"), ["1", "2", "3"]);
    await update(mailboxes, "u", { acknowledged }, limits);
    assert.equal(await owed(mailboxes, "u", "slow"), "not-a-member");
    assert.deepEqual(await owed(mailboxes, "u", "fast"), []);
  });

  test("members that never come back leave room, and cost others nothing", async ({ mailboxes }) => {
    const limits = { maxBytes: 40 * LETTER_COST, maxTotalBytes: 20 * LETTER_COST };
    const users = usersOfOnePartition(12);
    for (const user of users) {
      await Promise.all(["away", "here"].map((member) => mailboxes.join(user, member)));
      assert.deepEqual(await post(mailboxes, user, ["a", "b"], limits), ["stored", "stored"]);
      const { letters, through } = await mailboxes.read(user, "here", 0, Infinity);
      const acknowledged = letters.map(({ number }) => number);
      await update(mailboxes, user, { acknowledged, cursors: [["here", through]] }, limits);
      assert.deepEqual(await owed(mailboxes, user, "away"), ["a", "b"]);
    }
    const away = await Promise.all(users.map((user) => owed(mailboxes, user, "away")));
    assert.equal(away.filter((letters) => letters !== "not-a-member").length, 4);
    for (const user of users) assert.notEqual(await owed(mailboxes, user, "here"), "not-a-member");
  });

  test("freeing a letter drops no member that came too late for it", async ({ mailboxes }) => {
    const limits = { ...ROOMY, maxTotalBytes: 3 * LETTER_COST };
    const [user, other] = usersOfOnePartition(2);
    for (const name of [user, other]) {
      await mailboxes.join(name, "early");
      await post(mailboxes, name, ["a"], limits);
      const { through } = await mailboxes.read(name, "early", 0, Infinity);
      await update(mailboxes, name, { acknowledged: [through] }, limits);
      await mailboxes.join(name, "late");
    }
    assert.equal(await owed(mailboxes, user, "early"), "not-a-member");
    assert.deepEqual(await owed(mailboxes, user, "late"), []);
  });

  test("an overdue letter goes to one taker, and again until it is dealt with", async (a, b) => {
    const take = async ({ mailboxes }, aheadMs) =>
      (await mailboxes.takeOverdue(aheadMs)).letters.map((one) => [one.user, text(one.bytes)]);
    assert.equal((await a.mailboxes.takeOverdue(0)).nextMs, Infinity);
    await a.mailboxes.join("u:1", "slow");
    await post(a.mailboxes, "u:1", ["late", "read", "later"], { ttlMs: 100_000 });
    await post(a.mailboxes, "u:1", ["keeps"], { ttlMs: 9e9 });
    const [late, read] = (await a.mailboxes.read("u:1", "slow", 0, Infinity)).letters;
    await update(a.mailboxes, "u:1", { acknowledged: [read.number] });
    const { letters, nextMs } = await a.mailboxes.takeOverdue(0);
    assert.ok(letters.length === 0 && nextMs > 0 && nextMs <= 100_000);
    const taken = await Promise.all([take(a, 101_000), take(b, 101_000)]);
    assert.deepEqual(taken.flat().sort(), [["u:1", "late"], ["u:1", "later"]]);
    await update(a.mailboxes, "u:1", { expired: [late.number] });
    assert.deepEqual(await take(b, 999_000), [["u:1", "later"]]);
  });

  test("a letter that has expired is owed to nobody", async ({ mailboxes }) => {
    await mailboxes.join("u", "m");
    await post(mailboxes, "u", ["brief"], { ttlMs: 1 });
    await post(mailboxes, "u", ["keeps"]);
    await eventually(async () => `${await owed(mailboxes, "u", "m")}` === "keeps");
  });
}
