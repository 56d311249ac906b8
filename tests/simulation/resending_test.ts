import { Outbox } from "../../client/outbox.ts";
import { Committer } from "../../durability/committer.ts";
import { catcherOf } from "./planted.ts";
import { checkCounts } from "./simulate.ts";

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
  "message rejected": 100,
  "message handed back": 100,
  "user changed": 30,
  "user promoted": 30,
  "onRefused": 2,
};

Deno.test("a client's messages arrive in order through every kind of event", () =>
  checkCounts(SEEDS, LEAST_COUNTS));

const catches = catcherOf(SEEDS);

catches("a client that resends nothing", Outbox, "moveTo", function (moveTo, next) {
  if (this.host) this.host.loss.isResent = false;
  return moveTo(next);
}, /never arrived|lost/);

catches(
  "a client that opens a second session after a refused commit",
  Committer,
  "throwIfFailed",
  () => {},
  /left in the store|one session gave/,
);
