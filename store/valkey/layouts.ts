/** Where a store's partitions are: on one address, behind Sentinels, or over a cluster. */
import type { Buffer } from "node:buffer";
import { messageOf } from "../../errors.ts";
import {
  VALKEY_FAILOVER_MARGIN_MS,
  VALKEY_FAILOVER_MS,
  VALKEY_NODE_TIMEOUT_MS,
} from "../../server_limits.ts";
import { type Address, addressAt } from "./address.ts";
import { type Line, parseInfo } from "./line.ts";
import { partitionPrefixes, SLOTS } from "./partitions.ts";
import { Probes } from "./probes.ts";

export interface Layout {
  /** For messages. */
  readonly name: string;
  readonly kind: "single" | "sentinel" | "cluster";
  /** Whether a plain URL has led to a cluster of one node. */
  isLoneNode?: boolean;
  /** What starts the keys of each partition. */
  readonly prefixes: string[];
  /** Resolves to each partition's primary. One call at a time. Its error has no password. */
  locate(): Promise<Address[]>;
  /** Throws if the node at the end of a new line is the wrong kind. */
  vet(line: Line): Promise<void>;
  /** How long this node may pass for the primary after it has been cut off. Never rejects. */
  failoverMs(line: Line): Promise<number>;
  /** Whether it is sure that the primary with this `master_replid` has not been replaced. */
  isStillPrimary(address: Address, historyId: string | undefined): Promise<boolean>;
  close(): void;
}

export interface LayoutOptions {
  addresses: Address[];
  prefix: string;
  cluster?: boolean;
  sentinel?: string;
}

export function layoutOf({ addresses, prefix, cluster, sentinel }: LayoutOptions): Layout {
  if (cluster) return new Cluster(addresses, prefix);
  if (sentinel !== undefined) return new Sentinels(addresses, prefix, sentinel);
  return {
    name: addresses[0].name,
    kind: "single",
    prefixes: [prefix],
    locate: () => Promise.resolve(addresses),
    async vet(line) {
      this.isLoneNode = await vetSingle(line, prefix);
    },
    failoverMs: () => Promise.resolve(VALKEY_FAILOVER_MS),
    isStillPrimary: leadsTo,
    close() {},
  };
}

/** A host points its address at the new primary, and may leave open the connections to the old. */
async function leadsTo(address: Address, historyId: string | undefined): Promise<boolean> {
  const probes = new Probes();
  const [reply] = await probes.ask(address, [["INFO", "replication"]]).catch(() => []);
  probes.close();
  const { role, master_replid } = parseInfo(reply);
  return role === "master" && master_replid === historyId;
}

async function greet(line: Line): Promise<{ mode: string; role: string }> {
  const { mode, role } = await line.send(["HELLO"]) as Record<string, Buffer>;
  return { mode: String(mode), role: String(role) };
}

/**
 * A cluster of one node has every slot, and so can hold a store that knows nothing of slots. Resolves
 * to whether this is one.
 */
async function vetSingle(line: Line, prefix: string): Promise<boolean> {
  const { mode } = await greet(line);
  if (mode === "sentinel") {
    throw new Error(`it is a Sentinel (give the primary's name as the option sentinel)`);
  }
  if (mode !== "cluster") return false;
  await Promise.all(partitionPrefixes(prefix).map((key) => line.send(["HGETALL", key]))).catch(
    (error) => {
      if (!messageOf(error).startsWith("MOVED")) throw error;
      throw new Error("it is one node of a cluster (set the option cluster)");
    },
  );
  return true;
}

/** What one Sentinel says of the primary. */
interface Report {
  epoch: number;
  address: Address;
  /** Whether it reaches the primary, and knows of no failover. */
  isHealthy: boolean;
  downAfterMs: number;
}

class Sentinels implements Layout {
  readonly name: string;
  readonly kind = "sentinel";
  readonly prefixes: string[];
  readonly #sentinels: Address[];
  readonly #primary: string;
  #believed: Report | undefined;
  /** Those of the latest round. */
  #reports: Report[] = [];
  readonly #probes = new Probes();

  constructor(sentinels: Address[], prefix: string, primary: string) {
    this.name = sentinels.map(({ name }) => name).join(", ");
    this.prefixes = [prefix];
    this.#sentinels = sentinels;
    this.#primary = primary;
  }

