import assert from "node:assert/strict";
import { fuzzRound } from "./round.ts";

Deno.test("a rogue peer cannot make a client or a server crash, hang or hoard", async () => {
  const tally = {};
  for (let seed = 1; seed <= 300; seed++) {
    await fuzzRound(seed, tally).catch((cause) => {
      throw new Error(`failed: deno task fuzz --seed ${seed} --rounds 1`, { cause });
    });
  }
  const depths = [
    "messages",
    "methods run",
    "results",
    "input items",
    "streams read",
    "ended protocol",
  ];
  for (const depth of depths) assert.ok(tally[depth] >= 5, `the fuzzer hardly reaches: ${depth}`);
});
