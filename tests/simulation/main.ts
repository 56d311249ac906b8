/** `deno task simulate [--seeds 10000] [--from 0]`, or `--seed N` to repeat one story. */
import { parseArgs } from "node:util";
import { simulate } from "./simulate.ts";

const { values: { seed, seeds = "10000", from = "0" } } = parseArgs({
  options: { seed: { type: "string" }, seeds: { type: "string" }, from: { type: "string" } },
});

if (seed !== undefined) console.log(await simulate(Number(seed)));
else {
  let failed = 0, links = 0, restarts = 0;
  for (let index = 0; index < Number(seeds); index++) {
    await simulate(Number(from) + index).then((story) => {
      links += story.links;
      restarts += story.restarts;
    }, (error) => {
      failed++;
      console.error(error.message);
    });
  }
  console.log(`${seeds} seeds, ${links} links, ${restarts} restarts, ${failed} failed`);
  Deno.exit(failed === 0 ? 0 : 1);
}
