import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { Running } from "../../support/cli.ts";

Deno.test("with one shared type, right programs compile and wrong ones do not", async () => {
  const fixture = fileURLToPath(new URL("../../fixtures/typed_protocol.ts", import.meta.url));
  await using check = new Running(Deno.execPath(), ["check", fixture]);
  const { code, stderr } = await check.done;
  assert.equal(code, 0, stderr);
});
