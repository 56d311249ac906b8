/** Each thing that is said of `examples/desk`, on two servers. */
import assert from "node:assert/strict";
import { chmodSync, existsSync, globSync } from "node:fs";
import { mockText } from "../../examples/desk/draft.ts";
import { Running } from "../support/cli.ts";
import { postgresMissing, startPostgres } from "../support/postgres.ts";
import { program } from "../support/programs.ts";
import { startProxy } from "../support/proxy.ts";
import { tempFolder } from "../support/runtime.ts";
import { inChromium, PHONE } from "./driven.ts";

const NEEDS = { ignore: postgresMissing };

/** Two servers on one Postgres, each behind its own address. `deploy` replaces the one at an address. */
async function deployment(tokenMs = 20) {
  const stack = new AsyncDisposableStack();
  const postgres = stack.use(await startPostgres());
  async function start() {
    const args = ["--port", 0, "--token-ms", tokenMs];
    const server = stack.use(
      program("examples/desk/server.ts", args, { env: { DATABASE_URL: postgres.url } }),
    );
    return Object.assign(server, { address: await server.url() });
  }
  const servers = await Promise.all([start(), start()]);
  const proxies = servers.map(({ address }) => stack.use(startProxy(address)));
  return Object.assign(stack, {
    ...{ postgres, servers, proxies, start },
    async deploy(index, next) {
      const old = servers[index];
      servers[index] = next;
      proxies[index].retarget(next.address);
      const { code, stderr } = await old.kill("SIGTERM");
      assert.deepEqual([code, stderr], [0, ""]);
    },
  });
}

const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const sees = (page, selector) => page.waitForSelector(selector);
const loses = (page, selector) => page.waitForSelector(selector, { state: "detached" });
const viewer = (name) => `.viewers [aria-label="${name}"]`;
const replies = (page) => page.locator(".reply .text").allTextContents();

async function signIn(page, name) {
  await page.getByLabel("Your name").fill(name);
  await press(page, "Sign in");
  await sees(page, ".state.connected");
  return page;
}

async function reply(page, text) {
  await page.fill("textarea", text);
  await page.press("textarea", "Enter");
}

