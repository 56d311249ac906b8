/** `deno task simulate [--seeds 10000] [--from 0]`, or `--seed N` to trace one story. */
import { parseArgs } from "node:util";
import { simulate, totalsOf } from "./simulate.ts";

const { values: { seed, seeds = "10000", from = "0" } } = parseArgs({
  options: {
    seed: { type: "string" },
    seeds: { type: "string" },
    from: { type: "string" },
  },
});

// Thousands of simulated servers would each give the same advice.
console.warn = () => {};

if (seed !== undefined) console.log(await simulate(Number(seed), console.log));
else {
  const stories = [];
  for (let index = 0; index < Number(seeds); index++) {
    await simulate(Number(from) + index).then(
      (story) => stories.push(story),
      (error) => console.error(error.message),
    );
  }
  for (const [kind, count] of Object.entries(totalsOf(stories)).sort()) {
    console.log(String(count).padStart(9), kind);
  }
  const failed = Number(seeds) - stories.length;
  console.log(`${seeds} seeds, ${failed} failed`);
  Deno.exit(failed === 0 ? 0 : 1);
}
