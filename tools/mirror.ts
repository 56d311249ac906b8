/**
 * A copy of the project that Node and Bun can run, for tests and benchmarks. Each file keeps its
 * name, and loses its types, its `using` and the `npm:` of its imports.
 */
import { execFileSync } from "node:child_process";
import { globSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { stop, transform } from "npm:esbuild@^0.28.2";
import { buildCommand } from "./command.ts";

const ROOT = fileURLToPath(new URL("../", import.meta.url));
const LEFT_OUT = /^(dist|node_modules|cli\/page|tools|bench\/peers)\//;
const PACKAGE = /"npm:(@?[^@"]+)@([^/"]+)/g;

export interface Mirror extends Disposable {
  /** Where a file of the project is in the copy. */
  pathOf(file: string | URL): string;
}

/** `edit` may change a file's source first. */
export async function makeMirror(
  edit = (_file: string, source: string) => source,
): Promise<Mirror> {
  const folder = mkdtempSync(join(tmpdir(), "holdfast-mirror-"));
  const pathOf = (file: string | URL): string =>
    join(folder, file instanceof URL ? fileURLToPath(file).slice(ROOT.length) : file);
  const dependencies: Record<string, string> = {};
  const files = globSync(["**/*.ts", "docs/*.md", "deno.json"], { cwd: ROOT });
  await Promise.all(
    files.filter((file) => !LEFT_OUT.test(file)).map(async (file) => {
      let text = readFileSync(ROOT + file, "utf8");
      if (file.endsWith(".ts")) {
        const source = edit(file, text).replace(PACKAGE, (_, name, range) => {
          dependencies[name] = range;
          return `"${name}`;
        });
        text = (await transform(source, { loader: "ts", target: "node22", sourcefile: file })).code;
      }
      mkdirSync(dirname(pathOf(file)), { recursive: true });
      writeFileSync(pathOf(file), text);
    }),
  );
  await buildCommand(pathOf("cli/main.ts"), ".ts");
  await stop();
  writeFileSync(pathOf("package.json"), JSON.stringify({ type: "module", dependencies }));
  execFileSync(Deno.execPath(), ["install", "--quiet", "--node-modules-dir=auto"], { cwd: folder });
  return { pathOf, [Symbol.dispose]: () => rmSync(folder, { recursive: true }) };
}
