/** A stored page, in a browser that is killed again and again. Only `deno task kills` runs this. */
import { exchangeThrough } from "../browser/exchange.ts";
import { keepLedger } from "../browser/queued_ledger.ts";
import { inEachBrowser } from "../browser/tabs.ts";
import { rounds } from "./flags.ts";

for (const [round, kills] of rounds(0.05, 10).entries()) {
  inEachBrowser(
    `IndexedDB (round ${round})`,
    (step) =>
      step(
        `nothing is lost or reordered in ${kills} kills`,
        (t) => exchangeThrough(t, round % 2 ? "connect" : "createClient", kills, () => "crash"),
      ),
  );
}

inEachBrowser(
  "queued calls into Postgres",
  (step) =>
    step(
      "10,000 commit once and in order through reloads, kills and deploys",
      (t) => keepLedger(t, { calls: 10_000, rounds: 20 }),
    ),
);
