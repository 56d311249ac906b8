const given = new Set<number>();

/** Never the same one twice, since an earlier taker may not be listening yet. */
export function freePort(): number {
  using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  const { port } = listener.addr;
  if (given.has(port)) return freePort();
  given.add(port);
  return port;
}
