import assert from "node:assert/strict";
import manifest from "../../deno.json" with { type: "json" };
import { parseCommand } from "../../cli/arguments.ts";
import { formatBytes } from "../../cli/format.ts";
import { holdfast } from "../support/cli.ts";
import { startProxy } from "../support/proxy.ts";
import { freeUrl, listen, readToEnd } from "../support/transports.ts";

async function run(line, env) {
  await using command = holdfast(line.split(" ").filter(Boolean), { env });
  return await command.done;
}

Deno.test("--help and --version print to stdout and succeed", async () => {
  const [help, version] = await Promise.all([run("listen --help"), run("--version")]);
  assert.match(help.stdout, /holdfast listen <url>/);
  assert.equal(version.stdout, `holdfast ${manifest.version}\n`);
  assert.deepEqual([help.code, version.code, help.stderr + version.stderr], [0, 0, ""]);
});

for (
  const [line, cause, env] of [
    ["", /give a command/],
    ["lisen", /"lisen" is not a command/],
    ["listen", /needs a URL/],
    ["demo sever", /does not take "sever"/],
    ["listen 127.0.0.1:0 --frob", /Unknown option '--frob'/],
    ["listen 127.0.0.1:0 --wait", /listen does not take --wait/],
    ["listen 127.0.0.1:0 --heartbeat 5s", /positive number of seconds, not "5s"/],
    ["listen 7000", /"7000" is neither host:port, as in 127.0.0.1:7000, nor a URL/],
    ["listen :7000", /":7000" is neither host:port/],
    ["listen http://127.0.0.1:0", /is not a valid URL that starts with one of tcp:/],
    ["demo server ws://ada:sesame@127.0.0.1:0", /^(?!.*sesame).*set HOLDFAST_TOKEN instead/],
    ["demo server --store valkey://:sesame@127.0.0.1", /^(?!.*sesame).*path of a file, not a URL/],
    ["inspect tcp://:sesame@127.0.0.1", /^(?!.*sesame).*a Valkey URL looks like/],
    ["inspect valkey:/:sesame@127.0.0.1", /^(?!.*sesame).*a Valkey URL looks like/],
    ["inspect valkey://127.0.0.1:1 --prefix {", /prefix must be text without braces/],
    ["inspect valkey://127.0.0.1:1 --ca a", /--ca needs a valkeys:/],
    ["inspect a.db --prefix a", /--prefix needs a valkey:/],
    ["call 127.0.0.1:1", /call needs a URL and a method/],
    ["call 127.0.0.1:1 m 1 2", /call does not take "2"/],
    ["call 127.0.0.1:1 m ws://a:1?sesame", /^(?!.*sesame).*is a second URL/],
    ["call 127.0.0.1:1 m {a:1}", /the input '\{a:1\}' is not JSON: \w/],
    ["call 127.0.0.1:1 m rope", /'rope' is not JSON: .*text needs its own quotes/],
    ["call 127.0.0.1:1 m [9007199254740993]", /'9007199254740993' would arrive as \d+2 /],
    ["call 127.0.0.1:1 m 1e999", /'1e999' would arrive as Infinity/],
    ["connect tcp://127.0.0.1", /has no port/],
    ["listen tls://127.0.0.1:0", /needs --cert and --key/],
    ["listen 127.0.0.1:0 --cert a --key b", /need a tls:\/\/ or wss:\/\/ URL/],
    ["listen tls://127.0.0.1:0 --cert missing.pem --key b", /cannot read --cert missing.pem/],
    ["listen tls://127.0.0.1:0 --cert LICENSE --key b", /LICENSE is not a PEM certificate/],
    ["listen ws://127.0.0.1:0 --origin example.com", /"example.com" is not an origin/],
    ["listen 127.0.0.1:0", /HOLDFAST_TOKEN is empty/, { HOLDFAST_TOKEN: "" }],
  ]
) {
  Deno.test(`"holdfast ${line}" exits 2 with one line that names the cause`, async () => {
    const { code, stdout, stderr } = await run(line, env);
    assert.match(stderr, /^holdfast: .*\n$/);
    assert.match(stderr, cause);
    assert.deepEqual([code, stdout], [2, ""]);
  });
}

Deno.test("failing to connect or to listen exits 3 with the address and the cause", async () => {
  await using untrusted = await listen(freeUrl("tls"));
  untrusted.next().then(readToEnd);
  await using down = startProxy(untrusted.url.replace("tls", "tcp"));
  down.refuse();
  for (
    const [command, url, cause] of [
      ["connect", down.url, /refused.*--wait/i],
      ["connect", untrusted.url, /no trusted authority/],
      ["listen", untrusted.url.replace("tls", "tcp"), /in use/],
    ]
  ) {
    const { code, stderr } = await run(`${command} ${url}`);
    assert.match(stderr, cause);
    assert.ok(stderr.includes(url), stderr);
    assert.equal(code, 3);
  }
});

Deno.test("host:port means tcp://", () => {
  const { urls } = parseCommand(["Connect", "localhost:1", "[::1]:2", "ws://a:3", "unix:///a:4"]);
  assert.deepEqual(urls, ["tcp://localhost:1", "tcp://[::1]:2", "ws://a:3", "unix:///a:4"]);
});

Deno.test("byte counts round up into the next unit", () => {
  const counts = [0, 999, 1000, 999_990, 2e8];
  assert.deepEqual(counts.map(formatBytes), ["0 B", "999 B", "1.0 kB", "1.0 MB", "200.0 MB"]);
});

Deno.test("no output has the password or the query of a URL", async () => {
  const url = "wss://127.0.0.1:0/?token=hunter2";
  for (
    const line of [
      ...[url, `demo ${url}`, `listen ${url}`, `listen --heartbeat ${url} x:1`],
      ...[
        `connect --ca ${url} tls://x:1`,
        "connect me:hunter2@x:99999",
        "connect htp://me:hunter2@[/",
      ],
      `connect --${url}`,
      "demo server ws://[/?token=hunter2",
    ]
  ) {
    await using command = holdfast(line.split(" "));
    const { stderr, code } = await command.done;
    assert.doesNotMatch(stderr, /hunter2/);
    assert.equal(code, 2, stderr);
  }
  await using server = holdfast(["demo", "server", url.replace("wss", "ws")]);
  await using client = holdfast(["demo", "client", `${await server.url()}?token=hunter2`]);
  for (const { stdout, stderr } of [await client.done, await server.kill("SIGTERM")]) {
    assert.doesNotMatch(stdout + stderr, /hunter2/);
  }
});
