/** The npm package, built from a copy of the checkout and installed outside it. */
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { findProgram, Running } from "./cli.ts";
import { tempFolder } from "./runtime.ts";

export const ROOT = fileURLToPath(new URL("../../", import.meta.url));
export const EXAMPLE = /```ts\n(.*?)```/s.exec(readFileSync(`${ROOT}README.md`, "utf8"))[1];
export const GREETING = /^Every word arrives once \(reconnects: 1\)\n$/;
export const withoutNpm = findProgram("npm").ignore;

const node = findProgram("node");
const nodeMajor = parseInt(spawnSync(node.path, ["-p", "process.versions.node"]).stdout);
/** `args` go before a file. The README's example has `await using`, which Node has from 24. */
export const RUNTIMES = {
  Deno: { path: Deno.execPath(), args: ["run", "-q", "-A"], ignore: false },
  Node: {
    ...node,
    args: ["--no-warnings"],
    ignore: !(nodeMajor >= 24) && process.env.CI !== "true",
  },
  Bun: { ...findProgram("bun"), args: [] },
};

export async function attempt(cwd, program, ...args) {
  await using running = new Running(program, args, { cwd });
  return await running.done;
}

export async function run(cwd, program, ...args) {
  const { code, stdout, stderr } = await attempt(cwd, program, ...args);
  assert.equal(code, 0, `${basename(program)} ${args.join(" ")}\n${stdout}${stderr}`);
  return stdout;
}

/** The words of the first line in docs/installing.md that starts with these. */
export function documented(start) {
  const page = readFileSync(`${ROOT}docs/installing.md`, "utf8");
  return new RegExp(`^${start}[^#\\n]*`, "m").exec(page)[0].trim().split(" ");
}

/** A copy of the working tree, so that uncommitted changes are tested too. */
export function copyOfCheckout() {
  const folder = tempFolder();
  const filter = (path) => ![".git", "node_modules", "dist"].includes(basename(path));
  cpSync(ROOT, folder.path, { recursive: true, filter });
  return folder;
}

/** A new application that has these packages, and these files. */
export async function newApp(packages, files = {}) {
  const app = tempFolder();
  for (const [name, text] of Object.entries({ "package.json": '{ "type": "module" }', ...files })) {
    writeFileSync(`${app.path}/${name}`, text);
  }
  await run(app.path, "npm", "install", "--no-audit", "--no-fund", "--prefer-offline", ...packages);
  return app;
}

/** Pipes some text from one run of a `holdfast` command to another. */
export async function pipeThrough(cwd, [command, ...args]) {
  await using listener = new Running(command, [...args, "listen", "127.0.0.1:0"], { cwd });
  await using sender = new Running(command, [...args, "connect", await listener.url()], {
    cwd,
    input: "held fast",
  });
  const [heard, sent] = await Promise.all([listener.done, sender.done]);
  assert.deepEqual([heard.stdout, heard.code, sent.code], ["held fast", 0, 0]);
  assert.doesNotMatch(sent.stderr, /Warning|holdfast/);
}
