import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { CallTable } from "../../../endpoint/calls/call_table.ts";
import { test } from "../../support/pair.ts";

test("a call table holds what a Map would, in order of ID", () => {
  const step = fc.oneof(
    fc.record({ skip: fc.oneof(fc.constant(1), fc.integer({ min: 1, max: 64 })) }),
    fc.record({ remove: fc.nat() }),
  );
  const start = fc.constantFrom(0, 2 ** 31 - 20, 2 ** 32 - 20, 2 ** 52);
  const property = fc.property(start, fc.array(step, { size: "large" }), (id, steps) => {
    const [table, model, used] = [new CallTable(), new Map(), []];
    for (const { skip, remove } of steps) {
      if (skip) {
        const call = { id: id += skip };
        table.add(call);
        model.set(id, call);
        used.push(id);
      } else if (model.size > 0) {
        const call = [...model.values()][remove % model.size];
        table.delete(call);
        model.delete(call.id);
      }
      assert.equal(table.size, model.size);
      assert.deepEqual([...table], [...model.values()]);
    }
    for (const id of used) assert.equal(table.get(id), model.get(id));
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
