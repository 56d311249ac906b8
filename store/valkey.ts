/**
 * Keeps sessions in Valkey or Redis, so that any server of several can resume any of them.
 *
 * @module
 */
import { inspect } from "node:util";
import { count, HoldfastError, messageOf } from "../errors.ts";
import { VALKEY_DEFAULTS, VALKEY_MAX_LEASE_MS, VALKEY_MIN_LEASE_MS } from "../limits.ts";
import { type InspectOptions, type StoredSession, summarize } from "../service/storage/summary.ts";
import { withSessions } from "../service/storage/with_sessions.ts";
import { checkRuntime } from "../versions.ts";
import type { Store } from "./store.ts";
import { parseAddress } from "./valkey/address.ts";
import { OpenValkey } from "./valkey/open_store.ts";
import { readRecords } from "./valkey/read_records.ts";

export type { InspectOptions };

/** Options of {@linkcode valkeyStore}. */
export interface ValkeyStoreOptions {
  /** Starts every key. Servers share sessions if they share it. Default: `"holdfast:"`. */
  prefix?: string;
  /** How long a server may be silent before the others adopt its sessions. Default: 10,000. */
  leaseMs?: number;
  /** The authorities to trust in place of the usual ones, as PEM text. */
  tls?: { caCerts?: string[] };
}

/**
 * A store in the Valkey at `valkey://[user:password@]host[:port][/database]`, for the `store` option.
 * `valkeys://` uses TLS, and `redis://` and `rediss://` work too. Rejects if Valkey cannot be used.
 */
export async function valkeyStore(
  url: string | URL,
  options: ValkeyStoreOptions = {},
): Promise<Store> {
  checkRuntime();
  const { prefix = VALKEY_DEFAULTS.prefix, leaseMs = VALKEY_DEFAULTS.leaseMs } = options;
  checkPrefix(prefix);
  if (
    !Number.isInteger(leaseMs) || leaseMs < VALKEY_MIN_LEASE_MS || leaseMs > VALKEY_MAX_LEASE_MS
  ) {
    throw new RangeError(
      `leaseMs must be a whole number from ${VALKEY_MIN_LEASE_MS} to ` +
        `${count(VALKEY_MAX_LEASE_MS)}, not ${inspect(leaseMs)}`,
    );
  }
  const address = parseAddress(url, options.tls);
  const store: Store = { open: () => OpenValkey.open(address, prefix, leaseMs).then(withSessions) };
  await (await store.open()).close();
  return store;
}

/** The sessions in a Valkey store, oldest first. It changes nothing, and needs the right to `SCAN`. */
export async function inspectValkeyStore(
  url: string | URL,
  options: Pick<ValkeyStoreOptions, "prefix" | "tls"> & InspectOptions = {},
): Promise<StoredSession[]> {
  checkRuntime();
  const { prefix = VALKEY_DEFAULTS.prefix } = options;
  checkPrefix(prefix);
  const address = parseAddress(url, options.tls);
  try {
    return summarize(await readRecords(address, prefix), options);
  } catch (error) {
    throw new HoldfastError(`cannot read the store at ${address.name}: ${messageOf(error)}`);
  }
}

function checkPrefix(prefix: unknown): void {
  if (typeof prefix !== "string" || /[{}]/.test(prefix)) {
    throw new TypeError(`prefix must be text without braces, not ${inspect(prefix)}`);
  }
}
