/** Holds the code to the promises of `docs/compatibility.md`, with what version 1 really made. */
import assert from "node:assert/strict";
import { valkeyStore } from "../../store/valkey.ts";
import { describeApi } from "./api.ts";
import { breakingChanges } from "./api_changes.ts";
import { CONVERSATIONS } from "./conversations.ts";
import { fixtures } from "./fixtures.ts";
import { checkStores } from "./stores.ts";
import { loadValkey, startValkeyFor } from "./valkey_dump.ts";
import { test } from "../support/pair.ts";
import { valkeyMissing } from "../support/valkey.ts";

const { read, copyOf, testConversations } = fixtures("v1");

testConversations(CONVERSATIONS);

test("sessions in version 1 SQLite files carry on with nothing missing", async () => {
  using server = copyOf("server.db");
  using client = copyOf("client.db");
  await checkStores(server.store, client.store);
});

Deno.test("sessions in version 1 Valkey keys carry on with nothing missing", {
  ignore: valkeyMissing,
}, async () => {
  await using valkey = await startValkeyFor();
  await loadValkey(valkey, read("valkey.txt"));
  using client = copyOf("valkey_client.db");
  await checkStores(await valkeyStore(valkey.url), client.store);
});

Deno.test("the public API has all that version 1 had, unchanged", () => {
  assert.deepEqual(breakingChanges(read("api.txt"), describeApi()), []);
});
