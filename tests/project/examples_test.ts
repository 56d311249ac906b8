import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { serve } from "../../mod.ts";
import { findProgram, Running } from "../support/cli.ts";
import { postgresTest } from "../support/cluster.ts";
import { ANY_PORT, MiB, pattern, sleep, test } from "../support/pair.ts";
import { program, ROOT, run, unusedUrl } from "../support/programs.ts";
import { startProxy } from "../support/proxy.ts";
import { tempFolder } from "../support/runtime.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";

const OUTPUTS = {
  "echo.ts": /^\{ hello: "world" \}\nUint8Array\(3\) \[ 1, 2, 3 \]\n$/,
  "resend.ts":
    /^did job 1\ndid job 2\ndid job 3\nsession aborted, \d jobs .*\ndid job 4\ndid job 5\n$/,
  "service.ts":
    /^2 kinds in stock\n0 rope left\nalert: out of rope\nrope: 0\ntar: 4\nforbidden: only a clerk may take\n$/,
};
/** These take arguments. `crash_test.ts` runs the second, and the tests below run the others. */
const PROGRAMS = ["chat.ts", "exactly_once.ts", "fleet.ts", "tunnel.ts"];

test("every example has a test", () => {
  const files = Array.from(
    Deno.readDirSync(new URL("../../examples", import.meta.url)),
    (f) => f.name,
  );
  // The folders' tests are with the other browser tests.
  assert.deepEqual(
    files.sort(),
    ["assistant", "desk", "support", ...Object.keys(OUTPUTS), ...PROGRAMS].sort(),
  );
});

for (const [name, output] of Object.entries(OUTPUTS)) {
  test(`${name} prints what it should and exits by itself`, async () => {
    await using example = program(`examples/${name}`);
    const { code, stdout, stderr } = await example.done;
    assert.deepEqual([code, stderr], [0, ""]);
    assert.match(stdout, output);
  });
}

for (const name of PROGRAMS) {
  test(`${name} with no arguments shows its usage`, async () => {
    await using example = program(`examples/${name}`);
    const { code, stderr } = await example.done;
    assert.deepEqual([code, stderr.split(" ", 2)], [2, ["usage:", name]]);
  });
}

async function joinChat(urls, name, room = "lobby") {
  const args = ["client", ...urls, "--name", name, "--room", room];
  const client = program("examples/chat.ts", args, { input: null });
  await client.sees(new RegExp(`online: .*${name}`));
  return client;
}

async function leaveChat(client) {
  await client.endInput();
  const { code, stdout, stderr } = await client.done;
  assert.deepEqual([code, stderr], [0, ""]);
  return stdout.trimEnd().split("\n").filter((line) => !line.startsWith("* "));
}

test("the chat has rooms, their history, and who is online", async () => {
  await using server = program("examples/chat.ts", ["server", ANY_PORT]);
  const urls = [await server.url()];
  await using ann = await joinChat(urls, "ann");
  await using bo = await joinChat(urls, "bo");
  await using cy = await joinChat(urls, "cy", "attic");
  await ann.sees(/online: ann, bo\n/);
  await ann.write("hello\x1b[2J\r\nbye");
  const said = ["ann: hello [2J", "ann: bye"];
  assert.deepEqual(await leaveChat(ann), said);
  await bo.sees(/online: bo\n/);
  await using late = await joinChat(urls, "late");
  for (const client of [bo, late]) {
    await client.sees(/bye/);
    assert.deepEqual(await leaveChat(client), said);
  }
  const { code, stderr } = await server.kill("SIGTERM");
  assert.deepEqual([code, stderr, await leaveChat(cy)], [0, "", []]);
});

