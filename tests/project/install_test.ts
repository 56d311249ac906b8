/** Each way of installing that docs/installing.md gives, from outside the checkout. */
import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import manifest from "../../deno.json" with { type: "json" };
import npmManifest from "../../package.json" with { type: "json" };
import { findProgram, Running } from "../support/cli.ts";
import { tempFolder } from "../support/transports.ts";

const ROOT = fileURLToPath(new URL("../../", import.meta.url));
const DENO = Deno.execPath();
const EXAMPLE = /```ts\n(.*?)```/s.exec(readFileSync(`${ROOT}README.md`, "utf8"))[1];
const GREETING = '{ hello: "world" }\n';
const withoutNpm = findProgram("npm").ignore;

/** The arguments that the manual gives for a subcommand of `deno`. */
function documented(subcommand) {
  const page = readFileSync(`${ROOT}docs/installing.md`, "utf8");
  return new RegExp(`^deno ${subcommand} (.*)$`, "m").exec(page)[1].split(" ");
}

async function attempt(cwd, program, ...args) {
  await using running = new Running(program, args, { cwd });
  return await running.done;
}

async function run(cwd, program, ...args) {
  const { code, stdout, stderr } = await attempt(cwd, program, ...args);
  assert.equal(code, 0, `${basename(program)} ${args.join(" ")}\n${stderr}`);
  return stdout;
}

/** A copy of the working tree, so that uncommitted changes are tested too. */
function copyOfCheckout() {
  const folder = tempFolder();
  const filter = (path) => ![".git", "node_modules", "dist"].includes(basename(path));
  cpSync(ROOT, folder.path, { recursive: true, filter });
  return folder;
}

/** Installs the package into a new app, and uses its code, its types and every entry point. */
async function useFromNpm(specifier) {
  using app = tempFolder();
  writeFileSync(`${app.path}/package.json`, '{ "type": "module" }');
  await run(app.path, "npm", "install", specifier);

  writeFileSync(`${app.path}/main.ts`, EXAMPLE);
  assert.equal(await run(app.path, DENO, "run", "--allow-net=127.0.0.1", "main.ts"), GREETING);

  const imports = Object.keys(manifest.exports).map((entry) =>
    `import "${manifest.name}${entry.slice(1)}";`
  );
  writeFileSync(
    `${app.path}/entries.ts`,
    `${imports.join("\n")}
    import type { Session } from "${manifest.name}";
    // @ts-expect-error: if the package had lost its types, this would be no error.
    export const wrong = (session: Session<{ toServer: number }>) => session.send("text");`,
  );
  await run(app.path, DENO, "run", "--check", "-A", "entries.ts");

  const installed = `${app.path}/node_modules/${manifest.name}/package.json`;
  return JSON.parse(readFileSync(installed, "utf8"));
}

/** Pipes some text from one run of a `holdfast` command to another. */
async function pipeThrough(command, cwd) {
  await using listener = new Running(command, ["listen", "127.0.0.1:0"], { cwd });
  await using sender = new Running(command, ["connect", await listener.url()], {
    cwd,
    input: "held fast",
  });
  const [heard, sent] = await Promise.all([listener.done, sender.done]);
  assert.deepEqual([heard.stdout, heard.code, sent.code], ["held fast", 0, 0]);
}

/** `deno compile` downloads its runtime on first use, and no package registry carries that. */
async function lacksCompileRuntime() {
  using folder = tempFolder();
  writeFileSync(`${folder.path}/empty.js`, "");
  const { code, stderr } = await attempt(folder.path, DENO, "compile", "empty.js");
  return code !== 0 && /denort[^\s]*\.zip/.test(stderr);
}

Deno.test("package.json and deno.json describe the same package", () => {
  const built = Object.entries(manifest.exports).map(([entry, path]) => [
    entry,
    path.replace(/^\.\/(.*)\.ts$/, "./dist/$1.js"),
  ]);
  assert.deepEqual(
    [npmManifest.name, npmManifest.version, npmManifest.exports],
    [manifest.name, manifest.version, Object.fromEntries(built)],
  );
});

Deno.test("the README's example runs by URL with only network permission", async () => {
  using app = tempFolder();
  await using files = Deno.serve(
    { hostname: "127.0.0.1", port: 0, onListen() {} },
    (request) => new Response(readFileSync(ROOT + new URL(request.url).pathname)),
  );
  const host = `127.0.0.1:${files.addr.port}`;
  writeFileSync(`${app.path}/main.ts`, EXAMPLE.replace(manifest.name, `http://${host}/mod.ts`));
  const flags = ["--allow-net=127.0.0.1", `--allow-import=${host}`, `--reload=http://${host}`];
  assert.equal(await run(app.path, DENO, "run", ...flags, "main.ts"), GREETING);
});

Deno.test("the command that deno install makes from a clone pipes data", async () => {
  using clone = copyOfCheckout();
  using root = tempFolder();
  await run(clone.path, DENO, "install", "--root", root.path, ...documented("install"));
  await pipeThrough(`${root.path}/bin/holdfast`, root.path);
});

Deno.test("a Deno app runs the package that npm installs from a Git URL", {
  ignore: withoutNpm || findProgram("git").ignore,
}, async () => {
  using clone = copyOfCheckout();
  const author = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
  await run(clone.path, "git", "init");
  await run(clone.path, "git", "add", ".");
  await run(clone.path, "git", ...author, "commit", "--no-gpg-sign", "--message=Copy");
  await useFromNpm(`git+file://${clone.path}`);
});

Deno.test("a Deno app runs the package that deno pack builds", { ignore: withoutNpm }, async () => {
  using clone = copyOfCheckout();
  await run(clone.path, DENO, "pack", "--output", "holdfast.tgz");
  const { dependencies } = await useFromNpm(`${clone.path}/holdfast.tgz`);
  assert.deepEqual(npmManifest.dependencies, dependencies, "package.json lists what is imported");
});

const noRuntime = await lacksCompileRuntime();
const reason = noRuntime ? " (skipped: Deno cannot download its runtime, denort)" : "";

Deno.test(`the binary from deno compile pipes data${reason}`, { ignore: noRuntime }, async () => {
  using clone = copyOfCheckout();
  using elsewhere = tempFolder();
  await run(clone.path, DENO, "compile", ...documented("compile"));
  await pipeThrough(`${clone.path}/holdfast`, elsewhere.path);
});
