import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { formatDuration } from "../../cli/format.ts";
import { inspectStore } from "../../store/sqlite.ts";
import { holdfast } from "../support/cli.ts";
import { test, until } from "../support/pair.ts";
import { sendAll, site } from "../support/site.ts";

async function run(...args) {
  await using command = holdfast(args);
  return await command.done;
}

test("with --store, the demo's session outlives a killed server and a stopped client", async () => {
  await using at = site();
  const startServer = () => holdfast(["demo", "server", "127.0.0.1:0", "--store", at.file("s")]);
  const clientArgs = ["demo", "client", at.proxy.url, "--store", at.file("c")];
  await using killed = startServer();
  at.route(await killed.url());
  await using stopped = holdfast(clientArgs, { input: null });
  await stopped.write("one\n");
  await stopped.sees(/echo: one/);
  await until(() => inspectStore(at.file("c"))[0].unacknowledged === 0);
  await killed.kill("SIGKILL");
  await stopped.write("two\n");
  await until(() => inspectStore(at.file("c"))[0].unacknowledged === 1);
  assert.equal((await stopped.kill("SIGINT")).code, 130);

  await using server = startServer();
  at.route(await server.url());
  await using client = holdfast(clientArgs, { input: "three\n" });
  const { code, stdout, stderr } = await client.done;
  assert.deepEqual([code, stdout], [0, "echo: two\necho: three\n"], stderr);
  assert.match(stderr, /sent 1 line, received 2,/);
  await server.sees(/restored\n.*resumed\n.*closed after 3 messages/s);
  assert.equal((await server.kill("SIGINT")).code, 0);
  assert.equal((await run("inspect", at.file("c"))).stdout, "no sessions\n");
});

test("Ctrl-C just as a line arrives ends a stored client cleanly", async () => {
  await using at = site();
  at.proxy.refuse();
  for (const name of ["a", "b", "c", "d"]) {
    const args = ["demo", "client", at.proxy.url, "--store", at.file(name), "--wait"];
    await using client = holdfast(args, { input: null });
    await client.write("one\n");
    await client.sees(/connecting to/);
    await client.write("two\n");
    const { code, stderr } = await client.kill("SIGINT");
    assert.equal(code, 130, stderr);
  }
});

test("a stored client whose input had ended says how to finish its session", async () => {
  await using at = site();
  await using server = holdfast(["demo", "server", "127.0.0.1:0"]);
  const ended = await at.connect({ store: at.store("c"), startOffline: true });
  await ended.send("old");
  ended.end().catch(() => {});
  await ended.suspend();

  const args = ["demo", "client", at.proxy.url, "--store", at.file("c"), "--wait"];
  await using refused = holdfast(args, { input: "new\n" });
  assert.match((await refused.done).stderr, /takes no more lines; finish it with < \/dev\/null/);
  assert.equal((await refused.done).code, 1);
  at.route(await server.url());
  const { code, stdout } = await run(...args);
  assert.deepEqual([code, stdout], [0, "echo: old\n"]);
});

test("inspect lists the sessions of a store that is in use, as a table and as JSON", async () => {
  await using at = site();
  const began = Date.now();
  const store = at.store("both");
  const server = await at.serve({ store });
  const client = await at.connect({ store, name: "till/1" });
  const peer = await server.next();
  await server.group("red\x1b[2J\u202e").add(peer);
  await sendAll(client, ["a", "b", "c"]);
  await client.flush();
  await client.suspend();
  await sendAll(peer.channel("side"), ["x", new Uint8Array(5000)]);

  const { stdout: table } = await run("inspect", at.file("both"));
  const [head, ...rows] = table.trimEnd().split("\n").map((line) => line.split(/ {2,}/));
  assert.deepEqual(head.slice(0, 4), ["SESSION", "SIDE", "STATE", "AGE"]);
  assert.deepEqual(rows.map((row) => row.toSpliced(3, 2).toSpliced(5, 1)).sort(), [
    [client.id, 'client "till/1"', "open", "0", "0", "-", "-"],
    [client.id, "server", "open", "2", "3", String.raw`red\u001b[2J\u202e`, "-"],
  ]);
  const listed = JSON.parse((await run("inspect", "--json", at.file("both"))).stdout);
  const { createdAt, linkLostAt: _, backlogBytes, ...rest } = listed.find((s) =>
    s.side === "server"
  );
  assert.deepEqual(rest, {
    id: client.id,
    side: "server",
    state: "open",
    unacknowledged: 2,
    unread: 3,
    groups: ["red\x1b[2J\u202e"],
  });
  assert.ok(began <= Date.parse(createdAt) && Date.parse(createdAt) <= Date.now());
  assert.ok(backlogBytes > 5000 && backlogBytes < 7000, `${backlogBytes}`);
});

test("inspect shows an identity, which a program gets only if it asks", async () => {
  await using at = site();
  const identity = { id: 7n, name: "ada\x1b[2J\x9b" };
  await at.serve({ store: at.store("s"), authenticate: () => identity });
  await at.connect();
  const { stdout: table } = await run("inspect", at.file("s"));
  assert.match(table, /IDENTITY\n.* \{"id":"7","name":"ada\\u001b\[2J\\u009b"\}\n$/);
  const [listed] = JSON.parse((await run("inspect", "--json", at.file("s"))).stdout);
  assert.deepEqual(listed.identity, { ...identity, id: "7" });
  assert.deepEqual(inspectStore(at.file("s"), { identities: true })[0].identity, identity);
  assert.ok(!("identity" in inspectStore(at.file("s"))[0]));
});

test("a file that is not a store gets one line that says so, and is left alone", async () => {
  await using at = site();
  const text = "some notes\n".repeat(100);
  writeFileSync(at.file("notes"), text);
  for (
    const [args, exit, cause] of [
      [["inspect"], 2, /needs the file/],
      [["inspect", at.file("missing")], 1, /missing.db: there is no such file/],
      [["inspect", at.file("notes")], 1, /not a Holdfast store/],
      [["demo", "server", "127.0.0.1:0", "--store", at.file("notes")], 3, /not a Holdfast store/],
      [["demo", "server", "127.0.0.1:0", "--store", ""], 2, /takes the path of a file/],
    ]
  ) {
    const { code, stderr } = await run(...args);
    assert.match(stderr, /^holdfast: .*\n$/);
    assert.match(stderr, cause);
    assert.equal(code, exit);
  }
  assert.equal(readFileSync(at.file("notes"), "utf8"), text);
});

Deno.test("an age is shown in the largest unit of which there are two", () => {
  const ages = [-5, 119_999, 120_000, 7_200_000, 172_800_000];
  assert.deepEqual(ages.map(formatDuration), ["0 s", "119 s", "2 min", "2 h", "2 d"]);
});
