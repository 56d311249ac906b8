/** The npm package in the hands of the tools that applications use. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { gzipSync } from "node:zlib";
import manifest from "../../deno.json" with { type: "json" };
import { connect, serve } from "../../mod.ts";
import { CHROMIUM, FIREFOX, openInFirefox, startChromium } from "../support/browsers.ts";
import { findProgram, Running } from "../support/cli.ts";
import {
  attempt,
  copyOfCheckout,
  documented,
  newApp,
  pipeThrough,
  ROOT,
  run,
  RUNTIMES,
  withoutNpm,
} from "../support/package.ts";
import { echo, range, sleep, until } from "../support/pair.ts";
import { freePort } from "../support/ports.ts";
import { startProxy } from "../support/proxy.ts";
import { tempFolder } from "../support/runtime.ts";
import { ca, cert, key, noise, startSite } from "../support/transports.ts";

const TOOLS = ["typescript@7", "@types/node@22", "esbuild@0.28", "acorn@8", "workerd@1"];
const PAGE_TOOLS = ["vite@8", "react@19", "react-dom@19"];
const MAX_BUNDLE_BYTES = 54_500;
const { Node, Bun } = RUNTIMES;
const [JSC, OLD_NODE] = [findProgram("jsc"), findProgram("node20")];

// Playwright leaves timers and pipes of its own behind.
const OPTIONS = { ignore: withoutNpm, sanitizeOps: false, sanitizeResources: false };

Deno.test("the npm package", OPTIONS, async (t) => {
  using clone = copyOfCheckout();
  await run(clone.path, "npm", "pack");
  const tarball = `${clone.path}/holdfast-holdfast-${manifest.version}.tgz`;
  using app = await newApp([tarball, ...TOOLS, ...PAGE_TOOLS]);
  cpSync(`${ROOT}tests/fixtures/app`, app.path, { recursive: true });
  const step = (name, needs, fn) =>
    t.step({ name, fn, ignore: needs.some(({ ignore }) => ignore) });
  const tool = (name, ...args) => run(app.path, `${app.path}/node_modules/.bin/${name}`, ...args);
  const command = `node_modules/${manifest.name}/dist/cli/main.js`;

  await step("its types compile with no Deno types, for Node and for pages", [], async () => {
    const strictly = ["--noEmit", "--strict", "--target", "es2022", "--skipLibCheck", "false"];
    const forNode = ["--module", "nodenext", "--lib", "es2022", "--types", "node"];
    await tool("tsc", ...strictly, ...forNode, "server_types.ts");
    // This application has never heard of Node.
    using bare = await newApp([tarball], { "page.ts": readFileSync(`${app.path}/page_types.ts`) });
    const forPages = ["--module", "esnext", "--moduleResolution", "bundler", "--lib", "es2022,dom"];
    await run(bare.path, `${app.path}/node_modules/.bin/tsc`, ...strictly, ...forPages, "page.ts");
  });

  writeFileSync(`${app.path}/connect.js`, `export { connect } from "${manifest.name}";`);
  const bundle = await tool("esbuild", "connect.js", "--bundle", "--minify", "--format=esm");
  writeFileSync(`${app.path}/bundle.mjs`, bundle);

  await step(
    "connect alone keeps to its size, is ES2022, and has only a client in it",
    [],
    async () => {
      const { length } = gzipSync(bundle);
      assert.ok(length <= MAX_BUNDLE_BYTES, `it is ${length} bytes`);
      const foreign =
        /Deno\.|new Function|"node:|createServer|sec-websocket|maxHandshakes|DatabaseSync|redis|checkDeadlines\(\)\{/i;
      const mereNames = /maxHandshakes:\d+|"maxHandshakes"|"Deno\.customInspect"/g;
      assert.doesNotMatch(bundle.replace(mereNames, ""), foreign);
      await tool("acorn", "--ecma2022", "--module", "--silent", "bundle.mjs");
    },
  );

  await step("JavaScriptCore parses that bundle", [JSC], async () => {
    const check = (file) => attempt(app.path, JSC.path, "-e", `checkModuleSyntax(read("${file}"))`);
    writeFileSync(`${app.path}/broken.mjs`, `${bundle} let let;`);
    assert.deepEqual([(await check("bundle.mjs")).code, (await check("broken.mjs")).code > 0], [
      0,
      true,
    ]);
  });

  await step("that bundle works in workerd, for requests that overlap", [Node], async () => {
    const slowEcho = (input) => sleep(500).then(() => input);
    await using server = await serve("ws://127.0.0.1:0/", { methods: { slowEcho } });
    const host = `127.0.0.1:${freePort()}`;
    const { default: binary } = createRequire(`${app.path}/`)("workerd");
    const args = ["serve", "workerd.capnp", `--socket-addr=http=${host}`, "--control-fd=1"];
    await using workerd = new Running(binary, args, { cwd: app.path });
    await workerd.sees(/"listen"/);
    const answers = [];
    for (const way of ["websocket", "http", "websocket", "http"]) {
      answers.push(fetch(`http://${host}/?way=${way}&url=${server.url}`).then((it) => it.json()));
      await until(() => server.sessions.size > 0);
    }
    assert.deepEqual(await Promise.all(answers), range(4).map(() => [300_000, 0]));
  });

  await step("that bundle resumes in Firefox", [FIREFOX], async () => {
    const { promise: verdict, resolve: report } = Promise.withResolvers();
    await using site = await startSite("http://127.0.0.1:0/", ({ url }, response) => {
      if (url.startsWith("/report?")) report(JSON.parse(decodeURIComponent(url.slice(8))));
      const isScript = url === "/bundle.mjs";
      response.setHeader("content-type", isScript ? "text/javascript" : "text/html");
      response.end(isScript ? bundle : readFileSync(`${app.path}/resume.html`));
    });
    await using proxy = startProxy(site.url, { cutAfterBytes: [400_000, 900_000] });
    await using server = await serve([], { onSession: echo });
    server.attach(site.http, { path: "/live" });
    await using _firefox = openInFirefox(proxy.url);
    const { intact, reconnects, error } = await verdict;
    assert.deepEqual({ intact, error }, { intact: 5000, error: undefined });
    assert.ok(reconnects >= 5, `only ${reconnects} reconnects`);
  });

  await step(
    "under Vite, a React page in StrictMode loses no message",
    [Node, CHROMIUM],
    async () => {
      await using vite = new Running(Node.path, ["vite_server.js"], { cwd: app.path });
      await using browser = await startChromium();
      const page = await browser.newPage();
      const viteConnected = page.waitForEvent(
        "console",
        (line) => line.text() === "[vite] connected.",
      );
      await page.goto(await vite.url());
      await viteConnected;
      await page.waitForSelector("li:text-is('299')");
      assert.deepEqual((await page.locator("li").allTextContents()).map(Number), range(300));
      assert.ok(await page.evaluate(() => effects) >= 4, "the loop was never restarted");
      await page.waitForSelector("p:text-is('a b c')");
    },
  );

  await step("its command runs under npx", [Node], async () => {
    await pipeThrough(app.path, ["npx", "--no", "holdfast"]);
  });

  await step("bun build --compile makes one binary of the command", [Bun], async () => {
    await run(app.path, ...documented("bun build"));
    using elsewhere = tempFolder();
    await pipeThrough(elsewhere.path, [`${app.path}/holdfast`]);
  });

  await step("a Node that is too old is told so", [OLD_NODE], async () => {
    const uses = [
      [command, "--version"],
      ["-e", `import("${manifest.name}").then((it) => it.connect("tcp://127.0.0.1:1"))`],
      ["-e", `import("${manifest.name}").then((it) => it.serve([]))`],
      ["-e", `import("${manifest.name}/store/sqlite").then((it) => it.sqliteStore("x"))`],
    ];
    for (const args of uses) {
      const { stderr } = await attempt(app.path, OLD_NODE.path, ...args);
      assert.match(stderr, /needs Node 22\.16\.0 or later, and this is 20\./);
    }
  });

  // HOLDFAST_TEST_MB=200 runs these at full size.
  const file = noise(Number(process.env.HOLDFAST_TEST_MB ?? 16) * 1e6);
  const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
  for (const names of [["Node", "Deno"], ["Deno", "Node"], ["Bun", "Node"], ["Deno", "Bun"]]) {
    const [from, to] = names.map((name) => RUNTIMES[name]);
    await step(`a file crosses 50 cuts from ${names.join(" to ")}`, [from, to], async () => {
      const start = ({ path, args }, words, input) =>
        new Running(path, [...args, command, ...words], { cwd: app.path, input });
      await using listener = start(to, ["listen", "127.0.0.1:0"]);
      const cutAfterBytes = [Math.floor(file.length / 100), Math.floor(file.length / 55)];
      await using proxy = startProxy(await listener.url(), { cutAfterBytes });
      await using sender = start(from, ["connect", proxy.url], file);
      assert.equal((await sender.done).code, 0, (await sender.done).stderr);
      assert.equal(sha256((await listener.done).bytes), sha256(file));
      assert.ok(proxy.cuts >= 50, `only ${proxy.cuts} cuts`);
    });
  }

  for (const [name, runtime] of Object.entries({ Node, Bun })) {
    await step(`${name} and Deno call each other over every transport`, [runtime], async () => {
      const tls = { cert, key, caCerts: [ca], clientCaCerts: [ca] };
      const urlsFor = (side) => [
        ...["tcp", "tls", "ws", "wss"].map((scheme) => `${scheme}://127.0.0.1:0`),
        `unix://${app.path}/${name}-${side}.sock`,
      ];
      await using server = await serve(urlsFor("here"), {
        tls,
        authenticate: () => true,
        methods: { echo: (input) => input },
      });
      const settings = JSON.stringify({ tls, urls: urlsFor("there") });
      await using relay = new Running(runtime.path, [...runtime.args, "relay.js", settings], {
        cwd: app.path,
      });
      const urls = JSON.parse((await relay.sees(/(\[.*\])\n/))[1]);
      const value = { bytes: noise(300_000), when: new Date(0), big: 2n ** 70n, text: "\ufeffé" };
      for (const [index, url] of urls.entries()) {
        await using client = await connect(url, { tls });
        assert.deepEqual(await client.call("relay", { to: server.urls[index], value }), value);
      }
    });
  }
});
