import { randomInt } from "node:crypto";

const given = new Set<number>();

/**
 * Never the same one twice, since an earlier taker may not be listening yet. It is below the ports
 * that the system hands out, so no other test gets it by chance while its server is down.
 */
export function freePort(): number {
  const port = randomInt(10_000, 32_768);
  if (given.has(port)) return freePort();
  given.add(port);
  try {
    Deno.listen({ hostname: "127.0.0.1", port }).close();
    return port;
  } catch (error) {
    if (given.size > 10_000) throw error;
    return freePort();
  }
}
