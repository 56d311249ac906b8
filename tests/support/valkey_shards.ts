/** Real Valkey servers that stand in for each other: a cluster, and a pair under Sentinels. */
import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { freePort, PROGRAM, Valkey } from "./valkey.ts";

/** How long a node is silent before the others replace it. */
export const DOWN_AFTER_MS = 1_500;
export const QUICK_SYNC = ["--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"];
export const PRIMARY_NAME = "main";

export async function eventually(check: () => Promise<unknown>): Promise<void> {
  for (const deadline = Date.now() + 90_000; !await check().catch(() => false); await sleep(50)) {
    if (Date.now() > deadline) throw new Error(`never true: ${check}`);
  }
}

async function filter(
  nodes: Valkey[],
  test: (node: Valkey) => Promise<boolean>,
): Promise<Valkey[]> {
  const results = await Promise.all(nodes.map((node) => test(node).catch(() => false)));
  return nodes.filter((_, at) => results[at]);
}

/** Pairs of a primary and its replica. */
abstract class Shards {
  abstract readonly nodes: Valkey[];
  abstract readonly urls: string[];
  abstract readonly options: { cluster?: boolean; sentinel?: string };

  primaries(): Promise<Valkey[]> {
    return filter(this.nodes, async (node) => await node.info("role") === "master");
  }

  async replicaOf({ port }: Valkey): Promise<Valkey> {
    return (await filter(this.nodes, async (node) => await node.info("master_port") === `${port}`))[
      0
    ];
  }

  /** Keeps a primary's writes from its replica, until the function that this returns is called. */
  async cutReplica(primary: Valkey): Promise<() => Promise<unknown>> {
    const replica = await this.replicaOf(primary);
    await replica.command("CONFIG", "SET", "masterauth", "wrong");
    await primary.command("CLIENT", "KILL", "TYPE", "replica");
    return () => replica.command("CONFIG", "SET", "masterauth", "");
  }

  /** Kills a primary, and brings it back as a replica. For `lagMs` before, its replica gets nothing. */
  async failOver(primary: Valkey, lagMs = 0): Promise<void> {
    const replica = await this.replicaOf(primary);
    const mend = lagMs > 0 ? await this.cutReplica(primary) : undefined;
    await sleep(lagMs);
    await primary.stop();
    await mend?.();
    await eventually(async () => await replica.info("role") === "master");
    await primary.start();
    await this.settled();
  }

  /** Resolves once every primary has a replica that is up to date. */
  settled(): Promise<void> {
    return eventually(async () => {
      const linked = await filter(
        this.nodes,
        async (node) => await node.info("master_link_status") === "up",
      );
      const served = await filter(
        this.nodes,
        async (node) => (await node.info("slave0")).includes("online"),
      );
      return [linked, served].every(({ length }) => length === this.nodes.length / 2) &&
        await this.agree();
    });
  }

  /** Whether all who decide on a failover know of every node. */
  protected abstract agree(): Promise<boolean>;

  protected get processes(): Valkey[] {
    return this.nodes;
  }

  protected async startWith(setUp: () => Promise<unknown>): Promise<this> {
    try {
      await Promise.all(this.processes.map((node) => node.start()));
      await setUp();
      await this.settled();
      return this;
    } catch (error) {
      await this[Symbol.asyncDispose]();
      throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.processes.map((node) => node[Symbol.asyncDispose]()));
  }
}

/** Three primaries with a replica each. */
export class ValkeyCluster extends Shards {
  readonly nodes: Valkey[];
  readonly urls: string[];
  readonly options = { cluster: true };

  static start(args = ["--appendfsync", "no"]): Promise<ValkeyCluster> {
    const cluster = new ValkeyCluster(args);
    const addresses = cluster.nodes.map(({ port }) => `127.0.0.1:${port}`);
    return cluster.startWith(() => cli("create", ...addresses, "--cluster-replicas", "1"));
  }

