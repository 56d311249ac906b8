import assert from "node:assert/strict";
import { fuzzParsers, PARSER_DEPTHS } from "./parsers.ts";
import { fuzzRound } from "./round.ts";

async function fuzz(round, depths) {
  const tally = {};
  for (let seed = 1; seed <= 600; seed++) {
    await round(seed, tally).catch((cause) => {
      throw new Error(`failed: deno task fuzz --seed ${seed} --rounds 1`, { cause });
    });
  }
  for (const depth of depths) assert.ok(tally[depth] >= 5, `the fuzzer hardly reaches: ${depth}`);
}

Deno.test("a rogue peer cannot make a client or a server crash, hang or hoard", () =>
  fuzz(fuzzRound, [
    ...["messages", "batches", "methods run", "results", "input items", "streams read"],
    ...["follows read", "follows resumed", "ended protocol"],
    ...["queued calls run", "rejections heard"],
  ]));

Deno.test("every other parser takes damaged input, or refuses it in its own words", () =>
  fuzz(fuzzParsers, PARSER_DEPTHS));
