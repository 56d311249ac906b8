/** What every store must do, and the shorthand that store tests share. */
import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";

export const bytes = (text) => new TextEncoder().encode(text);
export const change = (parts) => ({ records: [], append: [], remove: [], ...parts });
export const setRecord = (text) => change({ records: [["state", bytes(text)]] });
export const entry = (offset, data, log = "out") => ({ log, offset, bytes: data });

/** An open store for `await using`. */
export async function open(store) {
  const user = await store.open();
  return Object.assign(user, { [Symbol.asyncDispose]: () => user.close() });
}

/** A claim whose `ended` resolves to what `onEnded` was given. */
export async function claim(user, key, options = {}) {
  const { promise, resolve } = Promise.withResolvers();
  const made = await user.claim(key, {
    takeOver: false,
    keepMs: 60_000,
    onEnded: resolve,
    ...options,
  });
  return made && Object.assign(made, { ended: promise });
}

/** `setUp` gives an empty `store`, and cleans up when disposed of. */
export function storeConformance(name, setUp, ignore = false, define = Deno.test) {
  const test = (behaviour, body) =>
    define(`${name}: ${behaviour}`, { ignore }, async () => {
      await using fixture = await setUp();
      await using a = await open(fixture.store);
      await using b = await open(fixture.store);
      await body(a, b, fixture.store);
    });

  test("what was committed is there after every user has closed", async (a, b, store) => {
    const large = new Uint8Array(65 * 1024).map((_, index) => index * 7);
    const first = await claim(a, "session/1", { keepMs: Infinity });
    assert.equal(first.records.size, 0);
    await first.commit({ ...setRecord("x"), append: [entry(2 ** 53 - 1, large.subarray(1))] });
    await Promise.all([a.close(), b.close()]);
    await using later = await open(store);
    assert.deepEqual(await later.peek("session/1", "state"), bytes("x"));
    assert.equal(await later.peek("session/1", "other"), undefined);
    const second = await claim(later, "session/1");
    assert.deepEqual(await second.read("out", 0, 1), [large.slice(1)]);
  });

  test("any run of changes matches a model, whatever the names", async (a) => {
    const names = ["", "a", "a0", "a\0b", '"', "é}{", "\ufeffa"];
    const label = fc.constantFrom(...names);
    const data = fc.uint8Array({ maxLength: 20 });
    const step = fc.record({
      records: fc.array(fc.tuple(label, fc.option(data, { nil: undefined }))),
      append: fc.array(fc.record({ log: label, bytes: data })),
      remove: fc.array(fc.record({ log: label, from: fc.nat(40), to: fc.nat(40) }), {
        maxLength: 2,
      }),
    });
    const property = fc.asyncProperty(
      label,
      fc.array(step),
      fc.nat(30),
      async (key, steps, from) => {
        const records = new Map();
        let entries = [];
        let offset = 0;
        const writer = await claim(a, key);
        for (const step of steps) {
          const append = step.append.map((added) => ({ ...added, offset: offset++ }));
          await writer.commit({ ...step, append });
          for (const [name, value] of step.records) {
            value ? records.set(name, value) : records.delete(name);
          }
          entries = [...entries, ...append].filter((e) =>
            !step.remove.some((r) => r.log === e.log && r.from <= e.offset && e.offset < r.to)
          );
        }
        await writer.release();
        assert.deepEqual(await a.unowned(""), records.size > 0 ? [key] : []);
        const reader = await claim(a, key);
        assert.deepEqual(reader.records, records);
        for (const log of names) {
          const expected = entries.filter((e) => e.log === log && e.offset >= from);
          assert.deepEqual(await reader.read(log, from, Infinity), expected.map((e) => e.bytes));
        }
        await reader.erase();
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 40 });
  });

  test("a read stops once it has reached its limit", async (a) => {
    const owner = await claim(a, "k");
    await owner.commit(change({ append: [0, 1, 2, 3].map((n) => entry(n, new Uint8Array(10))) }));
    for (const [limit, count] of [[1, 1], [10, 1], [11, 2], [30, 3], [99, 4]]) {
      assert.equal((await owner.read("out", 0, limit)).length, count);
    }
  });

  test("only keys with the prefix, records and no owner are unowned", async (a, b) => {
    for (const key of ["session/held", "session/free", "session0", "client/x"]) {
      const owner = await claim(a, key);
      await owner.commit(setRecord("x"));
      if (key !== "session/held") await owner.release();
    }
    await (await claim(a, "session/empty")).release();
    assert.deepEqual(await b.unowned("session/"), ["session/free"]);
    assert.equal(await claim(b, "session/held"), undefined);
    await a.close();
    assert.deepEqual((await b.unowned("session/")).sort(), ["session/free", "session/held"]);
  });

  test("a takeover tells the old owner, which can then change nothing", async (a, b) => {
    for (const [key, taker] of [["other", b], ["same", a]]) {
      const old = await claim(a, key);
      await old.commit(setRecord("old"));
      const next = await claim(taker, key, { takeOver: true });
      assert.equal((await old.ended).reason, "taken");
      await assert.rejects(old.commit(setRecord("late")), { reason: "taken" });
      await assert.rejects(old.erase(), { reason: "taken" });
      await old.release();
      assert.deepEqual(await a.peek(key, "state"), bytes("old"));
      assert.equal(await claim(a, key), undefined);
      await next.commit(setRecord("new"));
    }
  });

  test("a commit that races a takeover is seen by the new owner or rejected", async (a, b) => {
    const old = await claim(a, "k");
    const committed = old.commit(setRecord("x")).then(() => true, () => false);
    const next = await claim(b, "k", { takeOver: true });
    assert.equal(next.records.has("state"), await committed);
  });

  test("an erased key starts again empty", async (a, b) => {
    const owner = await claim(a, "k");
    const append = Array.from({ length: 2000 }, (_, n) => entry(n, bytes("x")));
    await owner.commit({ ...setRecord("x"), append });
    await owner.erase();
    const next = await claim(b, "k");
    assert.equal(next.records.size, 0);
    assert.deepEqual(await next.read("out", 0, Infinity), []);
  });

  test("a bad change is refused whole and harms no other", async (a) => {
    const [good, bad] = [await claim(a, "good"), await claim(a, "bad")];
    await Promise.all([
      good.commit(setRecord("x")),
      assert.rejects(bad.commit({ ...setRecord("x"), append: [entry(0.5, bytes("x"))] })),
    ]);
    assert.deepEqual(await a.peek("good", "state"), bytes("x"));
    assert.equal(await a.peek("bad", "state"), undefined);
    await bad.commit(setRecord("y"));
  });
}
