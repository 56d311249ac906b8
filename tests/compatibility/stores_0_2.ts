/** What only the stores in `fixtures/v1_0_2/` hold: how it got there, and how it must come out. */
import assert from "node:assert/strict";
import { createClient, RemoteError, serve } from "../../mod.ts";
import { postgresStore } from "../../store/postgres.ts";
import { BY_NAME } from "../support/cluster.ts";
import { ANY_PORT, rejection, take, until } from "../support/pair.ts";

export const SCHEMA = "calls";
const clientOptions = (store) => ({
  store,
  credentials: "ada",
  resumeTimeoutMs: Infinity,
  onLost() {},
});

/** One call has failed, one has committed and had no answer, and one was never sent. */
export async function fillQueuedCalls(postgres, clientStore) {
  const store = await postgresStore(postgres.url, { schema: SCHEMA });
  let hasCommitted = false;
  async function post(text, context) {
    if (text === "failed") throw new RemoteError("not that", "E_NO", { data: [1] });
    hasCommitted = await store.once(context, () => ({ first: 1n }));
    throw new Error("its answer is lost");
  }
  const options = {
    ...BY_NAME,
    store,
    resumeTimeoutMs: Infinity,
    methods: { post },
    onCallError() {},
  };
  const server = await serve(ANY_PORT, options);
  const client = createClient(server.url, clientOptions(clientStore));
  await rejection((await client.enqueue("post", "failed")).result);
  await client.enqueue("post", "committed");
  await until(() => hasCommitted);
  await store.once("a hook's ID", () => new Date(0));
  await server.feed("from SQL", { ttlMs: Infinity }).append("first");
  await server.shutdown();
  await client.enqueue("post", "unsent");
  await client.suspend();
  // No server is left to take this in.
  await postgres.query(`select ${SCHEMA}.append('from SQL', '{"n": 2}')`);
  // A result is kept for only so long.
  await postgres.query(`update ${SCHEMA}.results set made_at = made_at + interval '100 years'`);
}

export async function checkQueuedCalls(postgres, clientStore) {
  const store = await postgresStore(postgres.url, { schema: SCHEMA }), ran = [], answers = [];
  const post = async (text, context) =>
    void answers.push(await store.once(context, () => (ran.push(text), text)));
  await using server = await serve(ANY_PORT, { ...BY_NAME, store, methods: { post } });
  await using client = createClient(server.url, clientOptions(clientStore));
  await until(() => answers.length === 2 && client.outbox.length === 1);
  assert.deepEqual([ran, answers], [["unsent"], [{ first: 1n }, "unsent"]]);
  const [{ input, state, error: { message, code, data } }] = client.outbox;
  assert.deepEqual([input, state, message, code, data], ["failed", "failed", "not that", "E_NO", [
    1,
  ]]);
  assert.deepEqual(await store.once("a hook's ID", () => "again"), new Date(0));
  const items = await take(server.feed("from SQL").read(), 2);
  assert.deepEqual(items.map(({ value }) => value), ["first", { n: 2 }]);
}

/** A schema's columns, indexes and functions, as Postgres describes them. */
export async function describeSchema(postgres, schema) {
  const rows = await postgres.query(
    `select concat_ws(' ', table_name, column_name, udt_name, is_nullable, column_default) as line
       from information_schema.columns where table_schema = $1
     union all select indexdef from pg_indexes where schemaname = $1
     union all select pg_get_functiondef(oid) from pg_proc where pronamespace = $1::regnamespace`,
    [schema],
  );
  return rows.map(({ line }) => line).sort();
}
