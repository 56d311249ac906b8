/** Runs the tests of one file on Node or Bun, one after another. */
// The tests' own helpers use these, which Node 22 lacks.
import "npm:core-js@^3.46.0/actual/async-disposable-stack/index.js";
import "npm:core-js@^3.46.0/actual/disposable-stack/index.js";
import "npm:core-js@^3.46.0/actual/promise/try.js";
import { tests } from "./deno_api.ts";

const LIMIT_MS = 10 * 60_000;

await import(process.argv[2]);
for (const { name, ignore, body } of tests) {
  const { promise: hung, reject } = Promise.withResolvers();
  const timer = setTimeout(
    () => reject(new Error("it hung")),
    Number(process.env.LIMIT_MS ?? LIMIT_MS),
  );
  const startedAt = performance.now();
  try {
    if (!ignore) await Promise.race([body(), hung]);
    console.log(`${name} ... ${ignore ? "ignored" : "ok"}`);
    if (performance.now() - startedAt > 3000) {
      console.log(`  (${Math.round(performance.now() - startedAt)} ms)`);
    }
  } catch (error) {
    console.log(`${name} ... FAILED\n`, error);
    process.exitCode = 1;
  }
  clearTimeout(timer);
}
setTimeout(() => {
  console.log("the process exits by itself ... FAILED\n", process.getActiveResourcesInfo());
  process.exit(1);
}, 10_000).unref();
