import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { ProducerBuffer } from "../../../mod.ts";

Deno.test("a ProducerBuffer behaves like a plain list", () => {
  // These are equal in their low 32 bits.
  const id = fc.tuple(fc.nat(30), fc.constantFrom(0, 2 ** 32, 2 ** 52, -(2 ** 32)))
    .map(([low, high]) => low + high);
  const action = fc.nat(59).map((n) => n === 0 ? "clear" : n < 15 ? "evict" : "push");
  const steps = fc.array(fc.tuple(action, id), { maxLength: 300, size: "max" });
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 40 }), steps, (capacity, steps) => {
      const buffer = new ProducerBuffer(capacity);
      let model = [];
      for (const [step, [action, id]] of steps.entries()) {
        const find = () => model.find((item) => item.id === id);
        assert.equal(buffer[action](id, { id, step }), undefined);
        if (action === "clear") model = [];
        else if (action === "evict") model.shift();
        else if (!find()) model = [...model, { id, step }].slice(-capacity);
        assert.equal(
          JSON.stringify([[...buffer], buffer.size, buffer.get(id), buffer.oldest]),
          JSON.stringify([model, model.length, find(), model[0]]),
        );
      }
    }),
    { seed: 1 },
  );
});

Deno.test("a ProducerBuffer holds 512 items by default, and undefined is an item", () => {
  const buffer = new ProducerBuffer();
  for (let id = 0; id <= 512; id++) buffer.push(id, id === 512 ? undefined : id);
  buffer.push(512, "again");
  assert.deepEqual([buffer.size, buffer.get(0), buffer.get(1)], [512, undefined, 1]);
  assert.equal(buffer.get(512), undefined);
});

Deno.test("a ProducerBuffer names a capacity or an ID that it cannot take", () => {
  for (const bad of [0, -1, 1.5, NaN]) {
    assert.throws(() => new ProducerBuffer(bad), new RegExp(`RangeError: capacity is ${bad}`));
  }
  for (const bad of [0.5, NaN, 2 ** 53]) {
    assert.throws(() => new ProducerBuffer().push(bad, ""), new RegExp(`RangeError: id is ${bad}`));
  }
});
