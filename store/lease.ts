import { inspect } from "node:util";
import { count } from "../errors.ts";
import { MAX_LEASE_MS, MIN_LEASE_MS } from "../server_limits.ts";

export function checkLease(leaseMs: number): void {
  if (Number.isInteger(leaseMs) && leaseMs >= MIN_LEASE_MS && leaseMs <= MAX_LEASE_MS) return;
  throw new RangeError(
    `leaseMs must be a whole number from ${MIN_LEASE_MS} to ${count(MAX_LEASE_MS)}, ` +
      `not ${inspect(leaseMs)}`,
  );
}

/** Whether the work was done in time. */
export async function within(ms: number, work: Promise<unknown>): Promise<boolean> {
  const late = Promise.withResolvers<boolean>();
  const timer = setTimeout(() => late.resolve(false), ms);
  try {
    return await Promise.race([work.then(() => true), late.promise]);
  } finally {
    clearTimeout(timer);
  }
}
