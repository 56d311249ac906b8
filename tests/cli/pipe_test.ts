import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { serve } from "../../mod.ts";
import { holdfast, Running, SCRIPT, shell, terminal } from "../support/cli.ts";
import { startProxy } from "../support/proxy.ts";
import { ca, cert, freeUrl, key, noise, SCHEMES, tempFolder } from "../support/transports.ts";

const ANY_PORT = "127.0.0.1:0";
const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
const codesOf = (...results) => results.map(({ code }) => code);

// HOLDFAST_TEST_MB=200 runs this at full size.
Deno.test("a file crosses a link that is cut at least 50 times, byte for byte", async () => {
  const size = Number(process.env.HOLDFAST_TEST_MB ?? 16) * 1e6;
  using folder = tempFolder();
  const file = noise(size);
  writeFileSync(`${folder.path}/in`, file);

  await using listener = shell(`holdfast listen ${ANY_PORT} > out`, { cwd: folder.path });
  const cutAfterBytes = [Math.floor(size / 100), Math.floor(size / 55)];
  await using proxy = startProxy(await listener.url(), { cutAfterBytes });
  await using client = shell(`holdfast connect ${proxy.url} < in`, { cwd: folder.path });

  const sender = await client.done;
  assert.equal(sender.code, 0, sender.stderr);
  // The sender's exit alone vouches for the file.
  assert.equal(sha256(readFileSync(`${folder.path}/out`)), sha256(file));
  assert.equal((await listener.done).code, 0);
  assert.ok(proxy.cuts >= 50, `only ${proxy.cuts} cuts`);
});

for (const scheme of SCHEMES) {
  Deno.test(`${scheme}: both directions are piped at once, and nothing else is said`, async () => {
    using folder = tempFolder();
    const cwd = folder.path;
    for (const [name, pem] of Object.entries({ ca, cert, key })) {
      writeFileSync(`${cwd}/${name}`, pem);
    }
    const secure = scheme === "tls" || scheme === "wss";
    const [up, down] = [noise(6_000_000, 1), noise(5_000_000, 2)];
    const serverFlags = secure ? ["--cert", "cert", "--key", "key"] : [];
    await using listener = holdfast(["listen", freeUrl(scheme, folder), ...serverFlags], {
      input: down,
      cwd,
    });
    const url = await listener.url();
    await using client = holdfast(["connect", url, ...secure ? ["--ca", "ca"] : []], {
      input: up,
      cwd,
    });
    const [heard, answered] = await Promise.all([listener.done, client.done]);
    assert.deepEqual([heard.stderr, answered.stderr], [`listening on ${url}\n`, ""]);
    assert.deepEqual(codesOf(heard, answered), [0, 0]);
    assert.ok(heard.bytes.equals(up) && answered.bytes.equals(down));
  });
}

Deno.test("empty input on both sides is a success", async () => {
  await using listener = holdfast(["listen", ANY_PORT]);
  await using client = holdfast(["connect", await listener.url()]);
  assert.deepEqual(codesOf(await listener.done, await client.done), [0, 0]);
});

Deno.test("the sender fails if the receiver cannot write even the last byte", {
  ignore: !existsSync("/dev/full"),
}, async () => {
  await using listener = shell(`holdfast listen ${ANY_PORT} > /dev/full`);
  await using client = holdfast(["connect", await listener.url()], { input: "x" });
  for (const { code, stderr } of [await listener.done, await client.done]) {
    assert.equal(code, 1);
    assert.match(stderr, /cannot write the output: .*no space left/i);
  }
});

Deno.test("an output that closes early fails both sides, while the input is still open", async () => {
  await using listener = holdfast(["listen", ANY_PORT], { input: null });
  await using client = holdfast(["connect", await listener.url()], { input: null });
  await listener.closeOutput();
  await client.write("unwanted");
  assert.deepEqual(codesOf(await listener.done, await client.done), [1, 1]);
  assert.match((await client.done).stderr, /cannot write the output/);
});

Deno.test("an input that cannot be read fails both sides", async () => {
  await using listener = holdfast(["listen", ANY_PORT]);
  await using client = shell(`holdfast connect ${await listener.url()} < /`);
  assert.deepEqual(codesOf(await listener.done, await client.done), [1, 1]);
  assert.match((await client.done).stderr, /cannot read the input: it is a directory/);
});

for (const side of ["listener", "client"]) {
  Deno.test(`Ctrl-C on the ${side} tells the peer, which fails at once`, async () => {
    await using listener = holdfast(["listen", ANY_PORT], { input: null });
    await using client = holdfast(["connect", await listener.url()], { input: null });
    await client.write("half of it");
    await listener.sees(/half of it/);
    const [stopped, peer] = side === "client" ? [client, listener] : [listener, client];
    assert.deepEqual(codesOf(await stopped.kill("SIGINT"), await peer.done), [130, 1]);
    assert.match((await peer.done).stderr, /session lost \(aborted\)/);
  });
}

Deno.test("a peer that never comes back is a failure after the resume timeout", async () => {
  await using listener = holdfast(["listen", ANY_PORT, "--resume-timeout", "0.2"]);
  await using client = holdfast(["connect", await listener.url()], { input: null });
  await client.write("half of it");
  await listener.sees(/half of it/);
  await client.kill("SIGKILL");
  const { code, stdout, stderr } = await listener.done;
  assert.deepEqual([code, stdout], [1, "half of it"]);
  assert.match(stderr, /session lost \(expired\)/);
});

