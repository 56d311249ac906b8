/** `deno task build`: fills `dist/`, which is what the npm package holds. */
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { stop } from "npm:esbuild@^0.28.2";
import manifest from "../package.json" with { type: "json" };
import { buildBrowserCodec } from "./browser_codec.ts";
import { buildCommand } from "./command.ts";

const run = (program: string, ...args: string[]) =>
  execFileSync(program, args, { stdio: "inherit" });

rmSync("dist", { recursive: true, force: true });
mkdirSync("dist");
run(Deno.execPath(), "pack", "--quiet", "--allow-dirty", "--output", "dist/library.tgz");
run("tar", "-xzf", "dist/library.tgz", "-C", "dist", "--strip-components=1");
// A second package.json would hide the first from bundlers.
for (
  const name of [
    "library.tgz",
    "package.json",
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "LICENSE",
  ]
) {
  rmSync(`dist/${name}`, { force: true });
}
// The types use `await using`, whatever the application's own `lib` has.
for (const entry of Object.values(manifest.exports)) {
  const types = entry.replace(/js$/, "d.ts");
  writeFileSync(types, `/// <reference lib="esnext.disposable" />\n${readFileSync(types, "utf8")}`);
}
// A `@ts-ignore` covers the next line, and `deno pack` puts each comment on its declaration's own.
const linkTypes = "dist/transport/link.d.ts";
writeFileSync(linkTypes, readFileSync(linkTypes, "utf8").replace(/@ts-ignore.*?\*\/ /, "$&\n"));
await buildBrowserCodec(manifest.browser["cbor-x/index-no-eval"]);
await buildCommand(manifest.bin.holdfast, ".js");
await stop();
