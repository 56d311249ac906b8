/** The page of `holdfast demo server`. */
import assert from "node:assert/strict";
import { connect } from "../../mod.ts";
import { inspectStore } from "../../store/sqlite.ts";
import { holdfast } from "../support/cli.ts";
import { range, until } from "../support/pair.ts";
import { startProxy } from "../support/proxy.ts";
import { tempFolder } from "../support/runtime.ts";
import { inChromium } from "./driven.ts";

const demo = (...args) => holdfast(["demo", "server", "ws://127.0.0.1:0/", ...args]);
const pageOf = async (server) => (await server.sees(/live page on (\S+)\n/))[1];
const isFlowing = (page) => page.waitForSelector('#echoed:not(:text-is("0"))');

/** All at one moment. */
function countsOf(page) {
  return page.$$eval(
    "dd, #rate",
    (all) =>
      Object.fromEntries(all.map(({ id, textContent }) => [id, +textContent.replaceAll(",", "")])),
  );
}

async function say(page, text) {
  await page.fill("#text", text);
  await page.press("#text", "Enter");
}

inChromium("the demo page", async (step) => {
  await step("it counts and plots through cuts, and its button keeps the focus", async (open) => {
    await using server = holdfast(["demo", "server", "127.0.0.1:0"]);
    const page = await open(await pageOf(server));
    await isFlowing(page);
    await page.focus("#cut");
    for (const cuts of [1, 2, 3]) {
      await page.keyboard.press("Enter");
      await page.waitForSelector(`#reconnects:text-is("${cuts}")`);
    }
    await server.sees(/dropped\n.*resumed\n/);
    const before = await page.textContent("#echoed");
    await page.waitForSelector(`#echoed:not(:text-is("${before}"))`);
    const { lost, repeated, reordered } = await countsOf(page);
    assert.deepEqual([lost, repeated, reordered], [0, 0, 0]);
    assert.match(await page.getAttribute("#line", "d"), /^M[\d. ]+(L[\d. ]+)+$/);
  });

  await step("a visitor's message waits, stays, and is shown whole as text", async (open) => {
    await using server = demo();
    await using proxy = startProxy(await pageOf(server));
    const page = await open(proxy.url);
    await isFlowing(page);
    proxy.refuse();
    proxy.cut();
    const text = `<img src=x onerror=alert(1)> &amp; ${"long".repeat(100)}`;
    await say(page, text);
    assert.equal(await page.textContent("#own small"), "waiting…");
    proxy.restore();
    await page.waitForSelector('#own small:has-text("came back in")');
    assert.equal(await page.textContent("#own span"), text);
    const fits = (item) => item.scrollWidth <= item.clientWidth && item.clientHeight > 60;
    assert.ok(await page.$eval("#own li", fits));
  });

  await step("a lost session shows what never came back, and keeps what is typed", async (open) => {
    await using server = demo();
    await using restarted = demo();
    await using proxy = startProxy(await pageOf(server));
    const page = await open(proxy.url);
    await isFlowing(page);
    await server.kill("SIGKILL");
    await say(page, "doomed");
    await page.waitForSelector('#rate:text-is("0")');
    proxy.retarget(await pageOf(restarted));
    await page.waitForSelector('#problem:has-text("The server has restarted")');
    const { sent, echoed, lost, rate } = await countsOf(page);
    assert.ok(lost > 0);
    assert.deepEqual([lost, rate], [sent - echoed, 0]);
    assert.match(await page.getAttribute("#lost", "class"), /found/);
    assert.equal(await page.textContent("#own small"), "never came back");
    assert.equal(await page.isVisible("#token"), false);

    await say(page, "later");
    assert.match(await page.textContent("#unsent"), /Not sent/);
    await page.click("#retry button");
    await page.waitForSelector("#state.connected");
    await page.press("#text", "Enter");
    await page.waitForSelector('#own li.back:has-text("later")');
  });

  await step(
    "after Ctrl-C it says that the session is lost, and shows nothing in green",
    async (open) => {
      await using server = demo();
      const page = await open(await pageOf(server));
      await isFlowing(page);
      const colour = () => page.$eval("#lost", (count) => getComputedStyle(count).color);
      const green = await colour();
      await server.kill("SIGINT");
      await page.waitForSelector(
        '#problem:has-text("The session is lost. The server was stopped")',
      );
      assert.equal(await page.textContent("#state"), "Session lost");
      assert.notEqual(await colour(), green);
    },
  );

  await step("a message that is too large is marked as not sent", async (open) => {
    await using server = demo();
    const page = await open(await pageOf(server));
    await isFlowing(page);
    await page.$eval("#text", (box) => {
      // Laying out this much text would take minutes.
      box.hidden = document.querySelector("#own").hidden = true;
      for (box.value of ["x".repeat(2 ** 24), "small"]) box.form.requestSubmit();
    });
    await page.waitForSelector("#own li.back", { state: "attached" });
    const [small, large] = await page.locator("#own small").allTextContents();
    assert.match(`${small}; ${large}`, /^came back.*; not sent: message is .*the limit/);
  });

  await step("it asks for a token only of a server that has one", async (open) => {
    const env = { HOLDFAST_TOKEN: "sesame" };
    await using server = holdfast(["demo", "server", "ws://127.0.0.1:0/echo"], { env });
    const page = await open(await pageOf(server));
    await page.waitForSelector('#problem:has-text("This server needs a token")');
    await page.waitForSelector("#token:focus");
    await say(page, "kept");
    await page.fill("#token", "wrong");
    await page.press("#token", "Enter");
    await page.waitForSelector('#problem:has-text("That token is wrong")');
    await page.fill("#token", "sesame");
    await page.press("#token", "Enter");
    await isFlowing(page);
    assert.equal(await page.inputValue("#text"), "kept");
    await server.kill("SIGINT");
    await page.waitForSelector("#retry");
    assert.equal(await page.isVisible("#token"), false);
  });

  await step(
    "with a store it keeps pace with the echoes, and leaves no dead session",
    async (open) => {
      using folder = tempFolder();
      const file = `${folder.path}/demo.db`;
      await using server = demo("--store", file);
      const page = await open(await pageOf(server));
      for (let [most, echoed] = [0, 0]; echoed < 1500;) {
        await page.waitForSelector(`#echoed:not(:text-is("${echoed.toLocaleString("en-US")}"))`);
        const counts = await countsOf(page);
        [most, echoed] = [Math.max(most, counts.rate), counts.echoed];
        assert.ok(counts.sent - echoed <= 100 + most / 2, JSON.stringify(counts));
      }
      await page.reload();
      await isFlowing(page);
      const session = await connect(await server.url());
      await session.sendAll(range(5000));
      await session.flush();
      session.abort();
      await server.sees(/(closed after.*?){2}/s);
      await until(() => inspectStore(file).length === 1);
    },
  );
});
