/** Makes a store's schema, and checks that one can be used. */
import type { pg } from "./pg.ts";
import { HoldfastError } from "../../errors.ts";
import type { RecordsByKey } from "../store.ts";
import { causeOf, codeOf, dial, hangUp, type Place } from "./line.ts";
import { PARSERS, textOf } from "./queries.ts";
import { KEYS } from "./sql/keys.ts";
import { LOGS } from "./sql/logs.ts";
import { RESULTS } from "./sql/results.ts";
import { ROWS, TABLES } from "./sql/tables.ts";

/** Step N takes a schema from format N to format N + 1. A released step never changes. */
const MIGRATIONS = [`${TABLES}${ROWS}${KEYS}${LOGS}${RESULTS} insert into about values (0);`];
const OLDEST_POSTGRES = 13;
const NO_RIGHT = "42501", EXISTS = ["42P07", "42723"], NO_COLUMN = "42703";

const LACKING = `
  select relname from pg_class, unnest(
    case relkind when 'S' then '{select,update}' else '{select,insert,update,delete}' end::text[]
  ) right_name
  where relnamespace = $1::regnamespace and relname = any($2) and not case relkind
    when 'S' then has_sequence_privilege(oid, right_name) else has_table_privilege(oid, right_name) end`;
const OUR_RELATIONS = Array.from(TABLES.matchAll(/create (?:table|sequence) (\w+)/g), (m) => m[1]);

type Query = <Row extends unknown[]>(text: string, values?: unknown[]) => Promise<Row[]>;

/** Rejects, with what to do about it, unless the store is there and ready afterwards. */
export function prepareSchema(place: Place): Promise<void> {
  return withConnection(place, "use", async (query) => {
    const [[isReplica]] = await query("select pg_is_in_recovery()");
    if (isReplica) throw new Error("it is a replica, and Holdfast needs the primary");
    if (await formatOf(query, place) < MIGRATIONS.length) await migrate(query, place);
    const lacking = await query<[string]>(LACKING, [place.quotedSchema, OUR_RELATIONS]);
    if (lacking.length === 0) return;
    const names = [...new Set(lacking.flat())].join(", ");
    throw new Error(`the role lacks rights to ${names} (${grants(place)})`);
  });
}

/** Every key's records. It changes nothing. */
export function readKeys(place: Place): Promise<RecordsByKey> {
  const { schema, quotedSchema } = place;
  return withConnection(place, "read", async (query) => {
    if (await formatOf(query, place) === 0) throw new Error(`schema "${schema}" holds no store`);
    const rows = await query<Uint8Array[]>(
      `select keys.name, records.name, bytes
       from ${quotedSchema}.keys join ${quotedSchema}.records on holder = id`,
    );
    const keys: RecordsByKey = new Map();
    for (const [key, name, bytes] of rows) {
      keys.set(textOf(key), (keys.get(textOf(key)) ?? new Map()).set(textOf(name), bytes));
    }
    return keys;
  });
}

async function withConnection<T>(
  place: Place,
  verb: string,
  work: (query: Query) => Promise<T>,
): Promise<T> {
  let client: pg.Client | undefined;
  try {
    client = await dial(place, () => {});
    const query: Query = async <Row>(text: string, values?: unknown[]) =>
      (await client!.query({ text, values, types: PARSERS, rowMode: "array" })).rows as Row[];
    const [[version]] = await query<[string]>("show server_version");
    if (parseInt(version) >= OLDEST_POSTGRES) return await work(query);
    throw new Error(`it is Postgres ${version}, and Holdfast needs ${OLDEST_POSTGRES} or later`);
  } catch (error) {
    const why = causeOf(error) + adviceFor(codeOf(error) ?? "", place);
    throw new HoldfastError(`cannot ${verb} the store at ${place.name}: ${why}`);
  } finally {
    hangUp(client);
  }
}

function adviceFor(code: string, place: Place): string {
  if (code === NO_RIGHT) {
    return ` (a new store needs CREATE on the database or on schema ${place.quotedSchema}; ` +
      `for one that exists, ${grants(place)})`;
  }
  const isForeign = EXISTS.includes(code) || code === NO_COLUMN;
  return isForeign ? " (give Holdfast a schema of its own)" : "";
}

function grants({ quotedSchema }: Place): string {
  return `grant USAGE on schema ${quotedSchema}, and ALL on its tables and sequences`;
}

/** 0 if there is no store yet. */
async function formatOf(query: Query, { schema, quotedSchema }: Place): Promise<number> {
  const about = "select from pg_tables where schemaname = $1 and tablename = 'about'";
  if ((await query(about, [schema])).length === 0) return 0;
  const [[format]] = await query<[number]>(`select format from ${quotedSchema}.about`);
  if (format <= MIGRATIONS.length) return format;
  throw new Error(
    `the format of schema "${schema}" is version ${format}, and this release reads version ` +
      `${MIGRATIONS.length} (upgrade Holdfast)`,
  );
}

/** Servers that start together take turns. */
async function migrate(query: Query, place: Place): Promise<void> {
  const { schema, quotedSchema } = place;
  await query("begin isolation level read committed");
  await query("select pg_advisory_xact_lock(hashtextextended($1, 0))", [`holdfast ${schema}`]);
  // `if not exists` would need the right to make a schema, even where there is one.
  if ((await query("select from pg_namespace where nspname = $1", [schema])).length === 0) {
    await query(`create schema ${quotedSchema}`);
  }
  // Each function keeps this path, so no other SQL names the schema. A temporary table comes last.
  await query("select set_config('search_path', $1, true)", [`${quotedSchema}, pg_temp`]);
  for (const step of MIGRATIONS.slice(await formatOf(query, place))) await query(step);
  await query("update about set format = $1", [MIGRATIONS.length]);
  await query("commit");
}
