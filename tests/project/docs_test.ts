/** Keeps the README and the manual true to the code. */
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { FrameType } from "../../codec/frame.ts";
import manifest from "../../deno.json" with { type: "json" };
import * as sharedLimits from "../../limits.ts";
import * as serverLimits from "../../server_limits.ts";
import { Kind } from "../../endpoint/calls/envelope.ts";
import { Running } from "../support/cli.ts";

const ROOT = new URL("../../", import.meta.url);
const MANUAL = readdirSync(new URL("docs", ROOT)).filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);
const limits = { ...sharedLimits, ...serverLimits };
const REFERENCE = "docs/reference.md";
const PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", ...MANUAL];
const UNITS = { KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, s: 1e3, min: 6e4, days: 864e5 };

const read = (path) => readFileSync(new URL(path, ROOT), "utf8");
const matches = (text, pattern) => Array.from(text.matchAll(pattern), (match) => match[1]);

/** The text under one of the reference's topics. */
const topic = (title) =>
  read(REFERENCE).split(/^## /m).find((text) => text.startsWith(`${title}\n`));

/** The rows of tables that start with one name and then a value, such as `4 MiB`. */
function tabled(text) {
  const rows = text.matchAll(/^\| `(\w+)` +\| (?:([\d,]+) ?(\w*)|`"(\w+)"`) +\|/gm);
  return Object.fromEntries(Array.from(rows, ([, name, digits, unit, text]) => [
    name,
    text ?? Number(digits.replaceAll(",", "")) * (unit ? UNITS[unit] : 1),
  ]));
}

Deno.test("the examples in the docs and doc comments type-check and run", async () => {
  const files = [...PAGES, ...Object.values(manifest.exports)];
  const examples = files.flatMap((file) => matches(read(file), /(```ts)\n/g)).length;
  await using test = new Running(Deno.execPath(), ["test", "-A", "--doc", ...files], {
    cwd: fileURLToPath(ROOT),
  });
  const { code, stdout, stderr } = await test.done;
  assert.equal(code, 0, stdout + stderr);
  assert.match(stdout, new RegExp(`\\| ${examples} passed`));
});

Deno.test("the tables of options and limits agree with limits.ts", () => {
  const { storedResumeTimeoutMs, shutdownTimeoutMs, producerBufferCapacity, ...options } = {
    ...limits.DEFAULTS,
    ...limits.SERVER_DEFAULTS,
  };
  const rows = tabled(topic("Options") + topic("Fixed limits"));
  const constants = Object.keys(rows).filter((name) => name in limits);
  const actual = { ...options, ...Object.fromEntries(constants.map((key) => [key, limits[key]])) };
  assert.deepEqual(rows, actual);

  const page = read(REFERENCE);
  assert.ok(page.includes(`a store the default is ${storedResumeTimeoutMs / UNITS.days} days`));
  assert.ok(
    read("docs/deployment.md").includes(`what is left after ${shutdownTimeoutMs / UNITS.s} s`),
  );
  assert.ok(page.includes(`default capacity is ${producerBufferCapacity}.`));
  assert.equal(tabled(topic("Feeds")).maxBytes, limits.FEED_DEFAULTS.maxBytes);
  assert.deepEqual(tabled(topic("Postgres")), limits.POSTGRES_DEFAULTS);
  assert.equal(tabled(topic("Valkey")).leaseMs, limits.VALKEY_DEFAULTS.leaseMs);
});

Deno.test("every limit of the wire protocol is in the manual", () => {
  const wire = matches(read("limits.ts").split("// Tuning.")[0], /^export const (\w+) = [^{]/gm);
  const rows = { ...tabled(topic("Fixed limits")), ...tabled(read("docs/protocol.md")) };
  assert.ok(wire.includes("MAX_DEPTH"));
  for (const name of wire) assert.equal(rows[name], limits[name], name);
});

Deno.test("the protocol page gives every frame type and envelope its number", () => {
  const rows = Object.entries(tabled(read("docs/protocol.md"))).filter(([name]) =>
    !(name in limits)
  );
  assert.deepEqual(Object.fromEntries(rows), { ...FrameType, ...Kind });
});

Deno.test("every link in the docs leads to a file and a heading", () => {
  const slug = (heading) => heading.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-");
  const broken = PAGES.flatMap((page) =>
    matches(read(page), /\]\((?!https?:)([^)\s]+)\)/g).filter((link) => {
      const target = new URL(link, new URL(page, ROOT));
      if (!existsSync(target)) return true;
      return target.hash &&
        !matches(read(target), /^#+ (.*)$/gm).map(slug).includes(target.hash.slice(1));
    }).map((link) => `${page}: ${link}`)
  );
  assert.deepEqual(broken, []);
});

Deno.test("the source files and tasks that the docs name exist", () => {
  const text = PAGES.map(read).join("\n");
  const files = matches(text, /`(\w+\/[\w/]+\.ts)`/g);
  assert.deepEqual(files.filter((path) => !existsSync(new URL(path, ROOT))), []);
  const tasks = matches(text, /deno task ([\w:]+)/g);
  assert.deepEqual(tasks.filter((task) => !(task in manifest.tasks)), []);
});

Deno.test("the README lists every page of the manual", () => {
  assert.deepEqual(MANUAL.filter((page) => !read("README.md").includes(`](${page})`)), []);
});

Deno.test("the reference's contents list has every topic", () => {
  const [contents] = read(REFERENCE).split(/^## /m);
  assert.deepEqual(matches(contents, /\[([^\]]+)\]\(#/g), matches(read(REFERENCE), /^## (.*)$/gm));
});
