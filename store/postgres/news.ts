/**
 * Finds out what other servers and transactions have committed. It asks Postgres often after any news,
 * and less often while there is none. A notification only brings the next question forward, so it does
 * not matter if one is lost, or if a pooler passes on none.
 */
import type { pg } from "./pg.ts";
import { POSTGRES_POLL_MS } from "../../server_limits.ts";
import { dial, hangUp, type Line, type Place } from "./line.ts";
import { textOf } from "./queries.ts";
import { NEWS_CHANNEL } from "./sql/tables.ts";

/** A log has changed or has values from the SQL functions, a key was taken over, or a server has spoken. */
export type NewsKind = "changed" | "pending" | "taken" | "told";

/** How many of its own transactions it remembers. Forgetting one costs only a read. */
const OWN_TRANSACTIONS = 64;

export class News {
  readonly #id: string;
  readonly #place: Place;
  readonly #line: Line;
  readonly #hear: (kind: NewsKind, text: string) => void;
  readonly #own: number[] = [];
  #snapshot: string | null = null;
  #heard: number[] = [];
  #delayMs: number = POSTGRES_POLL_MS.idle;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #state: "waiting" | "asking" | "hurried" | "closed" = "waiting";
  /** Resolves to nothing if the connection failed. Behind a pooler it never listens. */
  #listener: Promise<pg.Client | "pooled" | undefined> | undefined;

  constructor(id: string, place: Place, line: Line, hear: (kind: NewsKind, text: string) => void) {
    this.#id = id;
    this.#place = place;
    this.#line = line;
    this.#hear = hear;
  }

  /** Resolves once nothing that is committed later can be missed. */
  async start(): Promise<void> {
    await Promise.all([this.listen(), this.#ask()]);
  }

  /** Makes sure that it has a connection for notifications, if it can have one. */
  listen(): Promise<unknown> {
    return this.#listener ??= this.#connect();
  }

  /** The changes of this transaction are announced by its own writer. */
  skip(transactionId: string): void {
    if (this.#own.push(Number(transactionId)) > OWN_TRANSACTIONS) this.#own.shift();
  }

  /** After a restore or a failover, transaction IDs may have gone back. */
  startAfresh(): Promise<void> {
    this.#snapshot = null;
    this.#own.length = 0;
    return this.#read();
  }

  async close(): Promise<void> {
    this.#state = "closed";
    clearTimeout(this.#timer);
    const listener = await this.#listener;
    if (listener !== "pooled") hangUp(listener);
  }

  async #connect(): Promise<pg.Client | "pooled" | undefined> {
    let client: pg.Client | undefined;
    const drop = (): undefined => {
      hangUp(client);
      this.#listener = undefined;
    };
    try {
      client = await dial(this.#place, drop);
      // A pooler makes up a process ID. There, `LISTEN` would stay on a connection that others use.
      const { rows: [{ pid }] } = await client.query("select pg_backend_pid() as pid");
      if (Number(pid) !== Reflect.get(client, "processID")) return (hangUp(client), "pooled");
      client.on("notification", ({ payload }) => payload === this.#place.schema && this.#hurry());
      await client.query(`listen ${NEWS_CHANNEL}`);
      return client;
    } catch {
      // The other connections report an outage, and the next renewal of the lease tries again.
      return drop();
    }
  }

  #hurry(): void {
    this.#delayMs = POSTGRES_POLL_MS.busy;
    if (this.#state === "asking") this.#state = "hurried";
    else if (this.#state === "waiting") this.#ask();
  }

  async #ask(): Promise<void> {
    clearTimeout(this.#timer);
    this.#state = "asking";
    // Whatever keeps it from asking also keeps the lease from being renewed, which is reported.
    await this.#read().catch(() => {});
    const state = this.#state as "asking" | "hurried" | "closed";
    if (state === "closed") return;
    if (state === "hurried") return void this.#ask();
    this.#state = "waiting";
    this.#timer = setTimeout(() => this.#ask(), this.#delayMs);
    this.#delayMs = Math.min(2 * this.#delayMs, POSTGRES_POLL_MS.idle);
  }

  #read(): Promise<void> {
    return this.#line.run(async (call) => {
      type Row = [NewsKind | "snapshot", number, Uint8Array];
      const rows = await call<Row>("news", this.#id, this.#snapshot, this.#heard);
      this.#heard = [];
      for (const [kind, number, body] of rows) {
        if (kind === "snapshot") this.#snapshot = textOf(body);
        if (kind === "taken" || kind === "told") this.#heard.push(number);
        if (kind === "snapshot" || (kind === "changed" && this.#own.includes(number))) continue;
        if (kind !== "pending") this.#delayMs = POSTGRES_POLL_MS.busy;
        this.#hear(kind, textOf(body));
      }
    });
  }
}
