/** The layout in `docs/architecture.md`, checked against the module graph that Deno builds. */
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import config from "../../deno.json" with { type: "json" };

const ROOT = new URL("../../", import.meta.url);
const ENTRY_POINTS = Object.values(config.exports).map((path) => path.slice("./".length));
/** Each may import from itself and from those before it. */
const LAYERS = [
  ...["limits.ts", "server_limits.ts", "errors.ts", "versions.ts"],
  ...["codec", "session", "transport", "store", "endpoint", "client", "server", "durability"],
  ...["telemetry", "adapters", "mod.ts", "otel.ts", "react.ts", "ai.ts"],
];
/** The same, for the folders inside these two. */
const FOLDERS = {
  endpoint: ["api", "channels", "calls"],
  server: ["upkeep", "feeds", "presence", "groups", "mail", "users", "limits"],
};
const PROGRAMS = ["cli", "examples"];

const partOf = (path) => path.split("/")[0];
const shorten = (specifier) => specifier.replace(ROOT.href, "");
const isOurs = (specifier) => !specifier.includes(":");

function filesOf(part) {
  if (part.endsWith(".ts")) return [part];
  return readdirSync(new URL(part, ROOT), { recursive: true })
    .filter((name) => name.endsWith(".ts")).map((name) => `${part}/${name}`);
}

/** Every `[from, to, isCode]` that these files lead to, with dynamic imports and imports of our own types. */
function importsFrom(files) {
  const source = files.map((file) => `import "${new URL(file, ROOT)}";`).join("");
  const root = `data:application/typescript,${encodeURIComponent(source)}`;
  const options = { cwd: ROOT, encoding: "utf8", maxBuffer: Infinity };
  const { modules } = JSON.parse(execFileSync(Deno.execPath(), ["info", "--json", root], options));
  assert.deepEqual(modules.filter(({ error }) => error), []);
  return modules.filter(({ specifier }) => specifier.startsWith("file:")).flatMap((module) =>
    (module.dependencies ?? []).filter(({ code, type }) =>
      code || type.specifier.startsWith("file:")
    )
      .map((
        { code, type },
      ) => [...[module.specifier, (code ?? type).specifier].map(shorten), !!code])
  );
}

const imports = importsFrom([...LAYERS, ...PROGRAMS].flatMap(filesOf));

/** Fails on each import by these parts that `allowed` refuses. */
function check(parts, allowed) {
  const found = imports.filter(([from]) => parts.includes(partOf(from)));
  assert.ok(found.length > 0, `found no imports in ${parts}`);
  assert.deepEqual(found.filter(([from, to]) => !allowed(from, to)), []);
}

/** The names and calls in a file's code that `matches` picks. */
function usesIn(file, matches, source = readFileSync(new URL(file, ROOT), "utf8")) {
  const uses = [];
  const create = ({ sourceCode }) => ({
    "Identifier, CallExpression, NewExpression"(node) {
      const text = sourceCode.getText(node);
      if (matches(text, node)) uses.push(`${file}: ${text}`);
    },
  });
  Deno.lint.runPlugin({ name: "layout", rules: { uses: { create } } }, file, source);
  return uses;
}

Deno.test("each layer of the library imports only from those before it", () => {
  check(LAYERS, (from, to) => {
    const above = LAYERS.slice(0, LAYERS.indexOf(partOf(from)) + 1);
    return !isOurs(to) || above.includes(partOf(to)) || ENTRY_POINTS.includes(from);
  });
});

for (const [part, folders] of Object.entries(FOLDERS)) {
  Deno.test(`each folder of the ${part} imports only from those before it`, () => {
    const rank = (path) => partOf(path) === part ? folders.indexOf(path.split("/")[1]) : -1;
    check([part], (from, to) => rank(from) === -1 || rank(to) <= rank(from));
  });
}

Deno.test("the client and the server import nothing of each other", () => {
  check(["server"], (_, to) => partOf(to) !== "client");
});

