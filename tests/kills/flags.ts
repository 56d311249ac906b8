/** `deno task kills [--kills 1000] [--seed 1]`. Among the other tests there are only a few kills. */
import { parseArgs } from "node:util";

const { values } = parseArgs({
  args: Deno.args,
  options: { kills: { type: "string", default: "20" }, seed: { type: "string", default: "1" } },
});

export const [KILLS, SEED] = ["kills", "seed"].map((name) => {
  if (/^\d+$/.test(values[name])) return Number(values[name]);
  throw new Error(`--${name} is "${values[name]}"; it must be a whole number`);
});

/** Splits a share of the kills into rounds of at most `most`, and gives the size of each. */
export function rounds(share, most) {
  const kills = Math.ceil(share * KILLS);
  const length = Math.ceil(kills / most);
  return Array.from({ length }, (_, round) => Math.min(most, kills - round * most));
}
