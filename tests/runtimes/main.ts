/**
 * `deno task test:on PROGRAM [PATH...]` runs suites on a `node` or a `bun`. They run from a mirror of
 * the project, in which the name `Deno` gives tests, and not the library, what `deno_api.ts` has.
 */
import { spawnSync } from "node:child_process";
import { globSync } from "node:fs";
import { dirname, relative } from "node:path";
import { makeMirror } from "../../tools/mirror.ts";

const SUITES = ["codec", "transport", "store", "service", "load", "telemetry", "cli"].map((name) =>
  `tests/${name}`
);
/** These drive Deno itself: its permissions, type checker, collector, bundler or exporter. */
const FOR_DENO = /\/(types|process|memory|browser|ended_sessions|otel)_test\.ts$/;

const [program, ...paths] = Deno.args;
if (!program) {
  console.error("usage: deno task test:on node|bun [files or folders of tests]");
  Deno.exit(2);
}

using mirror = await makeMirror((file, source) => {
  const api = relative(dirname(file), "tests/runtimes/deno_api.ts");
  const usesDeno = /^tests\/(?!runtimes)/.test(file) && /\bDeno\./.test(source);
  return usesDeno ? `import * as Deno from "./${api}";\n${source}` : source;
});
const patterns = (paths.length > 0 ? paths : SUITES).flatMap((at) => [at, `${at}/**/*_test.ts`]);
const files = globSync(patterns).filter((file) => file.endsWith(".ts") && !FOR_DENO.test(file));
const totals = { ok: 0, FAILED: 0, ignored: 0 };
for (const file of files.sort()) {
  const args = [mirror.pathOf("tests/runtimes/run_file.ts"), mirror.pathOf(file)];
  const env = { ...process.env, NODE_NO_WARNINGS: "1" };
  const { status, stdout, stderr, error } = spawnSync(program, args, {
    env,
    encoding: "utf8",
    maxBuffer: Infinity,
  });
  if (error) throw error;
  console.log(`${file}\n${stdout}${stderr}`);
  for (const [, result] of stdout.matchAll(/ \.\.\. (ok|FAILED|ignored)$/gm)) totals[result]++;
  if (status !== 0 && !stdout.includes(" ... FAILED")) totals.FAILED++;
}
const passed = totals.FAILED === 0 && totals.ok > 0;
console.log(
  `${passed ? "ok" : "FAILED"} | ${totals.ok} passed | ${totals.FAILED} failed | ` +
    `${totals.ignored} ignored`,
);
Deno.exitCode = passed ? 0 : 1;
