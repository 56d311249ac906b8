/** What a server applies to an HTTP request, whichever way that came in. */
import type { Acceptor, TransportOptions } from "../link.ts";
import * as modules from "../node/modules.ts";
import { parseOrigins } from "./origins.ts";

export interface Rules {
  readonly acceptor: Acceptor;
  readonly origins: string[];
  readonly trustedProxies: number;
}

const rulesByServer = new WeakMap<Acceptor, Rules>();

/** A server has one acceptor, so its options are parsed once. Throws as `parseOrigins` does. */
export function rulesOf(options: TransportOptions, acceptor: Acceptor): Rules {
  let rules = rulesByServer.get(acceptor);
  if (!rules) {
    const { origins, trustedProxies = 0 } = options;
    rules = { acceptor, origins: parseOrigins(origins), trustedProxies };
    rulesByServer.set(acceptor, rules);
  }
  return rules;
}

/**
 * Each proxy adds the address that it saw to `X-Forwarded-For`, and a client can write whatever comes
 * before those. A request with too few did not come through them all, and has its connection's address.
 */
export function clientAddress(own: string, headers: Headers, { trustedProxies }: Rules): string {
  if (trustedProxies === 0) return own;
  const address = headers.get("x-forwarded-for")?.split(",").at(-trustedProxies)?.trim() ?? "";
  const [, bracketed, withPort] = /^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$/.exec(address) ?? [];
  return modules.net().isIP(bracketed ?? withPort ?? address) ? address : own;
}
