/**
 * `deno task simulate [--seeds 10000] [--from 0]`, or `--seed N` to trace one story.
 * `--expose NAME` stops avoiding one of the faults in `known_faults.ts`.
 */
import { parseArgs } from "node:util";
import { KNOWN_FAULTS } from "./known_faults.ts";
import { simulate, totalsOf } from "./simulate.ts";

const { values: { seed, seeds = "10000", from = "0", expose = [] } } = parseArgs({
  options: {
    seed: { type: "string" },
    seeds: { type: "string" },
    from: { type: "string" },
    expose: { type: "string", multiple: true },
  },
});

for (const name of expose) {
  if (!Object.hasOwn(KNOWN_FAULTS, name)) {
    throw new RangeError(`cannot expose "${name}"; known faults: ${Object.keys(KNOWN_FAULTS)}`);
  }
  KNOWN_FAULTS[name] = false;
}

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
