/** Holds the code to the promises of `docs/compatibility.md`, with what version 1 really made. */
import assert from "node:assert/strict";
import { copyFileSync, readFileSync } from "node:fs";
import { sqliteStore } from "../../store/sqlite.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { describeApi } from "./api.ts";
import { breakingChanges } from "./api_changes.ts";
import { CONVERSATIONS } from "./conversations.ts";
import { parseRecording } from "./frames.ts";
import { replay } from "./replay.ts";
import { startClient, startServer } from "./sides.ts";
import { checkStores } from "./stores.ts";
import { loadValkey } from "./valkey_dump.ts";
import { test } from "../support/pair.ts";
import { startValkey, valkeyMissing } from "../support/valkey.ts";

const fixture = (name) => new URL(`../fixtures/v1/${name}`, import.meta.url);
const read = (name) => readFileSync(fixture(name), "utf8");

function copyOf(name) {
  const folder = Deno.makeTempDirSync({ prefix: "holdfast-v1-" });
  copyFileSync(fixture(name), `${folder}/${name}`);
  return {
    store: sqliteStore(`${folder}/${name}`),
    [Symbol.dispose]: () => Deno.removeSync(folder, { recursive: true }),
  };
}

for (const [name, conversation] of Object.entries(CONVERSATIONS)) {
  const links = parseRecording(read(`wire/${name}.txt`));

  test(`the server understands a recorded version 1 client: ${name}`, async () => {
    await using server = await startServer(conversation);
    await Promise.all([replay(links, "client", server.dial), server.done]);
  });

  test(`the client understands a recorded version 1 server: ${name}`, async () => {
    using client = startClient(conversation);
    await Promise.all([replay(links, "server", client.accept), client.done]);
  });
}

test("sessions in version 1 SQLite files carry on with nothing missing", async () => {
  using server = copyOf("server.db");
  using client = copyOf("client.db");
  await checkStores(server.store, client.store);
});

Deno.test("sessions in version 1 Valkey keys carry on with nothing missing", {
  ignore: valkeyMissing,
}, async () => {
  await using valkey = await startValkey();
  await loadValkey(valkey, read("valkey.txt"));
  using client = copyOf("valkey_client.db");
  await checkStores(await valkeyStore(valkey.url), client.store);
});

Deno.test("the public API has all that version 1 had, unchanged", () => {
  assert.deepEqual(breakingChanges(read("api.txt"), describeApi()), []);
});
