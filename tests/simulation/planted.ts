import assert from "node:assert/strict";
import { simulate } from "./simulate.ts";

/** Gives a test that replaces a method, and expects the story of some seed to fail with a symptom. */
export function catcherOf(seeds) {
  return (fault, { prototype }, name, plant, symptom) =>
    Deno.test(`the simulator catches ${fault}`, async () => {
      const original = prototype[name], seen = [];
      prototype[name] = function (...args) {
        return plant.call(this, original.bind(this), ...args);
      };
      try {
        for (const seed of seeds) {
          await simulate(seed).catch(({ message }) => seen.push(message));
          if (symptom.test(seen.at(-1) ?? "")) break;
        }
      } finally {
        prototype[name] = original;
      }
      assert.match(seen.at(-1) ?? "no story failed", symptom);
    });
}
