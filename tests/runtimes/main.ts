/**
 * `deno task test:on PROGRAM [--share N/OF] [PATH...]` runs suites on a `node` or a `bun`. They run from
 * a mirror of the project, in which the name `Deno` gives tests, and not the library, what
 * `deno_api.ts` has.
 */
import { execFile } from "node:child_process";
import { globSync } from "node:fs";
import { dirname, relative } from "node:path";
import { parseArgs } from "node:util";
import { makeMirror } from "../../tools/mirror.ts";

/** The code under these calls on the runtime: its strings, sockets, TLS, SQLite, streams and timers. */
const BY_RUNTIME = [
  ...["codec", "transport", "telemetry", "cli/pipe_test.ts", "cli/blocking_test.ts"],
  ...["store/sqlite_test.ts", "store/valkey_test.ts", "store/valkey_settings_test.ts"],
  "store/postgres_test.ts",
  ...["endpoint/field_failures_test.ts", "endpoint/reports_test.ts"],
];
/** The rest is the same code on every runtime, so several runtimes may share it out. */
const ALIKE = [
  ...["cluster", "store", "endpoint", "client", "server", "durability"],
  ...["cli", "load/crash_test.ts"],
];
/** These drive Deno itself: its permissions, type checker, collector, bundler or exporter. */
const FOR_DENO = /\/(types|process|memory|ended_sessions|otel)_test\.ts$/;
/** Most tests wait more than they work, so this many keep two cores busy. */
const JOBS = 4;

const { values: { share }, positionals: [program, ...paths] } = parseArgs({
  options: { share: { type: "string", default: "1/1" } },
  allowPositionals: true,
});
const [place, places] = share.split("/").map(Number);
if (!program || !(place >= 1 && place <= places)) {
  console.error("usage: deno task test:on node|bun [--share N/OF] [files or folders of tests]");
  Deno.exit(2);
}

function filesIn(paths) {
  const found = globSync(paths.flatMap((at) => [at, `${at}/**/*_test.ts`]));
  return found.filter((file) => file.endsWith(".ts") && !FOR_DENO.test(file)).sort();
}

function defaultFiles() {
  const [always, alike] = [BY_RUNTIME, ALIKE].map((names) =>
    filesIn(names.map((name) => `tests/${name}`))
  );
  const shared = alike.filter((file) => !always.includes(file));
  return [...shared.filter((_, at) => at % places === place - 1), ...always];
}

using mirror = await makeMirror((file, source) => {
  const api = relative(dirname(file), "tests/runtimes/deno_api.ts");
  const usesDeno = /^tests\/(?!runtimes)/.test(file) && /\bDeno\./.test(source);
  return usesDeno ? `import * as Deno from "./${api}";\n${source}` : source;
});
const totals = { ok: 0, FAILED: 0, ignored: 0 };

async function runFile(file) {
  const args = [mirror.pathOf("tests/runtimes/run_file.ts"), mirror.pathOf(file)];
  const options = { env: { ...process.env, NODE_NO_WARNINGS: "1" }, maxBuffer: Infinity };
  const [error, stdout, stderr] = await new Promise((resolve) =>
    execFile(program, args, options, (...result) => resolve(result))
  );
  if (error?.code === "ENOENT") throw error;
  console.log(`${file}\n${stdout}${stderr}`);
  for (const [, result] of stdout.matchAll(/ \.\.\. (ok|FAILED|ignored)$/gm)) totals[result]++;
  if (!error || stdout.includes(" ... FAILED")) return;
  console.log(`${file} ... FAILED`);
  totals.FAILED++;
}

const files = paths.length > 0 ? filesIn(paths) : defaultFiles();
const isLoad = (file) => file.startsWith("tests/load/");
for (const file of files.filter(isLoad)) await runFile(file);
const queue = files.filter((file) => !isLoad(file)).values();
await Promise.all(Array.from({ length: JOBS }, async () => {
  for (const file of queue) await runFile(file);
}));
const passed = totals.FAILED === 0 && totals.ok > 0;
console.log(
  `${passed ? "ok" : "FAILED"} | ${totals.ok} passed | ${totals.FAILED} failed | ` +
    `${totals.ignored} ignored`,
);
Deno.exitCode = passed ? 0 : 1;
