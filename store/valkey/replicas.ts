/**
 * Holds a connection's answers until replicas have all that the primary had when it gave them. That
 * goes for reads and repeats too, or a caller could act on what a failover then undoes.
 *
 * Unless the application gives a number, it waits for as many as it has seen in sync. A replica that
 * drops out looks just like a primary that is cut off and about to be replaced. So the number comes
 * down only once a failover has had its time, and the primary is still the primary.
 */
import {
  VALKEY_FAILOVER_MS,
  VALKEY_IN_SYNC_BYTES,
  VALKEY_IN_SYNC_SECONDS,
  VALKEY_RECOUNT_MS,
  VALKEY_WAIT_MS,
} from "../../server_limits.ts";
import type { Address } from "./address.ts";
import type { Layout } from "./layouts.ts";
import { type Line, parseInfo } from "./line.ts";
import type { Route } from "./route.ts";
import { type Argument, type Command, Script } from "./script.ts";

/**
 * `WAIT` covers only the connection's own writes, so this is one for it to cover. It also says how
 * many replicas kept up last time, for a server that starts while one is missing.
 */
const MARK = new Script(`
evenIfFull(ARGV[1])
call('HINCRBY', ARGV[1], 'marks', 1)
if ARGV[2] ~= '0' then
  call('HSET', ARGV[1], 'replicas', ARGV[2], 'replicasOf', ARGV[3], 'replicasAt', string.format('%.0f', now()))
end
`);

const LAST_MARK = new Script(`
local replicas, historyId, at = unpack(call('HMGET', ARGV[1], 'replicas', 'replicasOf', 'replicasAt'))
return at and now() - at < ${2 * VALKEY_FAILOVER_MS} and {tonumber(replicas), historyId}
`);

export class Replicas {
  /** How many an answer waits for. */
  wanted: number;
  readonly isFixed: boolean;
  readonly #layout: Layout;
  readonly #address: Address;
  #counted: { line: Line; at: number } | undefined;
  /** The partitions whose last mark has been read. */
  readonly #asked = new WeakSet<Route>();
  #keptUp = 0;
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

  /** How much longer it will wait for one that has dropped out. */
  get waitLeftMs(): number {
    return Math.max(0, (this.#shortage?.endsAt ?? 0) - performance.now());
  }

  /** Call it before a request is sent. The count then comes before that request's answer. */
  recount(line: Line, partition: Route): void {
    if (this.isFixed) return;
    const at = performance.now();
    if (this.#counted?.line !== line || at - this.#counted.at >= VALKEY_RECOUNT_MS) {
      this.#counted = { line, at };
      // A lack of rights is reported when the line is opened. Otherwise the request fails too.
      line.send(["INFO", "replication"]).then((reply) => this.#count(reply), () => {});
    }
    if (this.#asked.has(partition)) return;
    this.#asked.add(partition);
    line.send(command(LAST_MARK, partition)).then((reply) => {
      const [replicas, historyId] = reply as [number, unknown] | null ?? [0];
      if (String(historyId) === this.#historyId) this.wanted = Math.max(this.wanted, replicas);
    }, () => this.#asked.delete(partition));
  }

  /**
   * Resolves to how many have caught up, once enough have or some time has passed. With no
   * `partition` it goes on waiting for the last mark, which is how a slow replica gets there.
   */
  async caughtUp(
    line: Line,
    partition: Route | undefined,
  ): Promise<{ found: number; isEnough: boolean }> {
    const { wanted } = this;
    const [, found] = await Promise.all([
      partition && line.send(command(MARK, partition, this.#keptUp, this.#historyId ?? "")),
      line.send(["WAIT", `${wanted}`, `${VALKEY_WAIT_MS}`]) as Promise<number>,
    ]);
    const isEnough = found >= wanted;
    if (isEnough) this.#shortage = undefined;
    this.#keptUp = isEnough && !this.isFixed ? wanted : 0;
    return { found, isEnough };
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

function command(script: Script, partition: Route, ...args: Argument[]): Command {
  const store = `${partition.prefix}store`;
  return script.command(partition.declare([], [store]), [store, ...args]);
}
