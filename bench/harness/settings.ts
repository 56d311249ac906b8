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
  /** The regions of the sections to run. None means every section. */
  sections: string[];
}

const USAGE = `Options:
  --only TEXT    Run the rows whose name contains TEXT (may be repeated)
  --section NAME Run one section of the page (may be repeated)
  --runs N       Timed runs of each entrant
  --short        Prove that everything works, in runs too short to mean anything
  --weathered    Have each Deno process meet failures, losses and varied values first
  --write        Put the results in docs/performance.md
  --profile DIR  Save a CPU profile of each Deno process, and a Markdown digest of it
  --help         Show this`;

export function parseSettings(args: string[], runMs: number): Settings {
  const { values } = parseArgs({
    args,
    options: {
      only: { type: "string", multiple: true, default: [] },
      section: { type: "string", multiple: true, default: [] },
      runs: { type: "string" },
      short: { type: "boolean", default: false },
      weathered: { type: "boolean", default: false },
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
    throw new TypeError(
      "--write needs a full run of each section: leave out --short, --only and --profile",
    );
  }
  return {
    short,
    write,
    runs,
    runMs: short ? 100 : runMs,
    warmUpMs: short ? 20 : 500,
    profile: profile && resolve(profile),
    only: only.map((text) => text.toLowerCase()),
    sections: values.section.map((name) => name.toLowerCase()),
  };
}

export function selected<Row extends { name: string }>(rows: Row[], { only }: Settings): Row[] {
  const matches = (row: Row) => only.some((text) => row.name.toLowerCase().includes(text));
  return only.length === 0 ? rows : rows.filter(matches);
}

export interface Section {
  /** The region of the performance page that `--write` fills. */
  region: string;
  runMs: number;
  rows: { name: string }[];
  /** Resolves to Markdown blocks. */
  measure(settings: Settings): Promise<string[]>;
}

/** The sections that the flags ask for, each with its settings. */
export function plan(sections: Section[], args: string[]): [Section, Settings][] {
  const all = sections.map((section): [Section, Settings] => [
    section,
    parseSettings(args, section.runMs),
  ]);
  const { only, sections: names } = all[0][1];
  const unknown = names.find((name) => !sections.some(({ region }) => region === name));
  if (unknown !== undefined) throw new RangeError(`there is no section "${unknown}"`);
  const chosen = all.filter(([{ region, rows }, settings]) =>
    (names.length === 0 || names.includes(region)) && selected(rows, settings).length > 0
  );
  if (chosen.length === 0) throw new RangeError(`no row's name contains "${only.join('" or "')}"`);
  return chosen;
}

/** Each section is shown and written as it finishes, so one that fails costs only itself. */
export async function runCommand(...sections: Section[]): Promise<void> {
  const lists = sections.map(({ region, rows }) =>
    [`Rows of section ${region}:`, ...rows.map((row) => row.name)].join("\n  ")
  );
  const help = [USAGE, ...lists].join("\n\n");
  if (Deno.args.includes("--help")) return console.log(help);
  let chosen: [Section, Settings][];
  try {
    chosen = plan(sections, Deno.args);
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${help}`);
    Deno.exit(2);
  }
  const failed = [];
  for (const [{ region, measure }, settings] of chosen) {
    try {
      const report = (await measure(settings)).join("\n\n");
      console.log(`\n${report}\n`);
      if (settings.write) await writeRegion(region, `${report}\n\nMeasured on ${stamp()}`);
    } catch (error) {
      console.error(error);
      failed.push(`--section ${region}`);
    }
  }
  if (failed.length === 0) return;
  console.error(`Not everything was measured. To repeat what failed, pass ${failed.join(" ")}`);
  Deno.exitCode = 1;
}
