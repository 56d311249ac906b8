/**
 * Holds a connection's answers until replicas have all that the primary had when it gave them. That
 * goes for reads and repeats too, or a caller could act on what a failover then undoes.
 *
 * `WAIT` covers only the connection's own writes, so one is made for it to cover.
 */
import { VALKEY_WAIT_MS } from "../../limits.ts";
import type { Line } from "./line.ts";
import { Script } from "./script.ts";

const MARK = new Script(`
evenIfFull(ARGV[1])
call('HINCRBY', ARGV[1], 'marks', 1)
`);

/** Resolves to how many replicas have caught up, once enough have or some time has passed. */
export async function countReplicas(
  line: Line,
  wanted: number,
  partition: { prefix: string; declare(keys: string[], others: string[]): string[] },
): Promise<number> {
  const store = `${partition.prefix}store`;
  const [, count] = await Promise.all([
    line.send(MARK.command(partition.declare([], [store]), [store])),
    line.send(["WAIT", `${wanted}`, `${VALKEY_WAIT_MS}`]),
  ]);
  return count as number;
}
