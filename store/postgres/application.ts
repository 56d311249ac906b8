/** What runs on the application's connections: `once`, snapshots, and writes inside its transactions. */
import { createHash } from "node:crypto";
import { decode } from "../../codec/decode.ts";
import { count, HoldfastError, messageOf, RemoteError } from "../../errors.ts";
import { POSTGRES_IDLE_MS } from "../../server_limits.ts";
import type { Place } from "./line.ts";
import { type Work, type WriteLog, writeLogs } from "./log_runs.ts";
import { pg } from "./pg.ts";
import { bytea, type Call, callsOn, type Queryable } from "./queries.ts";

/** What `once` keeps a result under. A key of the application's own has the number 0. */
export type ResultKey = [source: string, number: number];

const NO_RIGHT = "42501", IDLE_TIMEOUT = "25P03";

/**
 * The writes to logs that a client has yet to finish. Each takes several queries, so they go one at a
 * time, and all belong to the transaction that the first one found.
 */
const unfinished = new WeakMap<object, { last?: Promise<unknown>; transactionId?: string }>();

export class Application {
  readonly #place: Place;
  readonly #givenPool: pg.Pool | undefined;
  #ownPool: pg.Pool | undefined;

  constructor(place: Place, pool: pg.Pool | undefined) {
    this.#place = place;
    this.#givenPool = pool;
  }

  /** The client may be of another copy of `pg`, and have any role. */
  callsOn(client: Queryable): Call {
    const { quotedSchema } = this.#place, call = callsOn(client, quotedSchema);
    return <Row extends unknown[]>(name: string, ...args: unknown[]) =>
      call<Row>(name, ...args).catch((cause) => {
        if (cause?.code !== NO_RIGHT) throw cause;
        throw new HoldfastError(
          `${
            messageOf(cause)
          } (the transaction's role needs USAGE on the schema ${quotedSchema}, and ` +
            "ALL on its tables and sequences; after SET ROLE, run RESET ROLE first)",
          { cause },
        );
      });
  }

  /** Commits `work` and its result together, unless that has been done. With no key it keeps nothing. */
  once<T>(
    resultKey: ResultKey | undefined,
    work: (client: pg.PoolClient) => T,
    encodeResult: (result: unknown) => Uint8Array,
  ): Promise<Awaited<T>> {
    return this.transact("begin", async (client) => {
      const call = this.callsOn(client), key = resultKey && hashOf(resultKey);
      const [[state, kept]] = key ? await call<[string, Uint8Array]>("begin_once", ...key) : [[]];
      if (state === "done") return (kept ? decode(kept) : undefined) as Awaited<T>;
      if (state === "forgotten") {
        const message = "this call may have run already, and its result is no longer kept";
        throw new RemoteError(message, "result-expired");
      }
      const result = await work(client), bytes = encodeResult(result);
      await unfinished.get(client)?.last;
      if (!key || (await call<[boolean]>("finish_once", ...key, bytea(bytes)))[0][0]) return result;
      throw new HoldfastError("the work of once ended its own transaction (use a savepoint)");
    });
  }

  /** A server that is paused, or work that waits for the pool that it holds, loses its transaction. */
  async transact<T>(begin: string, work: (client: pg.PoolClient) => T): Promise<Awaited<T>> {
    const client = await this.#pool.connect();
    const broken = Promise.withResolvers<never>();
    let isBroken = false, isOver = false;
    // A pool does not listen to a client that it has lent, and an unheard error ends the process.
    const onError = (error: Error): void => (isBroken = true, broken.reject(explained(error)));
    client.on("error", onError);
    const lent = whileOpen(client, () => !isOver);
    const run = async (): Promise<Awaited<T>> => {
      await client.query(
        `${begin}; set local idle_in_transaction_session_timeout = ${POSTGRES_IDLE_MS}`,
      );
      const result = await work(lent);
      await unfinished.get(lent)?.last;
      return result;
    };
    try {
      const result = await Promise.race([run(), broken.promise]).finally(() => isOver = true);
      if ((await client.query("commit")).command === "COMMIT") return result;
      throw new HoldfastError("the transaction was rolled back, because a query in it had failed");
    } catch (error) {
      await client.query("rollback").catch(onError);
      throw error;
    } finally {
      if (!isBroken) client.off("error", onError);
      client.release(isBroken);
    }
  }

  /** Writes to logs as part of the transaction that this client is in. */
  writesIn(transaction: unknown): WriteLog {
    const client = transaction as Queryable;
    if (typeof client?.query !== "function" || "idleCount" in client) {
      throw new TypeError(
        "transaction must be one pg client that is inside a BEGIN, and not a pool",
      );
    }
    return <T>(key: string, work: Work<T>) => {
      const writes = unfinished.get(client) ?? {};
      const write = async (): Promise<T> => {
        while (true) {
          const [outcome] = await writeLogs(this.callsOn(client), [[key, [work]]], true, writes);
          if (typeof outcome === "string") continue;
          if (outcome[0].status === "rejected") throw outcome[0].reason;
          return outcome[0].value as T;
        }
      };
      // The first query has to come before whatever the application asks for next.
      const written = writes.last?.then(write) ?? write();
      const settled = (): void => void (writes.last === last && unfinished.delete(client));
      const last: Promise<void> = writes.last = written.then(settled, settled);
      unfinished.set(client, writes);
      return written;
    };
  }

  /** Lets go of a pool that it made itself. The next use makes another. */
  rest(): void {
    this.#ownPool?.end();
    this.#ownPool = undefined;
  }

  get #pool(): pg.Pool {
    // The next query finds out about an idle connection that has broken.
    return this.#givenPool ??
      (this.#ownPool ??= new pg.Pool({ ...this.#place.config, allowExitOnIdle: true })
        .on("error", () => {}));
  }
}

function hashOf([source, number]: ResultKey): [Uint8Array, number] {
  return [createHash("sha256").update(`${number > 0} ${source}`).digest().subarray(0, 16), number];
}

/** The pool lends the client to others next, and a late query must not join their transactions. */
function whileOpen(client: pg.PoolClient, isOpen: () => boolean): pg.PoolClient {
  const query = (...args: unknown[]): unknown =>
    isOpen() ? Reflect.apply(client.query, client, args) : Promise.reject(
      new HoldfastError("the transaction has ended (await each query and write that uses it)"),
    );
  return new Proxy(client, { get: (_, key) => key === "query" ? query : Reflect.get(client, key) });
}

function explained(cause: Error & { code?: string }): Error {
  if (cause.code !== IDLE_TIMEOUT) return cause;
  return new HoldfastError(
    `the transaction was rolled back after ${count(POSTGRES_IDLE_MS)} ms with no query ` +
      "(inside it, use the transaction and not the pool, and wait for nothing slow)",
    { cause },
  );
}
