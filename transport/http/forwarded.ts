import * as modules from "../node/modules.ts";

/**
 * Each proxy adds the address that it saw to `X-Forwarded-For`, and a client can write whatever comes
 * before those. A request with too few did not come through them all, and has its connection's address.
 */
export function clientAddress(own: string, headers: Headers, trustedProxies: number = 0): string {
  if (trustedProxies === 0) return own;
  const address = headers.get("x-forwarded-for")?.split(",").at(-trustedProxies)?.trim() ?? "";
  const [, bracketed, withPort] = /^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$/.exec(address) ?? [];
  return modules.net().isIP(bracketed ?? withPort ?? address) ? address : own;
}
