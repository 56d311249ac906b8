import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dial, listen, tempFolder } from "../support/transports.ts";

Deno.test("a socket file left by a crashed server does not block a restart", async () => {
  using folder = tempFolder();
  const path = `${folder.path}/app.sock`;
  const crash =
    `Deno.listen({ transport: "unix", path: Deno.args[0] }); Deno.kill(Deno.pid, "SIGKILL")`;
  await new Deno.Command(Deno.execPath(), { args: ["eval", crash, path] }).output();
  assert.ok(Deno.lstatSync(path).isSocket);

  await using listener = await listen(`unix://${path}`);
  (await dial(listener.url)).close();
  assert.equal((await listener.next()).peer.address, path);
});

Deno.test("a file that is not a socket is left alone", async () => {
  using folder = tempFolder();
  const path = `${folder.path}/notes.txt`;
  Deno.writeTextFileSync(path, "precious");
  await assert.rejects(listen(`unix://${path}`), Deno.errors.AddrInUse);
  assert.equal(Deno.readTextFileSync(path), "precious");
});

Deno.test("a path may have spaces and accents, and closing removes the file", async () => {
  using folder = tempFolder();
  const path = `${folder.path}/my café.sock`;
  const listener = await listen(`unix://${path}`);
  assert.ok(existsSync(path));
  await listener.close();
  assert.ok(!existsSync(path));
});
