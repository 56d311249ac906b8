/** A micro-benchmark is fair only if its entrants do the same job. */
import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { SlotRing } from "../../bench/micro/slot_ring.ts";
import { STRATEGIES } from "../../bench/micro/strategies.ts";
import { encode } from "../../codec/encode.ts";
import { ProducerBuffer } from "../../mod.ts";

Deno.test("every buffer strategy gives production's bytes, batch after batch", () => {
  const strategies = Object.values(STRATEGIES).map((make) => make(4200, 8));
  const envelope = fc.tuple(fc.nat(), fc.string(), fc.uint8Array({ maxLength: 4096, size: "max" }));
  const property = fc.property(fc.array(envelope, { maxLength: 8 }), (values) => {
    const expected = Uint8Array.from(values.flatMap((value) => [...encode(value)]));
    for (const strategy of strategies) {
      for (const value of values) strategy.append(value);
      assert.deepEqual(strategy.gather(), expected);
      strategy.clear();
    }
  });
  fc.assert(property, { seed: 1, numRuns: 30 });
});

Deno.test("the ring of slots holds what a ProducerBuffer does", () => {
  const steps = fc.array(fc.option(fc.nat(12), { freq: 20 }), { maxLength: 60, size: "max" });
  const property = fc.property(fc.integer({ min: 1, max: 8 }), steps, (capacity, steps) => {
    const [ours, rival] = [new ProducerBuffer(capacity), new SlotRing(capacity)];
    for (const id of steps) {
      const item = { id };
      for (const layout of [ours, rival]) id === null ? layout.clear() : layout.push(id, item);
      assert.deepEqual([...rival], [...ours]);
      for (let id = 0; id <= 12; id++) assert.equal(rival.get(id), ours.get(id));
    }
  });
  fc.assert(property, { seed: 2 });
});
