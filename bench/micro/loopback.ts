/** Plain `deno bench` has no permissions, so the cases that need a socket have to ask first. */
export const LOOPBACK = "127.0.0.1";

export const MAY_USE_LOOPBACK: boolean =
  Deno.permissions.querySync({ name: "net", host: LOOPBACK }).state === "granted";

/** `deno bench` leaves an ignored case out of its table without a word. */
export function reportIgnored(name: string): void {
  console.error(`ignored: ${name} (needs a socket; pass --allow-net)`);
}
