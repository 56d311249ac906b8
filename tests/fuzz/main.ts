/** `deno task fuzz [--seed FIRST] [--rounds COUNT]` */
import { parseArgs } from "node:util";
import { fuzzParsers } from "./parsers.ts";
import { fuzzRound } from "./round.ts";

const { values } = parseArgs({
  options: { seed: { type: "string", default: "1" }, rounds: { type: "string", default: "10000" } },
});
const [first, rounds] = ["seed", "rounds"].map((name) => {
  if (/^\d+$/.test(values[name])) return Number(values[name]);
  console.error(`--${name} is "${values[name]}"; it must be a whole number`);
  Deno.exit(2);
});

// Thousands of rounds would each give the same advice.

let seed = first;
// A throw and an unhandled rejection both end here, and Deno then prints the error.
for (const type of ["error", "unhandledrejection"]) {
  addEventListener(type, () => console.error(`failed: deno task fuzz --seed ${seed} --rounds 1`));
}
const tally = {};
for (; seed < first + rounds; seed++) {
  await fuzzRound(seed, tally);
  await fuzzParsers(seed, tally);
}
console.log(`${rounds} rounds from seed ${first} passed, and reached:`, tally);
