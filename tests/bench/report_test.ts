import assert from "node:assert/strict";
import { parseSettings, plan, selected } from "../../bench/harness/settings.ts";
import { quantile, summarizeRatios } from "../../bench/harness/statistics.ts";
import { HOLDFAST, NATS, RAW } from "../../bench/peers/contenders.ts";
import { headline } from "../../bench/peers/results.ts";
import { barChart } from "../../bench/report/chart.ts";
import { lockedVersion } from "../../bench/report/environment.ts";
import { figure, table, verdict } from "../../bench/report/format.ts";
import { PERFORMANCE_PAGE, README, replaceRegion } from "../../bench/report/region.ts";

Deno.test("writing a region replaces its old content and nothing else", () => {
  const page = "a\n<!-- begin x -->\nold\n<!-- end x -->\n<!-- begin y -->\nb\n<!-- end y -->";
  const written = replaceRegion(page, "x", "costs $& more");
  assert.equal(written, page.replace("old", () => "\ncosts $& more\n"));
  assert.equal(replaceRegion(written, "x", "costs $& more"), written);
});

Deno.test("a region without both of its markers is an error that names them", () => {
  for (const page of ["", "<!-- begin x -->", "<!-- end x --><!-- begin x -->"]) {
    assert.throws(() => replaceRegion(page, "x", "new"), /begin x.*end x/);
  }
});

Deno.test("the performance page has a region for each command", () => {
  const page = Deno.readTextFileSync(PERFORMANCE_PAGE);
  for (
    const name of [
      "bench",
      "links",
      "shares",
      "runtimes",
      "peers",
      "durable",
      "feeds",
      "cluster",
      "broadcast",
      "valkey",
      "postgres",
      "scale",
      "restart",
    ]
  ) {
    assert.match(replaceRegion(page, name, "made-up figures"), /made-up figures/);
  }
});

Deno.test("a version is read from a lockfile without its peer dependencies", () => {
  const lockfile = new URL("../../bench/peers/drivers/deno.lock", import.meta.url);
  assert.match(lockedVersion("@replit/river", lockfile), /^\d+\.\d+\.\d+$/);
  assert.throws(() => lockedVersion("socket", lockfile), /does not list socket/);
});

Deno.test("quantiles sort by value and interpolate", () => {
  assert.equal(quantile([100, 9, 20], 0.5), 20);
  assert.equal(quantile([4, 1, 2, 3], 0.5), 2.5);
  assert.equal(quantile([7], 0.99), 7);
  assert.throws(() => quantile([], 0.5), /nothing was measured/);
});

Deno.test("a slowdown that hits both entrants leaves their ratio alone", () => {
  assert.deepEqual(summarizeRatios([50, 5, 40], [100, 10, 80]), {
    median: 0.5,
    min: 0.5,
    max: 0.5,
  });
});

Deno.test("figures keep three digits", () => {
  const values = [0.3333, 61.27, 2392, 9999, 622_400, 999_900, 9_170_000];
  assert.deepEqual(values.map(figure), ["0.333", "61.3", "2,390", "10k", "622k", "1M", "9.17M"]);
});

Deno.test("a target is judged before rounding", () => {
  assert.equal(verdict(0.4999, { atLeast: 0.5 }), "≥ 0.5: missed");
  assert.equal(verdict(0.5, { atLeast: 0.5 }), "≥ 0.5: met");
  assert.equal(verdict(1.301, { atMost: 1.3 }), "≤ 1.3: missed");
});

Deno.test("a table's columns line up", () => {
  assert.equal(
    table(["Work", "n"], [["a", "1,000"]]),
    "| Work | n     |\n| ---- | ----- |\n| a    | 1,000 |",
  );
});

Deno.test("a chart puts the best first, draws to scale, and keeps names as text", () => {
  const bar = (name, median) => ({ name, median, min: median, max: median, highlight: false });
  const bars = [bar("slow", 300), bar("<quick>", 100)];
  const svg = barChart([{ title: "Trip", unit: "µs", better: "lower", bars }]);
  assert.match(svg, /&#60;quick&#62;.*slow/s);
  const [quick, slow] = [...svg.matchAll(/<rect width="([\d.]+)"/g)].map((m) => Number(m[1]));
  assert.equal(slow / quick, 3);
});

Deno.test("--only matches part of a name in any case", () => {
  const rows = [{ name: "TCP, 64 B" }, { name: "TLS" }, { name: "Calls" }];
  const settings = parseSettings(["--only", "tcp", "--only", "CALL"], 1000);
  assert.deepEqual(selected(rows, settings), [rows[0], rows[2]]);
});

Deno.test("a partial or disturbed run cannot be written to the docs", () => {
  for (const flag of ["--short", "--only=tcp", "--profile=out"]) {
    assert.throws(() => parseSettings(["--write", flag], 1000), /needs a full run/);
  }
  assert.throws(() => parseSettings(["--runs", "many"], 1000), /"many"/);
});

Deno.test("one section can be written by itself, and an unknown one is named", () => {
  const sections = ["a", "b"].map((region) => ({ region, runMs: 1, rows: [{ name: region }] }));
  const regions = (...args) => plan(sections, args).map(([{ region }]) => region);
  assert.deepEqual(regions(), ["a", "b"]);
  assert.deepEqual(regions("--write", "--section", "B"), ["b"]);
  assert.deepEqual(regions("--only", "a"), ["a"]);
  assert.throws(() => regions("--section", "c"), /no section "c"/);
});

Deno.test("the README's ratios show a deficit, and no figure for a missing peer", () => {
  const row = { name: "Work", headline: true, metric: ["n"], better: "higher", peers: [HOLDFAST] };
  const samples = new Map([[HOLDFAST, [{ n: 1 }]], [RAW, [{ n: 4 }]]]);
  const ratios = headline([{ row, samples }], [[RAW], [NATS]]);
  assert.match(ratios, /Work +\| 0\.25× +\| – /);
  for (const name of ["peers", "durable", "broadcast"]) {
    assert.ok(
      replaceRegion(Deno.readTextFileSync(README), `headline ${name}`, ratios).includes(ratios),
    );
  }
});
