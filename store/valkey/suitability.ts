/** What a primary and its user are checked for on connecting, so that trouble does not come later. */
import { messageOf } from "../../errors.ts";
import { type Line, parseInfo } from "./line.ts";
import { hasCode, isPassing } from "./refusals.ts";

/** `fault` says why it could lose acknowledged messages, if it could. */
export async function examine(
  line: Line,
  waitsForReplicas: boolean,
): Promise<{ maxmemory: number; fault?: string }> {
  const [info, wait] = await Promise.allSettled([
    line.send(["INFO", "memory"]),
    waitsForReplicas && line.send(["WAIT", "0", "1"]),
  ]);
  const missing = Object.entries({ "+info": info, "+wait": wait })
    .filter(([, result]) => result.status === "rejected" && hasCode(result.reason, "NOPERM"));
  if (missing.length > 0) {
    const rights = missing.map(([right]) => right).join(" ");
    const fault = `the user lacks rights that Holdfast needs (add ${rights} with ACL SETUSER)`;
    return { maxmemory: Infinity, fault };
  }
  if (info.status === "rejected") throw info.reason;
  const memory = parseInfo(info.value);
  const maxmemory = Number(memory.maxmemory) || Infinity;
  if (wait.status === "rejected" && line.ready && !isPassing(wait.reason)) {
    const why = messageOf(wait.reason);
    const fault = `it cannot wait for replicas: ${why} (set replicas to 0 to wait for none)`;
    return { maxmemory, fault };
  }
  const { maxmemory_policy: policy = "noeviction" } = memory;
  if (maxmemory === Infinity || policy === "noeviction") return { maxmemory };
  const fault =
    `its maxmemory-policy is ${policy}, so it would delete acknowledged messages when ` +
    "it is short of memory (set maxmemory-policy to noeviction)";
  return { maxmemory, fault };
}
