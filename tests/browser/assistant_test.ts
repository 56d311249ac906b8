/** Each thing that is said of `examples/assistant`. */
import assert from "node:assert/strict";
import { tokensOf } from "../../examples/assistant/model.ts";
import { connect } from "../../mod.ts";
import { Running } from "../support/cli.ts";
import { range } from "../support/pair.ts";
import { program } from "../support/programs.ts";
import { startProxy } from "../support/proxy.ts";
import { tempFolder } from "../support/runtime.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";
import { inChromium, PHONE } from "./driven.ts";

const whole = (question) => tokensOf(question).join("");

/** Servers on one store, behind one address that leads to the latest. */
async function deployment({ store, firstTokenMs = 50, tokenMs = 20 } = {}) {
  const stack = new AsyncDisposableStack();
  store ??= `${stack.use(tempFolder()).path}/assistant.db`;
  const proxy = stack.use(startProxy("http://127.0.0.1:1/"));
  const servers = [];
  async function start() {
    const pace = ["--first-token-ms", firstTokenMs, "--token-ms", tokenMs];
    const args = ["--port", 0, "--store", store, ...pace];
    const server = stack.use(program("examples/assistant/server.ts", args));
    servers.push(server);
    proxy.retarget(await server.url());
    return server;
  }
  return Object.assign(stack, {
    proxy,
    url: proxy.url,
    start,
    first: await start(),
    /** Ends the servers, and resolves to the token at which each writing of an answer began. */
    async writings() {
      const results = await Promise.all(servers.map((server) => server.kill("SIGTERM")));
      assert.deepEqual(results.map(({ stderr }) => stderr).join(""), "");
      const log = results.map(({ stdout }) => stdout).join("");
      return Array.from(log.matchAll(/^answering .* (\d+)$/gm), ([, token]) => Number(token));
    },
  });
}

async function ask(page, question) {
  await page.fill("#text", question);
  await page.press("#text", "Enter");
}

const reaches = (page, status) => page.waitForSelector(`li:last-child[data-status=${status}]`);
const isUnderWay = (page) => page.waitForSelector('.answer:has-text("stand-in")');

async function assertWhole(page, ...questions) {
  await page.waitForSelector(`li:nth-child(${questions.length})[data-status=done]`);
  await page.waitForSelector("li:not([data-status=done])", { state: "detached" });
  assert.deepEqual(await page.locator(".question").allTextContents(), questions);
  assert.deepEqual(await page.locator(".answer").allTextContents(), questions.map(whole));
}

