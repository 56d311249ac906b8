import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { Running } from "../support/cli.ts";
import { test } from "../support/pair.ts";
import { ROOT } from "../support/programs.ts";
import { checkOut, unlessMissing } from "./release.ts";

/** The examples that `CHANGELOG.md` says no longer work. */
const BROKEN = [
  // Its middleware throws a plain error for the caller to read.
  "validation.md#9-38.ts",
];

unlessMissing(test)("the last release's manual type-checks and runs on today's code", async () => {
  using folder = checkOut("README.md", "docs");
  const pages = readdirSync(folder.path, { recursive: true }).filter((name) =>
    name.endsWith(".md")
  );
  const config = fileURLToPath(new URL("deno.json", ROOT));
  const args = ["test", "-A", "--doc", "--config", config, ...pages];
  await using run = new Running(Deno.execPath(), args, { cwd: folder.path });
  const { stdout, stderr } = await run.done;
  const failed = Array.from(stdout.matchAll(/([\w.#-]+) \.\.\. FAILED/g), ([, name]) => name);
  assert.deepEqual(failed, BROKEN, stdout + stderr);
  assert.match(stdout, /\| 3\d passed/);
});
