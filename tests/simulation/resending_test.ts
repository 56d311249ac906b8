import assert from "node:assert/strict";
import { Outbox } from "../../service/client/outbox.ts";
import { Committer } from "../../service/storage/committer.ts";
import { catcherOf } from "./planted.ts";
import { simulate, totalsOf } from "./simulate.ts";

/** Of `createClient`'s messages. `deno task simulate` runs 1,000 of them. */
const SEEDS = Array.from({ length: 100 }, (_, index) => 10 * index + 7);

/** About a third of what these seeds give. */
const LEAST_COUNTS = {
  "resending, with a store": 20,
  "resending, with no store": 10,
  "message arrived again": 100,
  "commit refused": 60,
  "client crash": 50,
  "server crash": 80,
};

Deno.test("a client's messages arrive in order through every kind of event", async () => {
  const stories = [];
  for (const seed of SEEDS) stories.push(await simulate(seed));
  const totals = totalsOf(stories);
  for (const [kind, least] of Object.entries(LEAST_COUNTS)) {
    assert.ok(totals[kind] >= least, `"${kind}" happened only ${totals[kind] ?? 0} times`);
  }
});

const catches = catcherOf(SEEDS);

catches("a client that resends nothing", Outbox, "canResend", () => false, /never arrived|lost/);

catches(
  "a client that opens a second session after a refused commit",
  Committer,
  "throwIfFailed",
  () => {},
  /left in the store|one session gave/,
);
