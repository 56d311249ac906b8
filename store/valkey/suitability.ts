/** What a primary and its user are checked for on connecting, so that trouble does not come later. */
import { messageOf } from "../../errors.ts";
import { parseInfo } from "./info.ts";
import type { Line } from "./line.ts";
import { isForbidden, isPassing } from "./refusals.ts";

export class UnsuitableError extends Error {}

export async function checkSuitability(line: Line, waitsForReplicas: boolean): Promise<void> {
  const [info, wait] = await Promise.allSettled([
    line.send(["INFO", "memory"]),
    waitsForReplicas && line.send(["WAIT", "0", "1"]),
  ]);
  const missing = Object.entries({ "+info": info, "+wait": wait })
    .filter(([, result]) => result.status === "rejected" && isForbidden(result.reason));
  if (missing.length > 0) {
    const rights = missing.map(([right]) => right).join(" ");
    throw new UnsuitableError(
      `the user lacks rights that Holdfast needs (add ${rights} with ACL SETUSER)`,
    );
  }
  if (info.status === "rejected") throw info.reason;
  if (wait.status === "rejected" && line.ready && !isPassing(wait.reason)) {
    const why = messageOf(wait.reason);
    throw new UnsuitableError(
      `it cannot wait for replicas: ${why} (set replicas to 0 to wait for none)`,
    );
  }
  const { maxmemory = "0", maxmemory_policy: policy = "noeviction" } = parseInfo(info.value);
  if (maxmemory === "0" || policy === "noeviction") return;
  throw new UnsuitableError(
    `its maxmemory-policy is ${policy}, so it would delete acknowledged messages when it is short ` +
      "of memory (set maxmemory-policy to noeviction)",
  );
}
