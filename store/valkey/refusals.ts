/** What Valkey's errors mean, and how to repeat them without the password. */
import { messageOf } from "../../errors.ts";
import type { Address } from "./address.ts";
import { isRefusal } from "./line.ts";

/** Codes that mean "not now", or "not from this node". The last two end a `WAIT` at a demotion. */
const PASSING =
  /^(LOADING|BUSY|READONLY|MASTERDOWN|NOREPLICAS|MISCONF|NOSCRIPT|UNBLOCKED|ERR WAIT cannot)\b/;
/** Those that mean the same for one partition, while the node may serve others. */
const REDIRECT = /^(MOVED|ASK|TRYAGAIN|CLUSTERDOWN)\b/;
/** What Redis 6 puts before the error of a command that a script ran. */
const WRAPPER = /^ERR Error running script \(.*?\): (@user_script: ?\d+: )*-?/;

export function isPassing(refusal: unknown): boolean {
  return PASSING.test(unwrap(refusal));
}

export function isRedirect(refusal: unknown): boolean {
  return REDIRECT.test(unwrap(refusal));
}

export function hasCode(
  refusal: unknown,
  code: "WRONGPASS" | "NOPERM" | "NOSCRIPT" | "OOM",
): boolean {
  return new RegExp(`^${code}\\b`).test(unwrap(refusal));
}

/** Text that is safe to show. The error itself is not, so it must not become a `cause`. */
export function describe(error: unknown, { password }: Address): string {
  // Node gives one of these, with no message, when every address of a host name has failed.
  if (error instanceof AggregateError) return error.errors.map(messageOf).join(", ");
  if (!isRefusal(error)) return messageOf(error);
  // Some servers quote the command that they refuse, credentials and all.
  const text = unwrap(error).replace(/, with args beginning with.*/s, "");
  if (/^(ERR unknown command .HELLO|NOPROTO)/i.test(text)) {
    return "it does not speak RESP3 (use Valkey, or Redis 6.2 or later)";
  }
  return password ? text.replaceAll(password, "***") : text;
}

function unwrap(refusal: unknown): string {
  return messageOf(refusal).replace(WRAPPER, "");
}
