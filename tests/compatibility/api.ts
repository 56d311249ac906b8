/** The public API as text: every export, the types that they mention, and the command's flags. */
import { execFileSync } from "node:child_process";
import { parseCommand } from "../../cli/arguments.ts";
import { EXIT } from "../../cli/failure.ts";
import { HELP } from "../../cli/help.ts";
import config from "../../deno.json" with { type: "json" };
import { declaration } from "./signatures.ts";

/** Applications only pass these on, or another package defines them, so their members may change. */
const OPAQUE = ["Store", "Telemetry", "pg"];

const COMMANDS = ["listen x:1", "connect x:1", "demo", "demo server", "demo client", "inspect x"];

export function describeApi() {
  const known = new Set();
  const mentioned = [];
  function describe({ name, declarations }) {
    known.add(name);
    if (OPAQUE.includes(name)) return `opaque ${name}`;
    return declarations.map((node) => {
      mentioned.push(...mentionsIn(node.def, node.location.filename));
      return declaration(name, node);
    }).join("\n");
  }

  const sections = Object.entries(config.exports).map(([entry, path]) => {
    const symbols = symbolsOf(new URL(`../../${path}`, import.meta.url));
    return [`# ${config.name}${entry.slice(1)}`, ...symbols.map(describe)];
  });
  const unexported = [];
  const files = new Map();
  for (const { name, file } of mentioned) {
    if (known.has(name)) continue;
    if (!files.has(file)) files.set(file, symbolsOf(file, "--private"));
    unexported.push(describe(files.get(file).find((symbol) => symbol.name === name)));
  }
  sections.push(["# Mentioned, but not exported", ...unexported.sort()]);
  sections.push(["# The command", ...COMMANDS.map(usage), `exit codes ${JSON.stringify(EXIT)}`]);
  return `${sections.map((lines) => lines.join("\n")).join("\n\n")}\n`;
}

function symbolsOf(file, ...flags) {
  const options = { encoding: "utf8", maxBuffer: Infinity, stdio: "pipe" };
  const json = execFileSync(Deno.execPath(), ["doc", "--json", ...flags, `${file}`], options);
  const [{ symbols }] = Object.values(JSON.parse(json).nodes);
  return symbols.sort((a, b) => a.name < b.name ? -1 : 1);
}

function* mentionsIn(node, file) {
  if (typeof node !== "object" || node === null) return;
  const { kind, specifier, name = node.typeName } = node.resolution ?? {};
  if (kind === "local") yield { name, file };
  if (kind === "import" && specifier.startsWith(".")) {
    yield { name, file: new URL(specifier, file).href };
  }
  for (const child of Object.values(node)) yield* mentionsIn(child, file);
}

/** Those of the flags in the help text that the parser takes for this command. */
function usage(command) {
  const flags = [...new Set(HELP.match(/(?<= )--?[a-zA-Z][\w-]*/g))].sort();
  const taken = flags.flatMap((flag) => {
    if (flag.startsWith("--") && parses(`${command} ${flag}=value`)) return `${flag}=`;
    return parses(`${command} ${flag}`) ? flag : [];
  });
  return `holdfast ${parseCommand(command.split(" ")).name} ${taken.join(" ")}`;
}

function parses(line) {
  try {
    return Boolean(parseCommand(line.split(" ")));
  } catch {
    return false;
  }
}