  /** A Sentinel that was cut off may be behind, so the one with the latest epoch is believed. */
  async locate(): Promise<Address[]> {
    const failures: string[] = [];
    const answers = await Promise.all(
      this.#sentinels.map((sentinel) =>
        this.#ask(sentinel).catch((error) => void failures.push(messageOf(error)))
      ),
    );
    this.#reports = answers.filter((answer) => !!answer);
    const [latest] = this.#reports.sort((a, b) => b.epoch - a.epoch);
    // Only if they all give an earlier one have they been set up afresh.
    if (latest && (latest.epoch >= (this.#believed?.epoch ?? 0) || failures.length === 0)) {
      this.#believed = latest;
    }
    if (this.#believed) return [this.#believed.address];
    throw new Error(`no Sentinel says where "${this.#primary}" is: ${failures.join("; ")}`);
  }

  /** A replica would answer reads with what it happens to have. */
  async vet(line: Line): Promise<void> {
    if ((await greet(line)).role !== "master") throw new Error("it is not a primary");
  }

  failoverMs(): Promise<number> {
    return Promise.resolve(this.#believed!.downAfterMs + VALKEY_FAILOVER_MARGIN_MS);
  }

  /** A few Sentinels may be cut off along with the primary and this process, but not most. */
  isStillPrimary({ name }: Address): Promise<boolean> {
    const votes = this.#reports.filter(({ address, isHealthy }) =>
      isHealthy && address.name === name
    );
    return Promise.resolve(votes.length > this.#sentinels.length / 2);
  }

  close(): void {
    this.#probes.close();
  }

  async #ask(sentinel: Address): Promise<Report> {
    const [state, [host, port]] = await this.#probes.ask({ ...sentinel, database: 0 }, [
      ["SENTINEL", "MASTER", this.#primary],
      // During a failover, this has the new address as soon as that has the new epoch.
      ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", this.#primary],
    ], true) as [Record<string, Buffer>, Buffer[]];
    const address = addressAt(sentinel, String(host), Number(String(port)));
    return {
      epoch: Number(String(state["config-epoch"])),
      address,
      isHealthy: String(state.flags) === "master",
      downAfterMs: Number(String(state["down-after-milliseconds"])),
    };
  }
}

type SlotRange = [first: number, last: number, ...nodes: [host: Buffer | null, port: number][]];

class Cluster implements Layout {
  readonly name: string;
  readonly kind = "cluster";
  readonly prefixes: string[];
  readonly #seeds: Address[];
  readonly #probes = new Probes();
  /** Whom to ask, starting with the one that last gave a good answer. */
  #nodes: Address[];

  constructor(seeds: Address[], prefix: string) {
    this.name = seeds.map(({ name }) => name).join(", ");
    this.prefixes = partitionPrefixes(prefix);
    this.#nodes = this.#seeds = seeds;
  }

  async locate(): Promise<Address[]> {
    const failures: string[] = [];
    for (const node of this.#nodes) {
      try {
        return await this.#ask(node);
      } catch (error) {
        failures.push(messageOf(error));
      }
    }
    throw new Error(`no node says where the cluster's slots are: ${failures.join("; ")}`);
  }

  vet(): Promise<void> {
    return Promise.resolve();
  }

  /** A node pings each of the others within half the timeout, and then waits for all of it. */
  async failoverMs(line: Line): Promise<number> {
    const name = "cluster-node-timeout";
    // Most hosts allow no `CONFIG`.
    const reply = await line.send(["CONFIG", "GET", name]).catch(() => {});
    const settings = reply as Record<string, Buffer> | undefined;
    const timeoutMs = Number(String(settings?.[name] ?? VALKEY_NODE_TIMEOUT_MS));
    return 1.5 * timeoutMs + VALKEY_FAILOVER_MARGIN_MS;
  }

  /** By then a node that is cut off refuses writes, and an answer counts only after one more. */
  isStillPrimary(): Promise<boolean> {
    return Promise.resolve(true);
  }

  close(): void {
    this.#probes.close();
  }

  async #ask(node: Address): Promise<Address[]> {
    const commands = [["CLUSTER", "INFO"], ["CLUSTER", "SLOTS"]];
    const [info, ranges] = await this.#probes.ask(node, commands) as [unknown, SlotRange[]];
    // A node that is cut off from the others says so here, and its map may be out of date.
    if (!String(info).includes("cluster_state:ok")) {
      throw new Error(`${node.name}: the cluster is down`);
    }
    const at = ([host, port]: SlotRange[2]) =>
      addressAt(node, String(host ?? "") || node.host, port);
    const primaries = SLOTS.map((slot) => {
      const range = ranges.find(([first, last]) => first <= slot && slot <= last);
      if (range) return at(range[2]);
      throw new Error(`${node.name}: no node has slot ${slot}`);
    });
    const all = [node, ...ranges.flatMap(([, , ...nodes]) => nodes.map(at)), ...this.#seeds];
    this.#nodes = [...new Map(all.map((address) => [address.name, address])).values()];
    return primaries;
  }
}