Deno.test("no file of the library leads back to itself, unless through a type", () => {
  let left = imports.filter(([from, to, isCode]) =>
    isCode && LAYERS.includes(partOf(from)) && isOurs(to)
  );
  // An import of a file that imports nothing is in no circle. What this never removes is in one.
  for (let before = Infinity; left.length < before;) {
    before = left.length;
    const [importers, imported] = [0, 1].map((end) => new Set(left.map((pair) => pair[end])));
    left = left.filter(([from, to]) => imported.has(from) && importers.has(to));
  }
  assert.deepEqual(left, []);
});

Deno.test("transports know nothing of sessions, and stores nothing of either", () => {
  check(["transport"], (_, to) => partOf(to) !== "session");
  check(["store"], (_, to) => !["transport", "session"].includes(partOf(to)));
});

Deno.test("the command and the examples use only the public entry points", () => {
  // The helpers have nothing to do with sessions.
  const open = [
    ...ENTRY_POINTS,
    "deno.json",
    "transport/urls.ts",
    "codec/pem.ts",
    "versions.ts",
  ];
  check(PROGRAMS, (from, to) => !isOurs(to) || partOf(to) === partOf(from) || open.includes(to));
});

Deno.test("the codec and the session logic have no socket, timer, promise or random source", () => {
  check(["codec", "session"], (_, to) => isOurs(to) || to.startsWith("npm:cbor-x@"));
  const outside = new Set([
    ...["Deno", "process", "globalThis", "fetch", "WebSocket", "MessageChannel", "crypto"],
    ...["setTimeout", "setInterval", "setImmediate", "performance", "Temporal"],
    ...["Promise", "queueMicrotask"],
  ]);
  const calls =
    /^(Date\.now\(\)|new Date\(\)|Math\.random\(\)|AbortSignal\.timeout\(|[\w.#]*clock\.after\()/;
  const isOutside = (text, { type }) =>
    type === "Identifier" ? outside.has(text) : calls.test(text);
  assert.equal(usesIn("sample.ts", isOutside, "setTimeout(() => Date.now()); // Deno").length, 2);
  const files = ["codec", "session"].flatMap(filesOf);
  assert.deepEqual(files.flatMap((file) => usesIn(file, isOutside)), []);
});

Deno.test("the client and the server hold no end of a lane", () => {
  const isEnd = (text) => /^(sender|receiver|senders|receivers|channelSenders)$/.test(text);
  const files = ["client", "server", "telemetry"].flatMap(filesOf);
  assert.deepEqual(files.flatMap((file) => usesIn(file, isEnd)), []);
});

Deno.test("only one folder of the library calls on Deno", () => {
  const isDeno = (text) => text === "Deno";
  const files = LAYERS.flatMap(filesOf).filter((file) => usesIn(file, isDeno).length > 0);
  assert.deepEqual([...new Set(files.map(dirname))], ["transport/deno"]);
});

Deno.test("mod.ts pulls in no database, adapter, telemetry package or Node module", () => {
  const reached = new Set(importsFrom(["mod.ts"]).map(([, to]) => to));
  const packages = [...reached].filter((to) => !isOurs(to)).map((to) => to.replace(/@\^.*/, ""));
  assert.deepEqual(packages, ["npm:cbor-x"]);
  const optional = /^(telemetry|adapters|store\/(sqlite|valkey|postgres|indexeddb))\b/;
  assert.deepEqual([...reached].filter((to) => optional.test(to)), []);
});

Deno.test("the library names each npm package in one place", () => {
  const packages = imports
    .filter(([from, to]) => LAYERS.includes(partOf(from)) && to.startsWith("npm:"))
    .map(([, to]) => /^npm:\/?(@?[^@]+)/.exec(to)[1]);
  assert.deepEqual(packages.sort(), [
    "@opentelemetry/api",
    "@redis/client",
    "cbor-x",
    "idb",
    "pg",
    "react",
  ]);
});
