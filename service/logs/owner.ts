import { MAX_TTL_MS } from "../../limits.ts";
import type { Clock } from "../../session/clock.ts";
import { checkNumber, type Settings } from "../api/settings.ts";

/** What feeds and mailboxes need of their server. */
export interface LogsOwner {
  readonly settings: Settings;
  readonly clock: Clock;
  readonly usage: { readonly maxBufferedBytes: number };
}

/** A lifetime as a store takes it. */
export function checkTtl(ttlMs: unknown): number {
  return Math.ceil(Math.min(checkNumber("ttlMs", ttlMs, 1), MAX_TTL_MS));
}
