/** The flags of the examples that have a page, and how they fail to start. */
import { parseArgs } from "node:util";

/** Ends the program with an error's message, and no stack. */
export function fail(error: unknown): never {
  console.error(error instanceof Error ? error.message : error);
  process.exit(1);
}

/** Each flag has a default, which also gives its type, and a line for `--help`. */
export function readFlags<Flags extends Record<string, [string | number, string]>>(
  usage: string,
  flags: Flags,
): { [Name in keyof Flags]: Flags[Name][0] } {
  const entries = Object.entries(flags);
  const options = Object.fromEntries(entries.map(([name]) => [name, { type: "string" as const }]));
  let values: Record<string, string | boolean | undefined>;
  try {
    ({ values } = parseArgs({ options: { ...options, help: { type: "boolean", short: "h" } } }));
  } catch (error) {
    fail(`${(error as Error).message} (see --help)`);
  }
  if (values.help) {
    const lines = entries.map(([name, [usual, what]]) =>
      `  --${name.padEnd(16)}${what} (${usual})`
    );
    console.log([usage, "", ...lines].join("\n"));
    process.exit(0);
  }
  return Object.fromEntries(entries.map(([name, [usual]]) => {
    const text = values[name] as string | undefined;
    if (text === undefined || typeof usual === "string") return [name, text ?? usual];
    return [name, /^\d+$/.test(text) ? Number(text) : fail(`--${name} is "${text}", not a number`)];
  })) as never;
}
