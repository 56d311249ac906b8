import assert from "node:assert/strict";
import * as v from "npm:valibot@^1.1.0";
import { z } from "npm:zod@^4.1.0";
import { validated } from "../../../mod.ts";
import { pair, range, rejection, take, test } from "../../support/pair.ts";

const SCHEMAS = {
  zod: z.object({ tags: z.array(z.string().trim()) }),
  valibot: v.object({ tags: v.array(v.pipe(v.string(), v.trim())) }),
  "an async schema": z.object({ tags: z.array(z.string().trim()) }).refine(() =>
    Promise.resolve(true)
  ),
};

for (const [name, schema] of Object.entries(SCHEMAS)) {
  test(`validated checks and converts an input with ${name}`, async () => {
    const seen = [];
    const methods = {
      tag: validated(schema, ({ tags }, { method }) => (seen.push(method), tags)),
      tags: validated(schema, async function* ({ tags }) {
        yield* tags;
      }),
    };
    await using both = await pair({
      server: { methods, onCallError: (error) => seen.push(error) },
    });
    const { client } = both;
    assert.deepEqual(await client.call("tag", { tags: [" a "] }), ["a"]);
    assert.deepEqual(await take(client.follow("tags", { tags: [" a ", "b"] }), 2), ["a", "b"]);

    const error = await rejection(client.call("tag", { tags: ["a", 7] }));
    assert.equal(error.code, "invalid-input");
    assert.deepEqual(error.data, [{ message: error.data[0].message, path: ["tags", 1] }]);
    assert.match(error.message, /^the input is not valid: tags\.1: .*string/);
    await assert.rejects(client.follow("tags").next(), { code: "invalid-input" });
    const many = await rejection(client.call("tag", { tags: range(10_000) }));
    assert.equal(many.data.length, 100);
    assert.deepEqual(seen, ["tag"]);
  });
}

test("validated methods start in the order of their calls, among plain ones", async () => {
  const order = [], note = (input) => void order.push(input);
  await using both = await pair({
    server: { methods: { a: validated(z.number(), note), b: note } },
  });
  await Promise.all(range(6).map((index) => both.client.call("ab"[index % 2], index)));
  assert.deepEqual(order, range(6));
});

test("validated refuses what is no schema", () => {
  assert.throws(() => validated(() => {}, z.string()), /takes a Standard Schema/);
  assert.throws(() => validated(undefined, () => {}), /takes a Standard Schema/);
});
