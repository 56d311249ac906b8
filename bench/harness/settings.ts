/** The flags that every benchmark command takes. */
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { stamp } from "../report/environment.ts";
import { writeRegion } from "../report/region.ts";

export interface Settings {
  short: boolean;
  write: boolean;
  runs: number;
  runMs: number;
  warmUpMs: number;
  /** The folder that CPU profiles go to. */
  profile?: string;
  /** Lower-case parts of the names of the rows to run. None means every row. */
  only: string[];
}

const USAGE = `Options:
  --only TEXT    Run the rows whose name contains TEXT (may be repeated)
  --runs N       Timed runs of each entrant
  --short        Prove that everything works, in runs too short to mean anything
  --write        Put the results in docs/performance.md
  --profile DIR  Save a CPU profile of each Deno process, and a Markdown digest of it
  --help         Show this`;

export function parseSettings(args: string[], runMs: number): Settings {
  const { values } = parseArgs({
    args,
    options: {
      only: { type: "string", multiple: true, default: [] },
      runs: { type: "string" },
      short: { type: "boolean", default: false },
      write: { type: "boolean", default: false },
      profile: { type: "string" },
    },
  });
  const { short, write, profile, only } = values;
  const runs = Number(values.runs ?? (short ? 1 : 5));
  if (!Number.isInteger(runs) || runs < 1) {
    throw new RangeError(`--runs is "${values.runs}"; it must be a whole number above 0`);
  }
  if (write && (short || profile || only.length > 0)) {
    throw new TypeError("--write needs a full run: leave out --short, --only and --profile");
  }
  return {
    short,
    write,
    runs,
    runMs: short ? 100 : runMs,
    warmUpMs: short ? 20 : 500,
    profile: profile && resolve(profile),
    only: only.map((text) => text.toLowerCase()),
  };
}

export function selected<Row extends { name: string }>(rows: Row[], { only }: Settings): Row[] {
  const matches = (row: Row) => only.some((text) => row.name.toLowerCase().includes(text));
  return only.length === 0 ? rows : rows.filter(matches);
}

export interface Command {
  /** The region of the performance page that `--write` fills. */
  region: string;
  runMs: number;
  rows: { name: string }[];
  /** Resolves to Markdown blocks. */
  measure(settings: Settings): Promise<string[]>;
}

export async function runCommand({ region, runMs, rows, measure }: Command): Promise<void> {
  const help = `${USAGE}\n\nRows:\n${rows.map((row) => `  ${row.name}`).join("\n")}`;
  if (Deno.args.includes("--help")) return console.log(help);
  let settings: Settings;
  try {
    settings = parseSettings(Deno.args, runMs);
    if (selected(rows, settings).length === 0) {
      throw new RangeError(`no row's name contains "${settings.only.join('" or "')}"`);
    }
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${help}`);
    Deno.exit(2);
  }
  const report = (await measure(settings)).join("\n\n");
  console.log(`\n${report}`);
  if (settings.write) await writeRegion(region, `${report}\n\nMeasured on ${stamp()}`);
}
