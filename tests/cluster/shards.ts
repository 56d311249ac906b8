/** What the tests of clusters, Sentinels and replicas share. */
import { valkeyStore } from "../../store/valkey.ts";
import { partitionOf, partitionPrefixes } from "../../store/valkey/partitions.ts";
import { test as timed } from "../support/pair.ts";
import { open } from "../support/store_conformance.ts";
import { valkeyMissing } from "../support/valkey.ts";
import { ValkeyCluster, ValkeySentinels } from "../support/valkey_shards.ts";

export const KINDS = { cluster: ValkeyCluster, sentinel: ValkeySentinels };
export const test = (name, body) =>
  valkeyMissing ? Deno.test.ignore(name, () => {}) : timed(name, body, 300_000);
export const storeOn = ({ urls, options }, more) => valkeyStore(urls, { ...options, ...more });
export const userOf = async (shards, more) => open(await storeOn(shards, more));
export const text = (record) => new TextDecoder().decode(record);

/** A key of each primary's. */
export async function keysOn(shards) {
  const primaries = await shards.primaries();
  if (!shards.options.cluster) return [[primaries[0], "k"]];
  const has = (node, key) =>
    node.command("EXISTS", partitionPrefixes("")[partitionOf(key)]).then(() => true, () => false);
  return await Promise.all(primaries.map(async (node) => {
    for (let at = 0;; at++) if (await has(node, `k${at}`)) return [node, `k${at}`];
  }));
}
