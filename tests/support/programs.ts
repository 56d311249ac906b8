/** Runs examples and fixtures as real processes. */
import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { Running } from "./cli.ts";
import { PATIENCE_MS } from "./pair.ts";
import { freePort } from "./ports.ts";
import { RUN } from "./runtime.ts";

export const ROOT = new URL("../../", import.meta.url);
export const IMPORT = `import { connect, createClient, serve } from "${new URL("mod.ts", ROOT)}";`;

/** Runs a program from an empty folder. It must exit by itself, with nothing on stderr. */
export async function run(source, flags = []) {
  const cwd = await Deno.makeTempDir();
  await using cleanUp = new AsyncDisposableStack();
  cleanUp.defer(() => rmSync(cwd, { recursive: true }));
  writeFileSync(`${cwd}/main.ts`, source);
  const net = flags.includes("-A") ? [] : ["--allow-net=127.0.0.1"];
  const args = ["run", "-q", "--no-config", ...net, ...flags, "main.ts"];
  const program = cleanUp.use(new Running(Deno.execPath(), args, { cwd }));
  const timer = setTimeout(() => program.kill("SIGKILL"), PATIENCE_MS);
  const { code, stdout, stderr } = await program.done.finally(() => clearTimeout(timer));
  assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
  return stdout;
}

/** `path` is relative to the project's root. */
export function program(path, args = [], options) {
  const file = fileURLToPath(new URL(path, ROOT));
  return new Running(process.execPath, [...RUN, file, ...args.map(String)], options);
}

/** For a server that has to come back at the same address. */
export function unusedUrl() {
  return `tcp://127.0.0.1:${freePort()}`;
}

/** Numbers from 0 up to 1. */
export function seeded(seed) {
  return () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}
