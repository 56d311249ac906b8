/** Each way of installing that docs/installing.md gives, from outside the checkout. */
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import manifest from "../../deno.json" with { type: "json" };
import npmManifest from "../../package.json" with { type: "json" };
import { findProgram, Running } from "../support/cli.ts";
import {
  copyOfCheckout,
  documented,
  EXAMPLE,
  GREETING,
  newApp,
  pipeThrough,
  ROOT,
  run,
  RUNTIMES,
  withoutNpm,
} from "../support/package.ts";
import { unusedUrl } from "../support/programs.ts";
import { tempFolder } from "../support/runtime.ts";

const DENO = Deno.execPath();
const ORDERS = 3000;
const FILES = {
  "main.ts": EXAMPLE,
  "entries.js": Object.keys(manifest.exports)
    .map((entry) => `import "${manifest.name}${entry.slice(1)}";`).join("\n"),
  "orders.ts": readFileSync(`${ROOT}examples/exactly_once.ts`, "utf8")
    .replace("../mod.ts", manifest.name)
    .replace("../store/sqlite.ts", `${manifest.name}/store/sqlite`),
};

/** Runs the README's example, and a stored session whose server and client are both killed. */
async function useOnEachRuntime(t, specifier) {
  using app = await newApp([specifier, "react@19"], FILES);
  for (const [name, { path, args, ignore }] of Object.entries(RUNTIMES)) {
    const fn = async () => {
      assert.match(await run(app.path, path, ...args, "main.ts"), GREETING);
      await run(app.path, path, ...args, "entries.js");
      const url = unusedUrl();
      const start = (role) =>
        new Running(path, [...args, "orders.ts", role, url, name, `${ORDERS}`], { cwd: app.path });
      {
        await using _killedServer = start("server");
        await using killedClient = start("client");
        await killedClient.sees(/recorded/);
      }
      await using _server = start("server");
      await using client = start("client");
      await client.sees(new RegExp(`${ORDERS} orders placed, ${ORDERS} receipts recorded`));
    };
    await t.step({ name: `on ${name}`, ignore, fn });
  }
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
  assert.match(await run(app.path, DENO, "run", ...flags, "main.ts"), GREETING);
});

Deno.test("the command that deno install makes from a clone pipes data", async () => {
  using clone = copyOfCheckout();
  using root = tempFolder();
  await run(
    clone.path,
    DENO,
    "install",
    "--root",
    root.path,
    ...documented("deno install").slice(2),
  );
  await pipeThrough(root.path, [`${root.path}/bin/holdfast`]);
});

Deno.test("the package that npm installs from a Git URL", {
  ignore: withoutNpm || findProgram("git").ignore,
}, async (t) => {
  using clone = copyOfCheckout();
  const author = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
  await run(clone.path, "git", "init");
  await run(clone.path, "git", "add", ".");
  await run(clone.path, "git", ...author, "commit", "--no-gpg-sign", "--message=Copy");
  await useOnEachRuntime(t, `git+file://${clone.path}`);
});

Deno.test("the tarball that npm pack builds", { ignore: withoutNpm }, async (t) => {
  using clone = copyOfCheckout();
  await run(clone.path, ...documented("npm pack"));
  await useOnEachRuntime(t, `${clone.path}/holdfast-holdfast-${manifest.version}.tgz`);
});

Deno.test("the tarball that deno pack builds has the library", { ignore: withoutNpm }, async () => {
  using clone = copyOfCheckout();
  await run(clone.path, DENO, "pack", "--output", "holdfast.tgz");
  using app = await newApp([`${clone.path}/holdfast.tgz`], FILES);
  assert.match(await run(app.path, DENO, "run", "--check", "-A", "main.ts"), GREETING);
  const installed = readFileSync(`${app.path}/node_modules/${manifest.name}/package.json`, "utf8");
  // `deno pack` lists no package that only has types, and knows no optional peers.
  const { "@types/pg": _, ...loaded } = npmManifest.dependencies;
  assert.deepEqual({ ...loaded, react: "^19.0.0" }, JSON.parse(installed).dependencies);
});
