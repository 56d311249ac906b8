import type { Clock } from "../../session/clock.ts";
import type { Settings } from "../../endpoint/api/settings.ts";

/** What feeds and mailboxes need of their server. */
export interface LogsOwner {
  readonly settings: Settings;
  readonly clock: Clock;
  readonly ledger: { readonly limits: { logs: number; mail: number } };
}