(valkeyMissing ? Deno.test.ignore : test)(
  "the chat goes on when one of two servers is killed",
  async () => {
    await using valkey = await startValkey();
    const args = ["server", ANY_PORT, "--store", valkey.url];
    await using first = program("examples/chat.ts", args);
    await using second = program("examples/chat.ts", args);
    const urls = [await first.url(), await second.url()];
    await using ann = await joinChat(urls, "ann");
    await using bo = await joinChat(urls.toReversed(), "bo");
    await ann.write("one\n");
    await bo.sees(/ann: one/);
    await first.kill("SIGKILL");
    await bo.write("two\n");
    await ann.sees(/bo: two/);
    await ann.write("three\n");
    const said = ["ann: one", "bo: two", "ann: three"];
    assert.deepEqual(await leaveChat(ann), said);
    await bo.sees(/ann: three/);
    assert.deepEqual(await leaveChat(bo), said);
    const { code, stderr } = await second.kill("SIGTERM");
    assert.deepEqual([code, stderr], [0, ""]);
  },
);

test("the fleet's commands reach a device by name, whenever it is there", async () => {
  using folder = tempFolder();
  const url = unusedUrl();
  const start = (...args) => program("examples/fleet.ts", args);
  const run = async (role, ...args) => {
    const { code, stdout, stderr } = await start(role, url, ...args).done;
    assert.deepEqual([code, stderr], [0, ""]);
    return stdout;
  };
  await using first = start("server", url, `${folder.path}/fleet.db`);
  await first.url();
  await run("send", "sensor-7", "calibrate");
  await first.kill("SIGKILL");
  await using second = start("server", url, `${folder.path}/fleet.db`);
  await second.url();
  await using device = start("device", url, "sensor-7");
  await device.sees(/sensor-7 runs: calibrate/);
  await device.kill("SIGKILL");
  await run("send", "sensor-7", "reboot");
  await using reflashed = start("device", url, "sensor-7");
  await reflashed.sees(/sensor-7 runs: reboot/);
  assert.match(await run("list"), /^sensor-7 connected 127\.0\.0\.1:\d+\n$/);
  assert.equal(await run("kick", "sensor-7"), "sessions ended: 1\n");
  await reflashed.sees(/an operator ended it/);
  assert.equal((await second.kill("SIGTERM")).stderr, "");
});

/** Both ends of a tunnel to this port, with a cutting proxy between them. */
async function tunnelTo(port, proxyOptions) {
  await using stack = new AsyncDisposableStack();
  const server = stack.use(
    program("examples/tunnel.ts", ["server", ANY_PORT, `127.0.0.1:${port}`]),
  );
  const proxy = stack.use(startProxy(await server.url(), proxyOptions));
  const client = stack.use(program("examples/tunnel.ts", ["client", proxy.url, "127.0.0.1:0"]));
  const local = new URL(`http://${await client.url()}`);
  const dial = () => Deno.connect({ hostname: local.hostname, port: Number(local.port) });
  return Object.assign(stack.move(), { server, client, proxy, local, dial });
}

const CURL = findProgram("curl");

(CURL.ignore ? Deno.test.ignore : test)(
  "a 100 MiB download through the tunnel survives 20 cuts",
  async () => {
    const file = pattern(100 * MiB);
    await using origin = Deno.serve(
      { hostname: "127.0.0.1", port: 0, onListen() {} },
      () => new Response(file),
    );
    await using tunnel = await tunnelTo(origin.addr.port, { cutAfterBytes: [MiB, 4 * MiB] });
    await using curl = new Running(CURL.path, ["-sS", "--noproxy", "*", tunnel.local.href]);
    const { code, bytes } = await curl.done;
    const hash = (data) => createHash("sha256").update(data).digest("hex");
    assert.deepEqual([code, hash(bytes)], [0, hash(file)]);
    assert.ok(tunnel.proxy.cuts >= 20, `${tunnel.proxy.cuts} cuts`);
    console.log({ cuts: tunnel.proxy.cuts });
  },
);

test("the tunnel carries a half-close, and stops a download that nobody reads", async () => {
  using target = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  await using tunnel = await tunnelTo(target.addr.port);
  const buffer = new Uint8Array(8);
  using asking = await tunnel.dial();
  using answering = await target.accept();
  await asking.closeWrite();
  assert.equal(await answering.read(buffer), null);
  await answering.write(Uint8Array.of(1, 2, 3));
  assert.equal(await asking.read(buffer), 3);
  asking.close();
  await assert.rejects(async () => {
    while (true) await answering.write(pattern(1024)).then(() => sleep(1));
  }, /Broken pipe|reset/);
});