inChromium("the desk example", async (step) => {
  await step("one command starts it and its Postgres, and it fits a phone", async (open) => {
    using folder = tempFolder();
    chmodSync(folder.path, 0o777);
    const args = ["task", "-q", "desk", "--port", "0", "--token-ms", "150"];
    const task = new Running(Deno.execPath(), args, {
      env: { TMPDIR: folder.path, DATABASE_URL: "" },
    });
    try {
      const page = await signIn(await open(await task.url()), "Ada");
      await page.tap('text="Receipts print blank"');
      const text = `<img src=x onerror=alert(1)> ${"long".repeat(100)}`;
      await reply(page, text);
      await sees(page, ".reply.own:not(.waiting)");
      assert.equal((await replies(page))[1], text);
      await press(page, "Draft");
      const stop = await (await sees(page, 'button:text("Stop")')).boundingBox();
      await sees(page, '.draft:has-text("I have read through")');
      await page.touchscreen.tap(stop.x + stop.width / 2, stop.y + stop.height / 2);
      await sees(page, 'button:text("Use draft")');
      assert.doesNotMatch(await page.textContent(".draft"), /as soon as/);
      const misfits = await page.$$eval(
        "button, textarea, .text, h2",
        (all) =>
          all.filter((element) => {
            const { right, height } = element.getBoundingClientRect();
            return right > innerWidth || (element.matches("button") && height > 0 && height < 44);
          }).map(({ outerHTML }) => outerHTML),
      );
      assert.deepEqual(misfits, []);
      await page.getByLabel("All tickets").tap();
      await sees(page, 'nav li:first-child:has-text("longlong")');
    } finally {
      await task.kill("SIGTERM");
    }
    assert.ok(existsSync(globSync(`${folder.path}/holdfast-desk-*/data`)[0]));
    assert.deepEqual(globSync(`${folder.path}/**/postmaster.pid`), []);
  }, { ...NEEDS, ...PHONE });

  await step("two agents on two servers work together through a deploy", async (open) => {
    await using desk = await deployment(100);
    const [ada, bob] = [await open(desk.proxies[0].url), await open(desk.proxies[1].url)];
    await Promise.all([signIn(ada, "Ada"), signIn(bob, "Bob")]);
    await press(ada, "New ticket");
    await ada.getByLabel("Customer").fill("Mill Lane School");
    await ada.getByLabel("Subject").fill("No sound");
    await press(ada, "Open ticket");
    for (const page of [ada, bob]) await page.click('nav li:first-child a:has-text("No sound")');
    await Promise.all([sees(ada, viewer("Bob")), sees(bob, viewer("Ada"))]);
    await ada.fill("textarea", "Is it");
    await sees(bob, 'text="Ada is typing…"');
    await reply(ada, "Is it muted?");
    await sees(bob, '.reply:has-text("Is it muted?")');
    await loses(bob, 'text="Ada is typing…"');

    const next = await desk.start();
    await bob.evaluate(() => {
      const viewers = document.querySelector(".viewers");
      new MutationObserver(() => globalThis.hasBlinked = true).observe(viewers, {
        childList: true,
      });
    });
    await press(ada, "Draft");
    await sees(ada, '.draft:has-text("Thank you")');
    const deployed = desk.deploy(0, next);
    await reply(bob, "During the deploy");
    await reply(ada, "From both sides");
    assert.ok(await ada.isVisible('button:text("Stop")'), "the draft was over before the deploy");
    await deployed;
    await sees(ada, 'button:text("Use draft")');
    assert.equal(await ada.textContent(".draft .text"), mockText("Ada"));
    assert.equal(await bob.isVisible(".draft"), false);
    await press(ada, "Use draft");
    await sees(bob, 'text="Ada is typing…"');
    await press(ada, "Send");
    for (const page of [ada, bob]) await sees(page, ".reply:nth-child(4):not(.waiting)");
    const { length } = await desk.postgres.query("select from desk.replies where ticket = 4");
    assert.deepEqual([await replies(bob), length], [await replies(ada), 4]);
    assert.equal(await bob.evaluate(() => globalThis.hasBlinked), undefined);

    await press(bob, "Close");
    await sees(ada, 'nav li:last-child:has-text("No sound"):has-text("Closed")');
    await ada.click('text="Charged twice in March"');
    await loses(bob, viewer("Ada"));
  }, NEEDS);

  await step(
    "offline replies outlast a reload, and go as the user who wrote them",
    async (open) => {
      await using desk = await deployment();
      const [proxy] = desk.proxies;
      const ada = await signIn(await open(`${proxy.url}#1`), "Ada");
      const bob = await signIn(await open(`${desk.proxies[1].url}#2`), "Bob");
      await ada.evaluate(() => navigator.serviceWorker.ready.then(() => {}));
      await sees(ada, ".reply");
      proxy.refuse();
      proxy.cut();
      await sees(ada, '.state:text("Offline")');
      for (const text of ["One", "Two"]) await reply(ada, text);
      await ada.click('text="Charged twice in March"');
      await sees(ada, 'h2:text("Charged twice in March")');
      await reply(ada, "Too late");
      await sees(ada, ".reply.waiting");
      await press(bob, "Close");
      await ada.reload();
      await sees(ada, '.reply.waiting:has-text("Too late")');

      await press(ada, "Sign out");
      await desk.deploy(0, await desk.start());
      proxy.restore();
      await signIn(ada, "Cy");
      await sees(ada, '.reply:has-text("two payments")');
      assert.equal((await replies(ada)).length, 1);
      await press(ada, "Sign out");
      await signIn(ada, "Ada");
      await sees(ada, '.failed:has-text("This ticket is closed")');
      await press(bob, "Reopen");
      await sees(ada, "textarea");
      await press(ada, "Try again");
      await sees(bob, '.reply:has-text("Too late")');
      const rows = await desk.postgres.query(
        "select author, text from desk.replies order by at offset 3",
      );
      assert.deepEqual(rows, ["One", "Two", "Too late"].map((text) => ({ author: "Ada", text })));
    },
    NEEDS,
  );

  await step(
    "a draft is whole after a reload, stops from any tab, and tells of a kill",
    async (open) => {
      await using desk = await deployment(150);
      const [first, second] = [
        await open(`${desk.proxies[0].url}#1`),
        await open(`${desk.proxies[1].url}#1`),
      ];
      await signIn(first, "Ada");
      await press(first, "Draft");
      await sees(first, '.draft:has-text("Thank you")');
      await first.reload();
      await signIn(second, "Ada");
      for (const page of [first, second]) {
        await sees(page, '.draft:has-text("Thank you for writing, and")');
      }
      await press(second, "Stop");
      await sees(first, 'button:text("Use draft")');
      const stopped = await first.textContent(".draft .text");
      assert.ok(mockText("Ada").startsWith(stopped) && stopped.length < mockText("Ada").length);

      await press(first, "Dismiss");
      await press(first, "Draft");
      await sees(first, '.draft:has-text("Thank you")');
      desk.proxies[0].retarget(desk.servers[1].address);
      await desk.servers[0].kill("SIGKILL");
      await sees(first, '.problem:text("the server that was writing the answer has stopped")');
    },
    NEEDS,
  );
});
