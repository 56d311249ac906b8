/**
 * Keeps sessions, feeds, mailboxes and groups in the application's own Postgres, where they can change
 * in the same transactions as its rows.
 *
 * @module
 */
import { Buffer } from "node:buffer";
import { inspect } from "node:util";
import { pg } from "./postgres/pg.ts";
import { encoderFor, resultKeyOf } from "../durability/once.ts";
import { type InspectOptions, type StoredSession, summarize } from "../durability/summary.ts";
import { withSessions } from "../durability/with_sessions.ts";
import { checkConfiguration } from "../endpoint/api/option_names.ts";
import { POSTGRES_DEFAULTS } from "../server_limits.ts";
import { checkRuntime } from "../versions.ts";
import { checkLease } from "./lease.ts";
import { Application } from "./postgres/application.ts";
import type { Place } from "./postgres/line.ts";
import { OpenPostgres } from "./postgres/open_store.ts";
import { prepareSchema, readKeys } from "./postgres/schema.ts";
import type { Store } from "./store.ts";

export type { InspectOptions, StoredSession };

/** @internal */
type Pool = pg.Pool;
/** @internal */
type PoolClient = pg.PoolClient;

/** Options of {@linkcode postgresStore}. */
export interface PostgresStoreOptions {
  /** Where its tables are. Servers share sessions if they share it. Default: `"holdfast"`. */
  schema?: string;
  /** How long a server may be silent before the others adopt its sessions. Default: 10,000. */
  leaseMs?: number;
}

/** What {@linkcode postgresStore} resolves to. */
export interface PostgresStore extends Store {
  /**
   * Runs `work` in a transaction that also records its result. For a queued call that has committed
   * before, or for text that has in the last 30 days, it gives that result and runs nothing. For any
   * other call it is a plain transaction.
   */
  once<Result>(
    context: string | { readonly id?: string; readonly method: string; readonly session: object },
    work: (transaction: PoolClient) => Result,
  ): Promise<Awaited<Result>>;
}

type OnceContext = Parameters<PostgresStore["once"]>[0];

/** Postgres cuts longer names short. */
const MAX_SCHEMA_BYTES = 63;

/**
 * A store at a `postgres://` URL, or in the database of a `pg` Pool, for the `store` option. It makes
 * its own tables. Rejects if Postgres cannot be used.
 */
export async function postgresStore(
  urlOrPool: string | URL | Pool,
  options: PostgresStoreOptions = {},
): Promise<PostgresStore> {
  checkRuntime();
  checkConfiguration("postgresStore", options, ["schema", "leaseMs"]);
  const { leaseMs = POSTGRES_DEFAULTS.leaseMs } = options;
  checkLease(leaseMs);
  const place = placeOf(urlOrPool, options);
  const application = new Application(place, isPool(urlOrPool) ? urlOrPool : undefined);
  await prepareSchema(place);
  let openings = 0;
  return {
    async open() {
      openings++;
      const onClosed = (): void => void (--openings === 0 && application.rest());
      const store = new OpenPostgres(place, leaseMs, application, onClosed);
      await store.start();
      return withSessions(store);
    },
    async once<T>(context: OnceContext, work: (client: PoolClient) => T): Promise<Awaited<T>> {
      if (typeof work !== "function") throw new TypeError("once needs a function as its work");
      return await application.once(resultKeyOf(context), work, encoderFor(context));
    },
  };
}

/** The sessions in a Postgres store, oldest first. It changes nothing. */
export async function inspectPostgresStore(
  urlOrPool: string | URL | Pool,
  options: Pick<PostgresStoreOptions, "schema"> & InspectOptions = {},
): Promise<StoredSession[]> {
  checkRuntime();
  checkConfiguration("inspectPostgresStore", options, ["schema", "identities"]);
  return summarize(await readKeys(placeOf(urlOrPool, options)), options);
}

/** It may be of another copy of `pg`. */
function isPool(value: unknown): value is Pool {
  return typeof value === "object" && value !== null && "idleCount" in value && "options" in value;
}

function placeOf(
  urlOrPool: unknown,
  { schema = POSTGRES_DEFAULTS.schema }: PostgresStoreOptions,
): Place {
  const size = typeof schema === "string" && !schema.includes("\0") ? Buffer.byteLength(schema) : 0;
  if (size === 0 || size > MAX_SCHEMA_BYTES) {
    throw new TypeError(
      `schema must be a name of 1 to ${MAX_SCHEMA_BYTES} bytes, not ${inspect(schema)}`,
    );
  }
  // A pool hides its password from a spread.
  const config = isPool(urlOrPool)
    ? { ...urlOrPool.options, password: urlOrPool.options.password }
    : { connectionString: String(urlOrPool).trim() };
  try {
    if (!isPool(urlOrPool) && !/^postgres(ql)?:\/\//i.test(config.connectionString!)) {
      throw new Error();
    }
    const { host, port, database } = new pg.Client(config);
    return {
      config,
      name: `${host}:${port}/${database}`,
      schema,
      quotedSchema: pg.escapeIdentifier(schema),
    };
  } catch (error) {
    // The URL stays out of the message, since it may hold a password.
    if ((error as { path?: string }).path) throw error;
    throw new TypeError(
      "postgresStore needs a pg Pool, or a URL like postgres://user:password@host:5432/database " +
        "(percent-encode any of / ? # % in the password)",
    );
  }
}
