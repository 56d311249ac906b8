/**
 * One connection of the store's own, which outlasts outages. Its requests go one at a time, and one
 * that meets an outage is made again, so each has to be safe to repeat.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { pg } from "./pg.ts";
import { HoldfastError, messageOf } from "../../errors.ts";
import {
  POSTGRES_CONNECT_MS,
  POSTGRES_RETRY_MS,
  POSTGRES_SILENCE_MS,
} from "../../server_limits.ts";
import { storeClosedError } from "../store.ts";
import { type Call, callsOn } from "./queries.ts";

/** Where a store is. */
export interface Place {
  config: pg.ClientConfig;
  /** The server and database, with no credentials. */
  name: string;
  schema: string;
  quotedSchema: string;
}

/**
 * Classes and codes that mean "not now": a broken connection, a conflict with another transaction, a
 * server that is stopping, starting or full, a primary that has become a replica, and a timeout.
 */
const PASSING = /^(08|40|57P0|57014|53300|25006|25P03)/;

export function codeOf(error: unknown): string | undefined {
  return error instanceof pg.DatabaseError ? error.code : undefined;
}

export function causeOf(error: unknown): string {
  // Node gives one of these, with no message, when every address of a host name has failed.
  return error instanceof AggregateError
    ? error.errors.map(messageOf).join(", ")
    : messageOf(error);
}

/** Connects once. Errors of the connection itself go to `onBroken`, which may be called twice. */
export async function dial({ config }: Place, onBroken: () => void): Promise<pg.Client> {
  const client = new pg.Client({
    fallback_application_name: "holdfast",
    keepAlive: true,
    ...config,
    connectionTimeoutMillis: POSTGRES_CONNECT_MS,
    // The application chose these for its own queries.
    query_timeout: undefined,
    statement_timeout: undefined,
    lock_timeout: undefined,
  });
  client.on("error", onBroken);
  try {
    await client.connect();
    return client;
  } catch (error) {
    hangUp(client);
    throw error;
  }
}

/** Fails any query at once, where `end` alone would wait for a server that may be gone. */
export function hangUp(client: pg.Client | undefined): void {
  client?.end().catch(() => {});
  client?.connection.stream.destroy();
}

export class Line {
  /** How many requests are running or waiting. */
  load = 0;
  readonly #place: Place;
  readonly #onStatus: (cause: Error | undefined) => void;
  readonly #closed = new AbortController();
  #client: pg.Client | undefined;
  /** The last connection that answered. */
  #proven: pg.Client | undefined;
  #last: Promise<unknown> = Promise.resolve();

  /** `onStatus` hears the cause when a request has failed twice, and nothing when a new connection works. */
  constructor(place: Place, onStatus: (cause: Error | undefined) => void) {
    this.#place = place;
    this.#onStatus = onStatus;
  }

  readonly call: Call = (name, ...args) => this.run((call) => call(name, ...args));

  /** If `work` fails, any transaction that it has begun is rolled back. */
  run<T>(work: (call: Call, client: pg.Client) => Promise<T>): Promise<T> {
    this.load++;
    const result = this.#last.then(() => this.#persist(work)).finally(() => this.load--);
    this.#last = result.catch(() => {});
    return result;
  }

  /** Fails its requests, and resolves once they have. */
  async close(): Promise<void> {
    this.#closed.abort();
    this.#drop();
    await this.#last;
  }

  async #persist<T>(work: (call: Call, client: pg.Client) => Promise<T>): Promise<T> {
    const { name, quotedSchema } = this.#place, { signal } = this.#closed;
    let patienceMs = POSTGRES_SILENCE_MS;
    for (let tries = 1; !signal.aborted; tries++) {
      let client: pg.Client | undefined;
      const watchdog = setTimeout(() => (patienceMs *= 2, this.#drop()), patienceMs);
      try {
        client = this.#client ??= await dial(this.#place, () => this.#drop(client));
        if (signal.aborted) break;
        const result = await work(callsOn(client, quotedSchema), client);
        this.#worked(client);
        return result;
      } catch (error) {
        const code = codeOf(error);
        if (client && client === this.#client && !PASSING.test(code ?? "")) {
          await client.query("rollback").catch(() => {});
          this.#worked(client);
          if (!code) throw error;
          throw new HoldfastError(`Postgres at ${name} refused: ${causeOf(error)}`, {
            cause: error,
          });
        }
        this.#drop();
        if (tries === 1 || signal.aborted) continue;
        this.#onStatus(new HoldfastError(`Postgres at ${name} cannot be used: ${causeOf(error)}`));
        await sleep(POSTGRES_RETRY_MS, undefined, { signal }).catch(() => {});
      } finally {
        clearTimeout(watchdog);
      }
    }
    this.#drop();
    throw storeClosedError();
  }

  #worked(client: pg.Client): void {
    if (client !== this.#proven) this.#onStatus(undefined);
    this.#proven = client;
  }

  #drop(client: pg.Client | undefined = this.#client): void {
    if (client === this.#client) this.#client = undefined;
    hangUp(client);
  }
}
