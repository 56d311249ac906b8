/** Tests that use a page as a person would, through Playwright. */
import assert from "node:assert/strict";
import { CHROMIUM, startChromium } from "../support/browsers.ts";
import { PATIENCE_MS } from "../support/pair.ts";

// Playwright leaves timers and pipes of its own behind.
export const DRIVEN = { ignore: CHROMIUM.ignore, sanitizeOps: false, sanitizeResources: false };

export const PHONE = { viewport: { width: 360, height: 640 }, isMobile: true, hasTouch: true };

/**
 * A test whose `step`s each get `open`, which opens a tab in a fresh profile of one Chromium. A step
 * fails on any error that its pages leave uncaught.
 */
export function inChromium(name, steps) {
  Deno.test(name, DRIVEN, async (t) => {
    await using browser = await startChromium();
    await steps((name, body, { ignore = false, ...device } = {}) =>
      t.step({
        name,
        ignore,
        async fn() {
          await using context = await browser.newContext(device);
          const errors = [];
          context.setDefaultTimeout(PATIENCE_MS);
          context.on("weberror", (error) => errors.push(error.error()));
          await body(async (url) => {
            const page = await context.newPage();
            await page.goto(url);
            return page;
          });
          assert.deepEqual(errors, []);
        },
      })
    );
  });
}
