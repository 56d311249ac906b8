/** `deno task bench:micro`: runs `deno bench` several times, and tables the time per operation. */
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { runCommand, selected, type Settings } from "../harness/settings.ts";
import { summarize } from "../harness/statistics.ts";
import { table, withSpread } from "../report/format.ts";
import type { Case } from "./case.ts";
import { groupOf, openSuite } from "./suite.ts";

/** One entry in the output of `deno bench --json`. */
interface Bench {
  group: string;
  name: string;
  results: [{ ok: { avg: number } }];
}

const BENCH_FILE = fileURLToPath(new URL("micro_bench.ts", import.meta.url));
const SHORT_MS = 2;

using resources = new DisposableStack();
const groups = Map.groupBy(await openSuite(resources), groupOf);
const rows = [...groups].map(([name, cases]) => ({ name, cases }));

function runDenoBench(names: string[], { short, runMs }: Settings): Bench[] {
  const flags = [`--ms=${short ? SHORT_MS : runMs}`, ...names.map((name) => `--group=${name}`)];
  const args = ["bench", "-A", "--no-check", "--json", BENCH_FILE, "--", ...flags];
  return JSON.parse(execFileSync(Deno.execPath(), args, { encoding: "utf8" })).benches;
}

function cell(entrant: Case, benches: Bench[]): string {
  const own = benches.filter(({ group, name }) =>
    name === entrant.variant && group.startsWith(`${groupOf(entrant)} (`)
  );
  return withSpread(summarize(own.map(({ results }) => results[0].ok.avg / entrant.operations)));
}

function measure(settings: Settings): Promise<string[]> {
  const chosen = selected(rows, settings);
  const names = chosen.map(({ name }) => name);
  const benches = Array.from({ length: settings.runs }, () => runDenoBench(names, settings)).flat();
  const tables = Map.groupBy(chosen.map(({ cases }) => cases), ([first]) => first.table);
  return Promise.resolve([...tables].map(([title, lines]) =>
    table(
      [`${title}, ns`, ...lines[0].map(({ variant }) => variant)],
      lines.map((cases) => [cases[0].row, ...cases.map((entrant) => cell(entrant, benches))]),
    )
  ));
}

await runCommand({ region: "micro", runMs: 100, rows, measure });
