import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { valkeyStore } from "../../store/valkey.ts";
import { makeCertificates } from "../support/certificates.ts";
import { holdfast } from "../support/cli.ts";
import { sendAll, site } from "../support/site.ts";
import { freePort, startValkey, valkeyMissing } from "../support/valkey.ts";

function test(behaviour, body) {
  Deno.test(behaviour, { ignore: valkeyMissing }, async () => {
    await using valkey = await startValkey(["--appendonly", "no"]);
    await using at = site();
    await body(valkey, at);
  });
}

async function inspect(...args) {
  await using command = holdfast(["inspect", ...args]);
  return await command.done;
}

async function makeUser(valkey, ...rights) {
  await valkey.command("ACL", "SETUSER", "viewer", "reset", "on", ">hunter2", "~*", ...rights);
  return `redis://viewer:hunter2@127.0.0.1:${valkey.port}`;
}

test("inspect lists a Valkey's sessions as a user that can only read", async (valkey, at) => {
  const prefix = "shop[1]*\\:";
  const store = await valkeyStore(`${valkey.url}/2`, { prefix });
  const server = await at.serve({ store, authenticate: () => ({ name: "ada\x1b[2J\u202e" }) });
  const client = await at.connect({ credentials: "sesame" });
  const peer = await server.next();
  await server.group("red\x07").add(peer);
  await sendAll(peer.channel("side"), ["x", "y"]);
  await sendAll(client, ["a", "b", "c"]);
  await client.flush();
  // Enough of another program's keys for the scan to take several steps.
  await valkey.command(
    "EVAL",
    "redis.call('SELECT', 2) for n = 1, 5000 do redis.call('SET', n, n) end",
    "0",
  );

  const url = `${await makeUser(valkey, "+scan", "+hgetall", "+select")}/2`;
  const { stdout: table, stderr } = await inspect(url, "--prefix", prefix);
  const [, row, ...others] = table.trimEnd().split("\n").map((line) => line.split(/ {2,}/));
  assert.deepEqual([others, stderr], [[], ""]);
  assert.deepEqual(row.slice(0, 3), [client.id, "server", "open"]);
  assert.deepEqual(row.slice(-2), ["red\\u0007", String.raw`{"name":"ada\u001b[2J\u202e"}`]);
  const [listed] = JSON.parse((await inspect(url, "--prefix", prefix, "--json")).stdout);
  const { createdAt: _, backlogBytes: __, ...rest } = listed;
  assert.deepEqual(rest, {
    id: client.id,
    side: "server",
    state: "open",
    unacknowledged: 2,
    unread: 3,
    groups: ["red\x07"],
    identity: peer.identity,
  });
  assert.equal((await inspect(url)).stdout, "no sessions\n");
  assert.equal((await inspect(url, "--prefix", "shop*")).stdout, "no sessions\n");
  assert.deepEqual([client.state, client.stats.reconnects], ["connected", 0]);
});

test("inspect says why it cannot read a Valkey, without the password", async (valkey) => {
  async function fails(url, cause) {
    const { code, stdout, stderr } = await inspect(url);
    assert.match(stderr, /^holdfast: cannot read the store at \w+:\/\/127\.0\.0\.1:\d+: .*\n$/);
    assert.match(stderr, cause);
    assert.doesNotMatch(stderr, /hunter2/);
    assert.deepEqual([code, stdout], [3, ""]);
  }
  await fails(`valkey://:hunter2@127.0.0.1:${freePort()}`, /ECONNREFUSED/);
  await fails(`valkey://nobody:hunter2@127.0.0.1:${valkey.port}`, /WRONGPASS/);
  await fails(await makeUser(valkey, "+hgetall"), /NOPERM.*needs \+scan/);
  await valkey.command("HSET", "holdfast:{k:session/a}:state", "format", "2");
  await fails(valkey.url, /version 2.*upgrade Holdfast/);
  valkey.pause();
  await fails(valkey.url, /does not answer/);
});

test("inspect reads over TLS from a Valkey that --ca vouches for", async (_, at) => {
  const { ca, cert, key } = await makeCertificates();
  const [caFile, pem, port] = [at.file("ca"), at.file("pem"), freePort()];
  writeFileSync(caFile, ca);
  writeFileSync(pem, `${cert}\n${key}\n`);
  await using _secure = await startValkey([
    ...["--tls-port", `${port}`, "--tls-auth-clients", "no"],
    ...["--tls-cert-file", pem, "--tls-key-file", pem],
  ]);
  const url = `valkeys://127.0.0.1:${port}`;
  assert.equal((await inspect(url, "--ca", caFile)).stdout, "no sessions\n");
  assert.match((await inspect(url)).stderr, /certificate/i);
});