test("a target that is down costs the tunnel only that connection", async () => {
  const port = Number(new URL(unusedUrl()).port);
  await using tunnel = await tunnelTo(port);
  using refused = await tunnel.dial();
  assert.equal(await refused.read(new Uint8Array(1)), null);
  await tunnel.server.sees(/refused/);
  using target = Deno.listen({ hostname: "127.0.0.1", port });
  using near = await tunnel.dial();
  using far = await target.accept();
  await far.write(Uint8Array.of(1));
  assert.equal(await near.read(new Uint8Array(1)), 1);
});

/** Accepts the far end of a connection, and sends a byte each way. */
async function assertCarries(near, target) {
  using far = await target.accept();
  const buffer = new Uint8Array(1);
  await near.write(Uint8Array.of(1));
  assert.deepEqual([await far.read(buffer), buffer[0]], [1, 1]);
  await far.write(Uint8Array.of(2));
  assert.deepEqual([await near.read(buffer), buffer[0]], [1, 2]);
}

test("the tunnel outlives a restart of its server, which ends only the open connections", async () => {
  using target = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  await using tunnel = await tunnelTo(target.addr.port);
  using old = await tunnel.dial();
  using _oldFar = await target.accept();
  await tunnel.server.kill("SIGKILL");
  await tunnel.client.sees(/session reconnecting/);
  using meanwhile = await tunnel.dial();
  await tunnel.client.sees(/session reconnecting\nwaiting for/);

  const args = ["server", ANY_PORT, `127.0.0.1:${target.addr.port}`];
  await using restarted = program("examples/tunnel.ts", args);
  tunnel.proxy.retarget(await restarted.url());
  assert.equal(await old.read(new Uint8Array(1)), null);
  await assertCarries(meanwhile, target);
  using later = await tunnel.dial();
  await assertCarries(later, target);
  const { stderr } = await tunnel.client.kill("SIGKILL");
  assert.equal(stderr.match(/^(SessionLostError: )?session lost/gm).length, 1, stderr);
});

test("the tunnel's client may start before its server, and says what it waits for", async () => {
  using target = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const url = await unusedUrl();
  await using client = program("examples/tunnel.ts", ["client", url, "127.0.0.1:0"]);
  const { hostname, port } = new URL(`http://${await client.url()}`);
  using early = await Deno.connect({ hostname, port: Number(port) });
  assert.equal((await client.sees(/waiting for (\S+)\n/))[1], url);
  await using _server = program("examples/tunnel.ts", [
    "server",
    url,
    `127.0.0.1:${target.addr.port}`,
  ]);
  await assertCarries(early, target);
});

test("the tunnel's client exits if the server refuses it", async () => {
  await using server = await serve(ANY_PORT, { authenticate: () => false, onSession() {} });
  await using client = program("examples/tunnel.ts", ["client", server.url, "127.0.0.1:0"]);
  const { code, stderr } = await client.done;
  assert.match(stderr, /refused/);
  assert.equal(code, 1);
});

postgresTest("the page on Postgres leads with a short program that runs", async ({ postgres }) => {
  const [, source] = /```ts ignore\n(.*?)```/s.exec(
    readFileSync(new URL("docs/postgres.md", ROOT), "utf8"),
  );
  assert.ok(source.trimEnd().split("\n").length < 40);
  const whole = `// @ts-types="npm:@types/pg@^8.15.0"\n${source}`.replace(
    '"pg"',
    '"npm:pg@^8.16.0"',
  )
    .replace("@holdfast/holdfast/store/postgres", new URL("store/postgres.ts", ROOT))
    .replace("@holdfast/holdfast", new URL("mod.ts", ROOT))
    .replace("process.env.DATABASE_URL", JSON.stringify(postgres.url));
  const output = await run(whole, ["--check", "--allow-env"]);
  assert.match(output, /snapshot: \[\].*id: 1, text: "The printer.*value: \{ id: 1, /s);
});
