/** The last release, which comes from the repository's history. */
import { execFileSync, spawnSync } from "node:child_process";
import { fileURLToPath, pathToFileURL } from "node:url";
import { ROOT } from "../support/programs.ts";
import { tempFolder } from "../support/runtime.ts";

const RELEASE = "ba5d779";
const cwd = fileURLToPath(ROOT);
const lacksHistory = spawnSync("git", ["cat-file", "-e", RELEASE], { cwd }).status !== 0 &&
  process.env.CI !== "true";

export const unlessMissing = (define) =>
  lacksHistory ? (name) => Deno.test.ignore(name, () => {}) : define;

/** A folder with these of its files, or with all of them. */
export function checkOut(...paths) {
  const folder = tempFolder();
  const input = execFileSync("git", ["archive", RELEASE, ...paths], { cwd, maxBuffer: Infinity });
  execFileSync("tar", ["-x", "-C", folder.path], { input });
  return folder;
}

let loading;
/** What its entry points export. */
export const released = () => loading ??= load();

async function load() {
  using folder = checkOut();
  const paths = ["mod.ts", "store/sqlite.ts", "store/valkey.ts"];
  const modules = paths.map((path) => import(pathToFileURL(`${folder.path}/${path}`).href));
  return Object.assign({}, ...await Promise.all(modules));
}