Deno.test("a second client is turned away, and the first goes on", async () => {
  await using listener = holdfast(["listen", ANY_PORT]);
  await using first = holdfast(["connect", await listener.url()], { input: null });
  await first.write("first");
  await listener.sees(/first/);
  await using second = holdfast(["connect", await listener.url()], { input: "second" });
  assert.notEqual((await second.done).code, 0);
  assert.match((await second.done).stderr, /already has a client(?!,)/);
  await first.endInput();
  assert.deepEqual(codesOf(await first.done, await listener.done), [0, 0]);
  assert.equal((await listener.done).stdout, "first");
});

for (
  const [flags, wait] of [
    [[], /for at most 5 min more, and then exits/],
    [["--resume-timeout", "100"], /for at most (100|\d\d) s more/],
    [["--resume-timeout", "never"], /with no time limit/],
  ]
) {
  Deno.test(`a listener whose client was killed tells the next that it waits ${wait}`, async () => {
    await using listener = holdfast(["listen", ANY_PORT, ...flags]);
    await using first = holdfast(["connect", await listener.url()], { input: null });
    await first.write("first");
    await listener.sees(/first/);
    await first.kill("SIGKILL");
    await using second = holdfast(["connect", await listener.url()], { input: "second" });
    const { code, stderr } = await second.done;
    assert.match(stderr, /already has a client, which was killed or lost its link \d+ s ago/);
    assert.match(stderr, wait);
    assert.equal(code, 1);
  });
}

Deno.test("--wait keeps dialling until it gets through", async () => {
  await using listener = holdfast(["listen", ANY_PORT]);
  await using proxy = startProxy(await listener.url(), { cutAfterBytes: 1 });
  await using client = holdfast(["connect", proxy.url, "--wait"], { input: "patience" });
  await proxy.until(() => proxy.cuts >= 2);
  proxy.cutAfterBytes = undefined;
  assert.equal((await client.done).code, 0);
  assert.equal((await listener.done).stdout, "patience");
});

Deno.test("HOLDFAST_TOKEN admits only the client that has it, and is never shown", async () => {
  await using listener = holdfast(["listen", ANY_PORT], { env: { HOLDFAST_TOKEN: "sesame" } });
  const attempt = async (env) => {
    await using client = holdfast(["connect", await listener.url()], { input: "in", env });
    return await client.done;
  };
  const [none, wrong] = await Promise.all([attempt({}), attempt({ HOLDFAST_TOKEN: "barley" })]);
  assert.match(none.stderr, /a token is required/);
  assert.match(wrong.stderr, /wrong token/);
  const right = await attempt({ HOLDFAST_TOKEN: "sesame\r\n" });
  assert.deepEqual(codesOf(none, wrong, right, await listener.done), [3, 3, 0, 0]);
  assert.equal((await listener.done).stdout, "in");
  assert.doesNotMatch((await listener.done).stderr + wrong.stderr, /sesame|barley/);
});

Deno.test("a program that answers one message in text and closes is a success", async () => {
  await using server = await serve(`tcp://${ANY_PORT}`, {
    async onSession(session) {
      for await (const bytes of session) {
        await session.send(`got ${bytes.length} ✓`);
        break;
      }
      await session.close();
    },
  });
  await using client = holdfast(["connect", server.url], { input: "abc" });
  const { code, stdout, stderr } = await client.done;
  assert.deepEqual({ code, stdout, stderr }, { code: 0, stdout: "got 3 ✓", stderr: "" });
});

Deno.test("a program that closes before the end of the input is a failure", async () => {
  await using server = await serve(`tcp://${ANY_PORT}`, {
    onSession: (session) => session.close(),
  });
  await using client = holdfast(["connect", server.url], { input: "unread" });
  assert.equal((await client.done).code, 1);
});

Deno.test("in a terminal, listen > file shows its progress and exits with the sender", {
  ignore: SCRIPT.ignore,
}, async () => {
  using folder = tempFolder();
  await using listener = terminal(`holdfast listen ${ANY_PORT} > out`, { cwd: folder.path });
  await using proxy = startProxy(await listener.url());
  await using client = holdfast(["connect", proxy.url], { input: null });
  await client.write("hello");
  await listener.sees(/received 5 B, \d+ B\/s, 0 reconnects \(connected\)/);
  proxy.cut();
  await listener.sees(/1 reconnect /);
  await client.endInput();
  assert.deepEqual(codesOf(await listener.done, await client.done), [0, 0]);
  assert.equal(readFileSync(`${folder.path}/out`, "utf8"), "hello");
});

Deno.test("in a terminal, typing goes on when the peer has nothing to say", {
  ignore: SCRIPT.ignore,
}, async () => {
  await using listener = holdfast(["listen", ANY_PORT]);
  await using client = terminal(`holdfast connect ${await listener.url()}`);
  await client.write("one\n");
  await listener.sees(/one/);
  await client.write("two\n\x04");
  assert.deepEqual(codesOf(await listener.done, await client.done), [0, 0]);
  assert.equal((await listener.done).stdout, "one\ntwo\n");
});

Deno.test("a reader that has stopped keeps neither heartbeats nor Ctrl-C from the command", async () => {
  using folder = tempFolder();
  const cwd = folder.path;
  await new Running("mkfifo", ["stuck"], { cwd }).done;
  // The shell holds the pipe open for reading, and nobody reads it.
  await using listener = shell(`exec 3<>stuck; holdfast listen ${ANY_PORT} > stuck`, { cwd });
  await using proxy = startProxy(await listener.url());
  await using client = holdfast(["connect", proxy.url], { input: noise(8e6) });
  await proxy.until(() => proxy.bytes > 4e6);
  assert.deepEqual(codesOf(await listener.kill("SIGINT"), await client.done), [130, 1]);
});
