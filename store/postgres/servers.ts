import type { ServerListener, SharedServers } from "../store.ts";
import type { Line } from "./line.ts";
import { bytea, columnsOf } from "./queries.ts";

/** This server's lease, and its messages to the others. */
export class PostgresServers implements SharedServers {
  readonly id: string;
  listener: ServerListener | undefined;
  readonly #leaseMs: number;
  readonly #line: Line;
  #enrolled: Promise<unknown> | undefined;
  /** The messages that will leave together. */
  #batch: { rows: unknown[][]; sent: Promise<unknown> } | undefined;

  constructor(id: string, leaseMs: number, line: Line) {
    this.id = id;
    this.#leaseMs = leaseMs;
    this.#line = line;
  }

  /** Resolves to whether the lease had held until now. */
  renew(): Promise<boolean> {
    return this.#line.run(async (call) =>
      (await call<[boolean]>("renew", this.id, this.#leaseMs, this.#enrolled !== undefined))[0][0]
    );
  }

  listen(listener: ServerListener): Promise<void> {
    this.listener = listener;
    return Promise.resolve();
  }

  async others(): Promise<string[]> {
    // If this fails, the next renewal enrols it.
    await (this.#enrolled ??= this.renew().catch(() => {}));
    return (await this.#line.call<[string]>("other_servers", this.id)).flat();
  }

  async tell(id: string, text: string): Promise<void> {
    if (!this.#batch) {
      const rows: unknown[][] = [];
      const sent = this.#line.run((call) => {
        if (this.#batch?.rows === rows) this.#batch = undefined;
        return call("tell", ...columnsOf(rows, 2));
      });
      this.#batch = { rows, sent };
    }
    this.#batch.rows.push([id, bytea(text)]);
    await this.#batch.sent;
  }
}
