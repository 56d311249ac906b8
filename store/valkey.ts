/**
 * Keeps sessions in Valkey or Redis, so that any server of several can resume any of them.
 *
 * @module
 */
import { inspect } from "node:util";
import { type InspectOptions, type StoredSession, summarize } from "../durability/summary.ts";
import { withSessions } from "../durability/with_sessions.ts";
import { checkConfiguration, TLS_OPTIONS } from "../endpoint/api/option_names.ts";
import { HoldfastError, messageOf } from "../errors.ts";
import { VALKEY_DEFAULTS } from "../server_limits.ts";
import { checkRuntime } from "../versions.ts";
import { checkLease } from "./lease.ts";
import type { Store } from "./store.ts";
import { parseAddress } from "./valkey/address.ts";
import { layoutOf, type LayoutOptions } from "./valkey/layouts.ts";
import { OpenValkey } from "./valkey/open_store.ts";
import { readRecords } from "./valkey/read_records.ts";

export type { InspectOptions };

/** Options of {@linkcode valkeyStore}. */
export interface ValkeyStoreOptions {
  /** Starts every key. Servers share sessions if they share it. Default: `"holdfast:"`. */
  prefix?: string;
  /** How long a server may be silent before the others adopt its sessions. Default: 10,000. */
  leaseMs?: number;
  /** The authorities to trust in place of the usual ones, and a certificate to show, as PEM text. */
  tls?: { caCerts?: string[]; cert?: string; key?: string };
  /** Whether the URLs are nodes of a Valkey Cluster. The store spreads over all of its primaries. */
  cluster?: boolean;
  /** The name of a primary. The URLs are then Sentinels, which say where it is. */
  sentinel?: string;
  /** How many replicas must have a commit before it counts. Default: those that are in sync. */
  replicas?: number;
}

type Urls = string | URL | readonly (string | URL)[];

const LAYOUT_OPTIONS = ["prefix", "tls", "cluster", "sentinel"];

/**
 * A store in the Valkey at `valkey://[user:password@]host[:port][/database]`, for the `store` option.
 * `valkeys://` uses TLS, and `redis://` and `rediss://` work too. Rejects if Valkey cannot be used.
 */
export async function valkeyStore(
  url: string | URL | readonly (string | URL)[],
  options: ValkeyStoreOptions = {},
): Promise<Store> {
  checkRuntime();
  checkConfiguration("valkeyStore", options, [...LAYOUT_OPTIONS, "leaseMs", "replicas"]);
  const { leaseMs = VALKEY_DEFAULTS.leaseMs, replicas } = options;
  if (replicas !== undefined && !(Number.isSafeInteger(replicas) && replicas >= 0)) {
    throw new RangeError(`replicas must be a whole number, at least 0, not ${inspect(replicas)}`);
  }
  checkLease(leaseMs);
  const where = readLayout(url, options);
  const store: Store = {
    open: () => OpenValkey.open(layoutOf(where), leaseMs, replicas).then(withSessions),
  };
  await (await store.open()).close();
  return store;
}

/** The sessions in a Valkey store, oldest first. It changes nothing, and needs the right to `SCAN`. */
export async function inspectValkeyStore(
  url: string | URL | readonly (string | URL)[],
  options: Pick<ValkeyStoreOptions, "prefix" | "tls" | "cluster" | "sentinel"> & InspectOptions =
    {},
): Promise<StoredSession[]> {
  checkRuntime();
  checkConfiguration("inspectValkeyStore", options, [...LAYOUT_OPTIONS, "identities"]);
  const where = readLayout(url, options);
  const layout = layoutOf(where);
  try {
    return summarize(await readRecords(layout, where.prefix), options);
  } catch (error) {
    throw new HoldfastError(`cannot read the store at ${layout.name}: ${messageOf(error)}`);
  }
}

function readLayout(urls: Urls, options: ValkeyStoreOptions): LayoutOptions {
  const { prefix = VALKEY_DEFAULTS.prefix, tls, cluster = false, sentinel } = options;
  checkConfiguration("tls", tls || undefined, TLS_OPTIONS);
  if (typeof prefix !== "string" || /[{}]/.test(prefix)) {
    throw new TypeError(`prefix must be text without braces, not ${inspect(prefix)}`);
  }
  if (typeof cluster !== "boolean") {
    throw new TypeError(`cluster must be true or false, not ${inspect(cluster)}`);
  }
  if (sentinel !== undefined && (typeof sentinel !== "string" || sentinel === "")) {
    throw new TypeError(`sentinel must be the name of a primary, not ${inspect(sentinel)}`);
  }
  if (cluster && sentinel) throw new TypeError("give cluster or sentinel, and not both");
  const addresses = [urls].flat().map((url) => parseAddress(url, tls));
  if (addresses.length === 0) throw new TypeError("the list of Valkey URLs is empty");
  if (addresses.length > 1 && !cluster && !sentinel) {
    throw new TypeError("several Valkey URLs need the option cluster or sentinel");
  }
  const [first] = addresses;
  const odd = addresses.find(({ database, tls }) =>
    database !== first.database || !tls !== !first.tls
  );
  if (odd) throw new TypeError(`${first.name} and ${odd.name} differ in their database or in TLS`);
  return { addresses, prefix, cluster, sentinel };
}
