import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync, lstatSync, readFileSync, writeFileSync } from "node:fs";
import { onDeno } from "../support/runtime.ts";
import { dial, listen, tempFolder } from "../support/transports.ts";

Deno.test("a socket file left by a crashed server does not block a restart", async () => {
  using folder = tempFolder();
  const path = `${folder.path}/app.sock`;
  const crash = `process.getBuiltinModule("node:net").createServer()
    .listen(${JSON.stringify(path)}, () => process.kill(process.pid, "SIGKILL"))`;
  spawnSync(process.execPath, [onDeno ? "eval" : "-e", crash]);
  assert.ok(lstatSync(path).isSocket());

  await using listener = await listen(`unix://${path}`);
  (await dial(listener.url)).close();
  assert.equal((await listener.next()).peer.address, path);
});

Deno.test("a file that is not a socket is left alone", async () => {
  using folder = tempFolder();
  const path = `${folder.path}/notes.txt`;
  writeFileSync(path, "precious");
  await assert.rejects(listen(`unix://${path}`), /in use/);
  assert.equal(readFileSync(path, "utf8"), "precious");
});

Deno.test("a path may have spaces and accents, and closing removes the file", async () => {
  using folder = tempFolder();
  const path = `${folder.path}/my café.sock`;
  const listener = await listen(`unix://${path}`);
  assert.ok(existsSync(path));
  await listener.close();
  assert.ok(!existsSync(path));
});