inChromium("the assistant example", async (step) => {
  await step("one command starts it, and a question stays text", async (open) => {
    using folder = tempFolder();
    const args = ["--port", "0", "--store", `${folder.path}/a.db`, "--token-ms", "0"];
    const task = new Running(Deno.execPath(), ["task", "-q", "assistant", ...args]);
    try {
      const page = await open(await task.url());
      await ask(page, "<img src=x onerror=alert(1)> &amp;");
      await assertWhole(page, "<img src=x onerror=alert(1)> &amp;");
    } finally {
      await task.kill("SIGTERM");
    }
  });

  await step("an answer carries on after a reload, in a second tab and an outage", async (open) => {
    await using site = await deployment({ tokenMs: 50 });
    const page = await open(site.url);
    await ask(page, "Why?");
    await isUnderWay(page);
    await page.reload();
    const second = await open(site.url);
    await Promise.all([reaches(page, "answering"), reaches(second, "answering")]);
    site.proxy.refuse();
    site.proxy.cut();
    await page.waitForSelector('#connection:has-text("Offline")');
    site.proxy.restore();
    await assertWhole(page, "Why?");
    await assertWhole(second, "Why?");
    const stranger = await open(`${site.url}?user=other`);
    await ask(stranger, "Mine?");
    await reaches(stranger, "answering");
    assert.deepEqual(await stranger.locator(".question").allTextContents(), ["Mine?"]);
    assert.deepEqual(await site.writings(), [0, 0]);
  });

  for (const [how, signal] of [["redeployed", "SIGTERM"], ["killed", "SIGKILL"]]) {
    for (const isShared of [false, true]) {
      const name = `it carries on when its server is ${how}, on ${isShared ? "Valkey" : "SQLite"}`;
      await step(name, async (open) => {
        await using valkey = isShared ? await startValkey() : undefined;
        await using site = await deployment({ store: valkey?.url });
        const pages = [await open(site.url), await open(site.url)];
        if (isShared) await site.start();
        await ask(pages[0], "Why?");
        await isUnderWay(pages[0]);
        await site.first.kill(signal);
        await reaches(pages[0], "stalled");
        if (!isShared) await site.start();
        for (const page of pages) await assertWhole(page, "Why?");
        const [first, second, ...more] = await site.writings();
        assert.deepEqual([first, second > 0, more], [0, true, []]);
      }, { ignore: isShared && valkeyMissing });
    }
  }

  for (const [when, firstTokenMs] of [["in mid-answer", 0], ["before the first token", 1e6]]) {
    await step(`Stop works from a tab on another server, ${when}`, async (open) => {
      await using valkey = await startValkey();
      await using site = await deployment({ store: valkey.url, firstTokenMs, tokenMs: 200 });
      const page = await open(await site.first.url());
      const other = await open(await (await site.start()).url());
      await ask(page, "Why?");
      await reaches(other, firstTokenMs ? "thinking" : "answering");
      await other.click(".stop");
      const count = Number((await site.first.sees(/^left .* (\d+)$/m))[1]);
      assert.equal(count === 0, firstTokenMs > 0);
      await page.reload();
      for (const tab of [page, other]) {
        await reaches(tab, "stopped");
        assert.equal(await tab.textContent(".answer"), tokensOf("Why?").slice(0, count).join(""));
      }
      assert.deepEqual(await site.writings(), [0]);
    }, { ignore: valkeyMissing });
  }

  await step("a model that is slow to start is not taken over", async (open) => {
    await using site = await deployment({ firstTokenMs: 4000, tokenMs: 0 });
    const page = await open(site.url);
    await ask(page, "Why?");
    await assertWhole(page, "Why?");
    assert.deepEqual(await site.writings(), [0]);
  });

  await step("a resent question starts no second answer", async (open) => {
    await using site = await deployment({ tokenMs: 5 });
    const page = await open(site.url);
    for (const _duringAndAfter of [1, 2]) {
      await using session = await connect(`${site.url}live`, { credentials: "guest" });
      const question = { id: "one", text: "Why?" };
      await Promise.all([session.call("ask", question), session.call("ask", question)]);
      await assertWhole(page, "Why?");
    }
    await ask(page, "And?");
    await assertWhole(page, "Why?", "And?");
    assert.deepEqual(await site.writings(), [0, 0]);
  });

  await step("a question typed offline waits, and is sent after a reload", async (open) => {
    await using site = await deployment({ tokenMs: 0 });
    const page = await open(site.url);
    await page.evaluate(() => navigator.serviceWorker.ready.then(() => {}));
    await page.waitForSelector('#connection:has-text("Online")');
    await site.first.kill("SIGKILL");
    await ask(page, "Anyone?");
    await reaches(page, "waiting");
    await page.reload();
    await reaches(page, "waiting");
    assert.equal(await page.textContent("li .status"), "Waiting to be sent");
    await site.start();
    await assertWhole(page, "Anyone?");
    await page.reload();
    await assertWhole(page, "Anyone?");
    assert.deepEqual(await site.writings(), [0]);
  });

  await step("with its server down or hung it loads, and remembers a stop", async (open) => {
    await using site = await deployment({ tokenMs: 300 });
    const page = await open(site.url);
    await page.waitForSelector("#welcome");
    await page.evaluate(() => navigator.serviceWorker.ready.then(() => {}));
    await ask(page, "Why?");
    await reaches(page, "answering");
    site.proxy.silence({ newLinks: true });
    await page.click(".stop");
    await reaches(page, "stopping");
    await page.reload();
    await page.waitForSelector('#user:text("guest")');
    assert.match(await page.innerText("main"), /^Your conversation is on the server[^\n]*$/);
    site.proxy.restore();
    site.proxy.cut();
    await reaches(page, "stopped");
  });

  await step("earlier questions are a click away", async (open) => {
    await using site = await deployment({ firstTokenMs: 0, tokenMs: 0 });
    const questions = range(33).map(String);
    await using session = await connect(`${site.url}live`, { credentials: "guest" });
    for (const text of questions) await session.call("ask", { id: text, text });
    const page = await open(site.url);
    await assertWhole(page, ...questions.slice(3));
    await page.click('text="Show earlier questions (3)"');
    await assertWhole(page, ...questions);
    assert.equal(await page.isVisible("#earlier"), false);
  });

  await step("a refused user's question is marked as not sent", async (open) => {
    await using site = await deployment();
    const page = await open(`${site.url}?user=${"x".repeat(41)}`);
    await page.waitForSelector('#connection:text("Disconnected")');
    await ask(page, "Why?");
    await reaches(page, "unsent");
    assert.match(await page.textContent("#problem"), /1 to 40 characters/);
  });

  await step("its flags and a port in use get plain answers", async () => {
    await using site = await deployment();
    using folder = tempFolder();
    const { port } = new URL(site.url);
    const start = (...args) =>
      program("examples/assistant/server.ts", ["--store", `${folder.path}/a.db`, ...args]).done;
    assert.match((await start("--help")).stdout, /--port +Where to serve the page \(8000\)/);
    for (
      const [args, line] of [
        [["--port", port], /^port \d+ is in use \(choose another with --port\)\n$/],
        [["--port", "http"], /^--port is "http", not a number\n$/],
        [["--prot", "1"], /^Unknown option '--prot'.*\n$/],
      ]
    ) {
      const { code, stderr } = await start(...args);
      assert.match(stderr, line);
      assert.equal(code, 1);
    }
  });

  await step("Stop stays in place as the answer grows", async (open) => {
    await using site = await deployment({ tokenMs: 100 });
    const page = await open(site.url);
    await ask(page, "Why?");
    const place = await (await page.waitForSelector(".stop")).boundingBox();
    await page.waitForSelector('.answer:has-text("interrupt me")');
    await page.touchscreen.tap(place.x + place.width / 2, place.y + place.height / 2);
    await reaches(page, "stopped");
  }, PHONE);

  await step("it works by keyboard alone", async (open) => {
    await using site = await deployment({ tokenMs: 200 });
    const page = await open(site.url);
    await page.waitForSelector("#text:focus");
    await page.keyboard.type("One");
    await page.keyboard.press("Shift+Enter");
    await page.keyboard.type("two\n");
    await reaches(page, "answering");
    assert.equal(await page.textContent(".question"), "One\ntwo");
    await page.dispatchEvent("#text", "keydown", { key: "Escape", isComposing: true });
    assert.equal(await page.getAttribute("li", "data-status"), "answering");
    await page.keyboard.press("Escape");
    await reaches(page, "stopped");
    await page.keyboard.type("Again\n");
    await reaches(page, "answering");
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await reaches(page, "stopped");
    assert.equal(await page.evaluate(() => document.activeElement.id), "text");
  });

  await step("it fits a phone, and follows the answer", async (open) => {
    await using site = await deployment({ tokenMs: 0 });
    const page = await open(site.url);
    const question = "long".repeat(100);
    await page.fill("#text", question);
    await page.tap("#send");
    await assertWhole(page, question);
    const layout = await page.evaluate(() => {
      const box = (selector) => document.querySelector(selector).getBoundingClientRect();
      const main = document.querySelector("main");
      return {
        scrollsSideways: main.scrollWidth > innerWidth || document.body.scrollWidth > innerWidth,
        showsEnd: main.scrollHeight > main.clientHeight &&
          box(".answer").bottom <= box("main").bottom,
        canBeTapped: box("#send").height >= 44 && box("form").bottom <= innerHeight,
      };
    });
    assert.deepEqual(layout, { scrollsSideways: false, showsEnd: true, canBeTapped: true });
  }, PHONE);
});