  private constructor(args: string[]) {
    super();
    this.nodes = Array.from({ length: 6 }, () =>
      new Valkey([
        ...["--cluster-enabled", "yes", "--cluster-port", `${freePort()}`],
        ...["--cluster-node-timeout", `${DOWN_AFTER_MS}`, "--cluster-replica-validity-factor", "0"],
        ...QUICK_SYNC,
        ...args,
      ]));
    this.urls = this.nodes.slice(0, 2).map(({ url }) => url);
  }

  /** Moves slots key by key, as an operator would. */
  async reshard(from: Valkey, to: Valkey, slots: number): Promise<void> {
    const [source, target] = await Promise.all(
      [from, to].map((node) => node.command("CLUSTER", "MYID")),
    );
    await cli(
      ...["reshard", `127.0.0.1:${from.port}`, "--cluster-slots", `${slots}`],
      ...["--cluster-from", `${source}`, "--cluster-to", `${target}`],
    );
    await this.settled();
  }

  /** How many commits the sessions on each primary have had. */
  async commits(): Promise<number[]> {
    const sum = `local sum = 0
      for _, key in ipairs(redis.call('KEYS', '*:state')) do sum = sum + redis.call('HGET', key, 'version') end
      return sum`;
    return await Promise.all(
      (await this.primaries()).map(async (node) => Number(await node.command("EVAL", sum, "0"))),
    );
  }

  protected async agree(): Promise<boolean> {
    const views = await Promise.all(this.nodes.map(async (node) => {
      const lines = String(await node.command("CLUSTER", "NODES")).replace("myself,", "").trim()
        .split("\n");
      const isUp = String(await node.command("CLUSTER", "INFO")).includes("cluster_state:ok");
      return isUp &&
        lines.map((line) => line.split(" ").toSpliced(4, 3).join(" ")).sort().join("\n");
    }));
    return views.every((view) => view && view === views[0] && !view.includes("fail"));
  }
}

/** A primary and its replica under three Sentinels. */
export class ValkeySentinels extends Shards {
  readonly nodes: Valkey[];
  readonly sentinels: Valkey[];
  readonly urls: string[];
  readonly options = { sentinel: PRIMARY_NAME };

  static start(): Promise<ValkeySentinels> {
    const group = new ValkeySentinels();
    const [primary, replica] = group.nodes;
    return group.startWith(() => replica.command("REPLICAOF", "127.0.0.1", `${primary.port}`));
  }

  private constructor() {
    super();
    this.nodes = [0, 1].map(() => new Valkey(["--appendfsync", "no", ...QUICK_SYNC]));
    const [primary, replica] = this.nodes.map(({ port }) => `127.0.0.1 ${port}`);
    const configuration = [
      `monitor ${PRIMARY_NAME} ${primary} 2`,
      `known-replica ${PRIMARY_NAME} ${replica}`,
      `down-after-milliseconds ${PRIMARY_NAME} ${DOWN_AFTER_MS}`,
      `failover-timeout ${PRIMARY_NAME} ${2 * DOWN_AFTER_MS}`,
    ].map((line) => `sentinel ${line}\n`).join("");
    this.sentinels = [0, 1, 2].map(() => new Valkey(["--appendonly", "no"], configuration));
    this.urls = this.sentinels.map(({ url }) => url);
  }

  protected override get processes(): Valkey[] {
    return [...this.nodes, ...this.sentinels];
  }

  protected async agree(): Promise<boolean> {
    const [{ port }] = await this.primaries();
    const wanted = `address=127.0.0.1:${port},slaves=1,sentinels=3`;
    return (await filter(
      this.sentinels,
      async (one) => (await one.info("master0")).endsWith(wanted),
    )).length === 3;
  }
}

function cli(...args: string[]): Promise<unknown> {
  const program = PROGRAM!.replace("server", "cli");
  return promisify(execFile)(program, ["--cluster", ...args, "--cluster-yes"], {
    maxBuffer: Infinity,
  });
}
