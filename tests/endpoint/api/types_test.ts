import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { Running } from "../../support/cli.ts";
import { IMPORT } from "../../support/programs.ts";
import { tempFolder } from "../../support/runtime.ts";

Deno.test("with one shared type, right programs compile and wrong ones do not", async () => {
  const fixture = fileURLToPath(new URL("../../fixtures/typed_protocol.ts", import.meta.url));
  await using check = new Running(Deno.execPath(), ["check", fixture]);
  const { code, stderr } = await check.done;
  assert.equal(code, 0, stderr);
});

Deno.test("a wrong name of a method is what the type error is about", async () => {
  using folder = tempFolder();
  const file = `${folder.path}/wrong.ts`;
  writeFileSync(
    file,
    `${IMPORT}
    type App = { serverMethods: { add(a: number): number; tail(a: string): AsyncIterable<string> } };
    const client = createClient<App>("");
    client.call("ad");
    client.enqueue("sum", 1);
    client.call("tail", "");
    client.follow("add");
    client.call("add");`,
  );
  await using check = new Running(Deno.execPath(), ["check", "--no-config", file]);
  const { stderr } = await check.done;
  const names = stderr.matchAll(/Argument of type '"(\w+)"' is not assignable to parameter/g);
  assert.deepEqual(Array.from(names, ([, name]) => name), ["ad", "sum", "tail", "add"]);
  assert.match(stderr, /the method needs its input/);
  assert.match(stderr, /Found 5 errors/);
});
