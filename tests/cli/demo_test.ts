import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { Tally } from "../../cli/tally.ts";
import { connect } from "../../mod.ts";
import { holdfast, MAIN, Running, SCRIPT, terminal } from "../support/cli.ts";
import { ROOT } from "../support/programs.ts";
import { startProxy } from "../support/proxy.ts";
import { onDeno } from "../support/runtime.ts";
import { tempFolder } from "../support/transports.ts";

Deno.test("the demo survives its cuts and prints the counts", async () => {
  await using demo = onDeno
    ? new Running(Deno.execPath(), ["task", "-q", "demo"])
    : holdfast(["demo"]);
  const { code, stdout, stderr } = await demo.done;
  assert.equal(code, 0, stderr);
  assert.match(stdout, /received +1,000,000\n +lost +0\n +repeated +0\n +reordered +0\n/);
  assert.ok(Number(/reconnects +(\d+)/.exec(stdout)[1]) >= 20, stdout);
});

Deno.test("the demo's tally sees losses, repeats and changes of order", () => {
  const tally = new Tally();
  for (const number of [0, 2, 1, 1, 1, 6]) tally.record(number);
  assert.deepEqual([tally.lost(), tally.lost(8), tally.repeated, tally.reordered], [3, 4, 2, 1]);
});

Deno.test("the demo server echoes the demo client's lines and logs the session's life", async () => {
  await using server = holdfast(["demo", "server", "127.0.0.1:0"]);
  await using proxy = startProxy(await server.url());
  await using client = holdfast(["demo", "client", proxy.url], { input: null });
  await client.write("one\r\n");
  await client.sees(/echo: one\n/);
  proxy.cut();
  await client.write("\n100%s café");
  await client.endInput();
  const { code, stdout, stderr } = await client.done;
  assert.deepEqual([code, stdout], [0, "echo: one\necho: \necho: 100%s café\n"]);
  assert.match(stderr, /sent 3 lines, received 3, 1 reconnect/);
  await server.sees(/opened\n.*dropped\n.*resumed\n.*closed after 3 messages\n/);
  assert.equal((await server.kill("SIGINT")).code, 0);
});

Deno.test("the demo client fails when its server stops, though its input is open", async () => {
  await using server = holdfast(["demo", "server", "ws://127.0.0.1:0/echo"]);
  await using client = holdfast(["demo", "client", await server.url()], { input: null });
  await server.sees(/opened/);
  await server.kill("SIGTERM");
  const { code, stderr } = await client.done;
  assert.equal(code, 1);
  assert.match(stderr, /session lost \(aborted\)/);
});

Deno.test("the demo client fails when nobody reads its output any more", async () => {
  await using server = holdfast(["demo", "server", "127.0.0.1:0"]);
  await using client = holdfast(["demo", "client", await server.url()], { input: null });
  await client.closeOutput();
  await client.write("unread\n");
  const { code, stderr } = await client.done;
  assert.match(stderr, /cannot write the output/);
  assert.equal(code, 1);
});

Deno.test("what a peer says cannot forge a log line or drive the terminal", async () => {
  await using server = holdfast(["demo", "server", "127.0.0.1:0"]);
  const session = await connect(await server.url());
  session.abort("bye\n\x1b[2J\x9b\u202eforged");
  const [line] = await server.sees(/bye.*forged/s);
  assert.equal(line, String.raw`bye\u000a\u001b[2J\u009b\u202eforged`);
});

Deno.test("an installed command serves its page from any folder", { ignore: !onDeno }, async () => {
  using root = tempFolder();
  const args = ["install", "-q", "-g", "-A", "--root", root.path, "-n", "holdfast", MAIN];
  await using install = new Running(Deno.execPath(), args, { cwd: root.path });
  assert.equal((await install.done).code, 0, (await install.done).stderr);
  await using server = new Running(`${root.path}/bin/holdfast`, ["demo", "server", "127.0.0.1:0"], {
    cwd: root.path,
  });
  const [, page] = await server.sees(/live page on (\S+)\n/);
  const get = async (path) => await (await fetch(new URL(path, page))).text();
  assert.match(await get("/"), /Cut the link/);
  assert.match(await get("/bundle.js"), /WebSocket/);
});

Deno.test("Ctrl-C under deno task ends the demo server with 0", {
  ignore: SCRIPT.ignore || !onDeno,
}, async () => {
  const line = `exec ${process.execPath} task -q run demo server 127.0.0.1:0`;
  await using server = terminal(line, { cwd: fileURLToPath(ROOT), input: null });
  await server.sees(/live page on/);
  await server.write("\x03");
  assert.equal((await server.done).code, 0);
});
