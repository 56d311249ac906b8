import assert from "node:assert/strict";
import { test } from "../support/pair.ts";
import { run } from "../support/programs.ts";

test("all that is held is counted at about what the heap or the file takes", async () => {
  const loads = import.meta.resolve("./ledger_loads.ts");
  const output = await run(`import "${loads}";`, ["-A", "--v8-flags=--expose-gc"]);
  const results = output.trim().split("\n").map((line) => JSON.parse(line));
  assert.equal(results.length, 29);
  const wrong = results.filter(([name, measured, counted]) =>
    // A spool may well keep less than its window.
    measured > 1.5 * counted || (measured < counted / 3 && !name.startsWith("spool"))
  );
  assert.deepEqual(wrong, []);
});
