/** What runs on the application's connections: `once`, snapshots, and writes inside its transactions. */
import { createHash } from "node:crypto";
import { pg } from "./pg.ts";
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { HoldfastError, RemoteError } from "../../errors.ts";
import type { Place } from "./line.ts";
import { type Work, type WriteLog, writeLogs } from "./log_runs.ts";
import { bytea, type Call, callsOn, type Queryable } from "./queries.ts";

/** What `once` keeps a result under. A key of the application's own has the number 0. */
export type ResultKey = [source: string, number: number];

/** The last write to a log in each client's transaction. Each takes several queries. */
const lastWrites = new WeakMap<object, Promise<unknown>>();

export class Application {
  readonly #place: Place;
  readonly #givenPool: pg.Pool | undefined;
  #ownPool: pg.Pool | undefined;

  constructor(place: Place, pool: pg.Pool | undefined) {
    this.#place = place;
    this.#givenPool = pool;
  }

  callsOn(client: Queryable): Call {
    return callsOn(client, this.#place.quotedSchema);
  }

  /** Commits `work` and its result together, unless that has been done. */
  once<T>([source, number]: ResultKey, work: (client: pg.PoolClient) => T): Promise<Awaited<T>> {
    const key = [
      createHash("sha256").update(`${number > 0} ${source}`).digest().subarray(0, 16),
      number,
    ];
    return this.transact("begin", async (client) => {
      const call = this.callsOn(client);
      const [[state, kept]] = await call<[string, Uint8Array | null]>("begin_once", ...key);
      if (state === "done") return (kept ? decode(kept) : undefined) as Awaited<T>;
      if (state === "forgotten") {
        const message = "this call may have run already, and its result is no longer kept";
        throw new RemoteError(message, "result-expired");
      }
      const result = await work(client);
      await lastWrites.get(client);
      const [[isOpen]] = await call<[boolean]>("finish_once", ...key, bytea(encode(result)));
      if (isOpen) return result;
      throw new HoldfastError("the work of once ended its own transaction (use a savepoint)");
    });
  }

  async transact<T>(begin: string, work: (client: pg.PoolClient) => T): Promise<Awaited<T>> {
    const client = await this.#pool.connect();
    let isBroken = false;
    // A pool does not listen to a client that it has lent, and an unheard error ends the process.
    const onError = (): void => void (isBroken = true);
    client.on("error", onError);
    try {
      await client.query(begin);
      const result = await work(client);
      await lastWrites.get(client);
      if ((await client.query("commit")).command === "COMMIT") return result;
      throw new HoldfastError("the transaction was rolled back, because a query in it had failed");
    } catch (error) {
      await lastWrites.get(client);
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
    const write = async <T>(key: string, work: Work<T>): Promise<T> => {
      while (true) {
        const [outcome] = (await writeLogs(this.callsOn(client), [[key, [work]]], true)).outcomes;
        if (typeof outcome === "string") continue;
        if (outcome[0].status === "rejected") throw outcome[0].reason;
        return outcome[0].value as T;
      }
    };
    return (key, work) => {
      const written = Promise.resolve(lastWrites.get(client)).then(() => write(key, work));
      lastWrites.set(client, written.catch(() => {}));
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
