/** Holds the code to what version 1 gained with release 0.2.0, as that was recorded. */
import assert from "node:assert/strict";
import { postgresStore } from "../../store/postgres.ts";
import { postgresTest } from "../support/cluster.ts";
import { checkAddedStores } from "./added_stores.ts";
import { describeApi } from "./api.ts";
import { breakingChanges } from "./api_changes.ts";
import { CONVERSATIONS_0_2 } from "./conversations_0_2.ts";
import { fixtures } from "./fixtures.ts";
import { checkQueuedCalls, describeSchema, SCHEMA } from "./stores_0_2.ts";

const { read, copyOf, testConversations } = fixtures("v1_0_2");

testConversations(CONVERSATIONS_0_2);

postgresTest(
  "sessions, feeds and mailboxes in a recorded Postgres carry on",
  async ({ postgres }) => {
    await postgres.query(read("postgres.txt"));
    using client = copyOf("postgres_client.db");
    await checkAddedStores(await postgresStore(postgres.url), client.store, {
      isShared: true,
      keepLostMs: Infinity,
    });
  },
);

postgresTest(
  "recorded queued calls carry on, and what once committed does not run again",
  async ({ postgres }) => {
    await postgres.query(read("postgres.txt"));
    using client = copyOf("queued_client.db");
    await checkQueuedCalls(postgres, client.store);
  },
);

// Its functions are stored too, so a change to their SQL, or to a constant in it, needs a migration.
postgresTest(
  "a recorded schema, once opened, is the one that a new store gets",
  async ({ postgres }) => {
    await postgres.query(read("postgres.txt"));
    await postgresStore(postgres.url, { schema: SCHEMA });
    const recorded = await describeSchema(postgres, SCHEMA);
    await postgres.query(`drop schema ${SCHEMA} cascade`);
    await postgresStore(postgres.url, { schema: SCHEMA });
    assert.ok(recorded.length > 50);
    assert.deepEqual(await describeSchema(postgres, SCHEMA), recorded);
  },
);

Deno.test("the public API has all that release 0.2.0 had", () => {
  assert.deepEqual(breakingChanges(read("api.txt"), describeApi()), []);
});
