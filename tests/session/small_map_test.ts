import assert from "node:assert/strict";
import fc from "npm:fast-check@^4.3.0";
import { SmallMap } from "../../session/small_map.ts";

Deno.test("a small map agrees with a Map, whatever is set and deleted", () => {
  const steps = fc.array(fc.tuple(fc.constantFrom("set", "delete"), fc.nat(3), fc.nat()));
  const property = fc.property(steps, (steps) => {
    const [small, usual] = [new SmallMap(), new Map()];
    const view = (map) => [map.size, [...map.keys()], [...map.values()], map.get(0), map.has(1)];
    for (const [change, key, value] of steps) {
      const results = [small, usual].map((map) => map[change](key, value));
      if (change === "delete") assert.equal(...results);
      assert.deepEqual(view(small), view(usual));
    }
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});
