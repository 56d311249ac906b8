import assert from "node:assert/strict";
import { postgresTest } from "../support/cluster.ts";
import { program } from "../support/programs.ts";

async function inspect(...args) {
  await using command = program("cli/main.ts", ["inspect", ...args]);
  return await command.done;
}

postgresTest(
  "inspect lists the sessions in Postgres",
  async ({ at, postgres, newStore, start }) => {
    const server = await start({ store: await newStore({ schema: "live" }) });
    const client = await at.connect();
    await server.group("all").add(await server.next());
    await client.send("unread");
    await client.flush();
    const [{ id, unread, groups }] = JSON.parse(
      (await inspect(postgres.url, "--schema", "live", "--json")).stdout,
    );
    assert.deepEqual([id, unread, groups], [client.id, 1, ["all"]]);
    const mistakes = [
      [[postgres.url, "--schema", "typo"], /schema "typo" holds no store/],
      [[postgres.url, "--prefix", "a"], /--prefix needs a valkey/],
      [["a.db", "--schema", "live"], /--schema needs a postgres/],
      [["postgres:/ada:secret@db"], /a URL like postgres:/],
    ];
    for (const [args, pattern] of mistakes) {
      const { code, stderr } = await inspect(...args);
      assert.match(stderr, pattern);
      assert.ok(code !== 0 && !stderr.includes("secret"));
    }
  },
);
