/** The files that the manual's pages on React, the AI SDK and testing show, in an app of their own. */
import assert from "node:assert/strict";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import manifest from "../../deno.json" with { type: "json" };
import { CHROMIUM, startChromium } from "../support/browsers.ts";
import { Running } from "../support/cli.ts";
import { copyOfCheckout, newApp, ROOT, run, RUNTIMES, withoutNpm } from "../support/package.ts";
import { eventually, PATIENCE_MS } from "../support/pair.ts";

const PACKAGES = [
  ...[
    "react@19",
    "react-dom@19",
    "ai@7",
    "@ai-sdk/react@4",
    "zod@4",
    "vite@8",
    "@vitejs/plugin-react@6",
  ],
  ...["typescript@7", "@types/react@19", "@types/node@22", "jest@30", "jest-environment-jsdom@30"],
  ...["vitest@5", "jsdom@31", "@testing-library/react@16", "@testing-library/user-event@14"],
];
const MANUAL = Object.fromEntries(["react", "ai", "testing"].flatMap((page) => {
  const text = readFileSync(`${ROOT}docs/${page}.md`, "utf8");
  return Array.from(
    text.matchAll(/```\w+ ignore\n\/\/ ([\w.]+)\n(.*?)```/gs),
    (match) => match.slice(1),
  );
}));
const { Node } = RUNTIMES;

// Playwright leaves timers and pipes of its own behind.
const OPTIONS = { ignore: withoutNpm || Node.ignore, sanitizeOps: false, sanitizeResources: false };

Deno.test("the manual's React app", OPTIONS, async (t) => {
  using clone = copyOfCheckout();
  await run(clone.path, "npm", "pack");
  using app = await newApp(
    [`${clone.path}/holdfast-holdfast-${manifest.version}.tgz`, ...PACKAGES],
    MANUAL,
  );
  cpSync(`${ROOT}tests/fixtures/react_app`, app.path, { recursive: true });
  const tool = (name, ...args) => run(app.path, `${app.path}/node_modules/.bin/${name}`, ...args);

  await t.step("it has the types that it should", async () => {
    const files = [...Object.keys(MANUAL).filter((name) => /tsx?$/.test(name)), "types.tsx"];
    const flags =
      "--noEmit --strict --jsx react-jsx --module preserve --allowImportingTsExtensions --skipLibCheck";
    await tool("tsc", ...flags.split(" "), ...files);
  });

  await t.step("its tests pass in Vitest", async () => {
    assert.match(await tool("vitest", "run", ".test."), /Tests +2 passed \(2\)/);
  });

  await t.step("Jest needs what the manual says", async () => {
    const jest = ["--experimental-vm-modules", "node_modules/jest/bin/jest.js", "spec"];
    for (const name of ["node", "./environment.cjs"]) {
      await run(app.path, Node.path, ...jest, "--testEnvironment", name);
    }
  });

  if (CHROMIUM.ignore) return await t.step({ name: "in Chromium", ignore: true, fn() {} });
  await using vite = new Running(Node.path, ["vite_server.js"], { cwd: app.path });
  await using browser = await startChromium();
  const url = await vite.url(), complaints = [];
  const ask = async (path) => await (await fetch(url + path)).text();
  const context = await browser.newContext();
  context.setDefaultTimeout(PATIENCE_MS);
  context.on("weberror", (error) => complaints.push(error.error()));
  context.on("console", (line) => {
    // A dial fails during a deploy.
    if (line.type() === "error" && !/WebSocket|Failed to load/.test(line.text())) {
      complaints.push(line.text());
    }
  });
  const [page, other] = [await context.newPage(), await context.newPage()];
  const shows = (tab, text) => tab.getByText(text, { exact: true }).waitFor();
  const change = (tab, change) => tab.evaluate((change) => globalThis.change(change), change);

  await t.step("it renders on a server, and an inline input starts one follow", async () => {
    assert.match(await ask(""), /connecting, loading: undefined.*Loading…/);
    for (const tab of [page, other]) {
      await tab.goto(url), await shows(tab, "connected, done: order 7 of ada");
    }
    assert.ok(await page.evaluate(() => renders.length) < 20);
  });

  await t.step("no render shows the last user's or the last input's data", async () => {
    await change(page, { user: "" });
    await shows(page, "connecting, loading: undefined");
    await change(page, { user: "cy" });
    await shows(page, "connected, done: order 7 of cy");
    await change(page, { user: "bob" });
    await shows(page, "connected, done: order 7 of bob");
    await change(page, { order: 8 });
    await shows(page, "connected, error: no such order");
    await change(page, { order: 9 });
    await shows(page, "connected, done: order 9 of bob");
    const renders = await page.evaluate(() => globalThis.renders);
    assert.ok(renders.some(({ code }) => code === "internal"));
    assert.deepEqual(
      renders.filter(({ user, order, data }) => data && data !== `order ${order} of ${user}`),
      [],
    );
    await eventually(async () => await ask("linked") === "ada,ada,bob,bob");
  });

  await t.step(
    "what is shared outlasts a deploy and hot reloading, which leaks no client",
    async () => {
      await page.getByLabel("Note").fill("One");
      await shows(other, "Typing: bob");
      await ask("deploy");
      await page.getByLabel("Note").press("Enter");
      await shows(other, "bob: One");
      await page.getByLabel("Note").fill("Two");
      await shows(other, "Typing: bob");
      const edit = (file, ...words) =>
        writeFileSync(
          `${app.path}/${file}`,
          readFileSync(`${app.path}/${file}`, "utf8").replace(...words),
        );
      edit("app.jsx", "First edition", "Second edition");
      await shows(page, "Second edition");
      edit("notes.tsx", "Typing:", "Writing:");
      await shows(other, "Writing: bob");
      await ask("deploy");
      await other.reload();
      await shows(other, "Writing: bob");
      await page.getByLabel("Note").press("Enter");
      for (const tab of [page, other]) {
        await shows(tab, "bob: Two");
        await tab.getByText("(waiting)").waitFor({ state: "detached" });
        assert.deepEqual(await tab.locator("li").allTextContents(), ["bob: One", "bob: Two"]);
      }
      await eventually(async () => await ask("linked") === "ada,ada,bob,bob");
    },
  );

  await t.step(
    "useChat gets an answer whole after an unmount, and Stop ends it in each tab",
    async () => {
      const counts = (tab, upTo) =>
        tab.waitForSelector(`.assistant:text-matches("^0 1 2 .* ${upTo} ")`);
      await change(other, { user: "bob" });
      await page.getByText("Ask").click();
      await counts(page, 4);
      await change(page, { hasChat: false });
      await other.reload();
      await shows(other, "connected, done: order 7 of ada");
      assert.equal(await other.locator(".assistant").count(), 0);
      await change(other, { user: "bob" });
      await counts(other, 20);
      await change(page, { hasChat: true });
      await counts(page, 25);
      await other.getByText("Stop").click();
      await page.waitForSelector('section[aria-busy="false"]');
      const words = (await page.textContent(".assistant")).trim().split(" ").map(Number);
      assert.deepEqual(words, words.map((_, at) => at));
      assert.ok(words.length < 600);
    },
  );
  assert.deepEqual(complaints, []);

  await t.step("a hook that was refused starts again when its client does", async () => {
    await change(page, { user: "dee", order: 10 });
    await shows(page, "connected, live: order 10 of dee");
    await ask("abort");
    await page.getByText(/^closed, error: /).waitFor();
    await page.evaluate(() => client.reconnect());
    await shows(page, "connected, live: order 10 of dee");
  });
});
