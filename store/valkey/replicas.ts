/**
 * Holds a connection's answers until replicas have all that the primary had when it gave them. That
 * goes for reads and repeats too, or a caller could act on what a failover then undoes.
 *
 * Unless the application gives a number, it waits for as many as it has seen in sync. A replica that
 * drops out looks just like a primary that is cut off and about to be replaced. So the number comes
 * down only once a failover has had its time, and the primary is still the primary.
 */
import {
  VALKEY_IN_SYNC_BYTES,
  VALKEY_IN_SYNC_SECONDS,
  VALKEY_RECOUNT_MS,
  VALKEY_WAIT_MS,
} from "../../limits.ts";
import type { Address } from "./address.ts";
import { parseInfo } from "./info.ts";
import type { Layout } from "./layouts.ts";
import type { Line } from "./line.ts";
import { Script } from "./script.ts";

/** `WAIT` covers only the connection's own writes, so this is one for it to cover. */
const MARK = new Script(`
evenIfFull(ARGV[1])
call('HINCRBY', ARGV[1], 'marks', 1)
`);

export class Replicas {
  /** How many an answer waits for. */
  wanted: number;
  readonly isFixed: boolean;
  readonly #layout: Layout;
  readonly #address: Address;
  #counted: { line: Line; at: number } | undefined;
  /** Names the primary's history. A replica that is promoted keeps it as its second name. */
  #historyId: string | undefined;
  /** Present while too few keep up. */
  #shortage: { line: Line; endsAt: number } | undefined;

  constructor(fixed: number | undefined, layout: Layout, address: Address) {
    this.wanted = fixed ?? 0;
    this.isFixed = fixed !== undefined;
    this.#layout = layout;
    this.#address = address;
  }

  /** Call it before a request is sent. The count then comes before that request's answer. */
  recount(line: Line): void {
    if (this.isFixed) return;
    const at = performance.now();
    if (this.#counted?.line === line && at - this.#counted.at < VALKEY_RECOUNT_MS) return;
    this.#counted = { line, at };
    // If this fails, so does the request behind it.
    line.send(["INFO", "replication"]).then((reply) => this.#count(reply), () => {});
  }

  /** Resolves to how many have caught up, once enough have or some time has passed. */
  async caughtUp(
    line: Line,
    partition: { prefix: string; declare(keys: string[], others: string[]): string[] },
  ): Promise<{ found: number; isEnough: boolean }> {
    const { wanted } = this;
    const store = `${partition.prefix}store`;
    const [, found] = await Promise.all([
      line.send(MARK.command(partition.declare([], [store]), [store])),
      line.send(["WAIT", `${wanted}`, `${VALKEY_WAIT_MS}`]) as Promise<number>,
    ]);
    if (found >= wanted) this.#shortage = undefined;
    return { found, isEnough: found >= wanted };
  }

  /** Too few have caught up. With `"go-on"`, those that have are enough from now on. */
  async fellShort(line: Line, found: number): Promise<"wait" | "go-on" | "redial"> {
    if (this.isFixed) return "wait";
    if (this.#shortage?.line !== line) {
      this.#shortage = { line, endsAt: performance.now() + await this.#layout.failoverMs(line) };
    }
    if (performance.now() < this.#shortage.endsAt) return "wait";
    if (!await this.#layout.isStillPrimary(this.#address, this.#historyId)) return "redial";
    this.wanted = found;
    return "go-on";
  }

  #count(reply: unknown): void {
    const info = parseInfo(reply);
    if (info.role !== "master") return;
    const replicas = String(reply).matchAll(/^slave\d+:.*state=online,offset=(\d+),lag=(\d+)/gm);
    const inSync =
      [...replicas].filter(([, offset, lag]) =>
        Number(info.master_repl_offset) - Number(offset) <= VALKEY_IN_SYNC_BYTES &&
        Number(lag) <= VALKEY_IN_SYNC_SECONDS
      ).length;
    const wasReplaced = info.master_replid2 === this.#historyId;
    this.wanted = wasReplaced ? inSync : Math.max(this.wanted, inSync);
    this.#historyId = info.master_replid;
  }
}
