/** Holds the code to what version 1 has gained since `fixtures/v1`, as that was recorded. */
import assert from "node:assert/strict";
import { decode } from "../../codec/decode.ts";
import { valkeyStore } from "../../store/valkey.ts";
import { CHROMIUM } from "../support/browsers.ts";
import { test } from "../support/pair.ts";
import { valkeyMissing } from "../support/valkey.ts";
import { ADDED_CONVERSATIONS } from "./added_conversations.ts";
import { checkAddedStores } from "./added_stores.ts";
import { describeApi } from "./api.ts";
import { breakingChanges } from "./api_changes.ts";
import { fixtures } from "./fixtures.ts";
import { parseRecording } from "./frames.ts";
import { checkIndexedDb } from "./indexeddb.ts";
import { replay } from "./replay.ts";
import { startClient } from "./sides.ts";
import { loadValkey, startValkeyFor } from "./valkey_dump.ts";

const { read, copyOf, testConversations } = fixtures("v1_additions");

testConversations(ADDED_CONVERSATIONS);

test("the client takes a recorded WELCOME with another origin for another session", async () => {
  const [first, second] = parseRecording(read("wire/origin.txt"));
  const [hello, welcome] = second;
  welcome.frame.write("other", welcome.frame.indexOf(decode(welcome.frame.subarray(5)).origin));
  const { client: talk } = ADDED_CONVERSATIONS.origin;
  using client = startClient({
    client: (session) => assert.rejects(talk(session), { reason: "unknown-session" }),
  });
  await Promise.all([replay([first, [hello, welcome]], "server", client.accept), client.done]);
});

test("feeds, mailboxes and clients in recorded SQLite files carry on", async () => {
  using server = copyOf("server.db");
  using client = copyOf("client.db");
  await checkAddedStores(server.store, client.store, { isShared: false });
});

for (const [name, options] of Object.entries({ valkey: {}, cluster: { cluster: true } })) {
  (valkeyMissing ? Deno.test.ignore : test)(
    `feeds, mailboxes and handed-over calls in recorded ${name} keys carry on`,
    async () => {
      await using valkey = await startValkeyFor(options);
      await loadValkey(valkey, read(`${name}.txt`));
      using client = copyOf(`${name}_client.db`);
      const store = await valkeyStore(valkey.url, options);
      await checkAddedStores(store, client.store, { isShared: true });
    },
  );
}

(CHROMIUM.ignore ? Deno.test.ignore : test)(
  "tabs in a recorded IndexedDB database carry on, in Chromium",
  async () => {
    using server = copyOf("indexeddb_server.db");
    const contents = read("indexeddb.txt").trim().split("\n").map((line) => JSON.parse(line));
    await checkIndexedDb(server.store, contents);
  },
);

Deno.test("the public API has all that it had when the additions were recorded", () => {
  assert.deepEqual(breakingChanges(read("api.txt"), describeApi()), []);
});
