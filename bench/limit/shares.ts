/** What one user's flood costs the other users. */
import type { Duel } from "../harness/duel.ts";
import type { Entrant } from "../harness/race.ts";
import { LOOPBACK } from "../harness/workloads.ts";
import type * as Flood from "../roles/flood.ts";

const FLOOD = new URL("../roles/flood.ts", import.meta.url);

function others(name: string, isLimited: boolean, isFlooded: boolean): Entrant {
  return {
    name,
    async start(lane) {
      const server = lane.spawn<typeof Flood>("server", FLOOD);
      const users = lane.spawn<typeof Flood>("users", FLOOD);
      const flood = isFlooded ? lane.spawn<typeof Flood>("flood", FLOOD) : undefined;
      const url = await server.call("listen", LOOPBACK, isLimited);
      await users.call("dial", url);
      return async (ms) => {
        await flood?.call("startFlood", url);
        const sample = await users.call("timeCalls", ms);
        await flood?.call("stopFlood");
        await users.call("timeCalls", 0);
        return sample;
      };
    },
  };
}

export const SHARE_ROWS: Duel[] = [{
  name: "Others' calls in a flood, with rateLimit",
  metric: ["p50", "µs, p50"],
  holdfast: others("Holdfast", true, true),
  baseline: others("No flood", true, false),
  target: { atMost: 2 },
}, {
  name: "Others' calls in a flood, with no limit",
  metric: ["p50", "µs, p50"],
  holdfast: others("Holdfast", false, true),
  baseline: others("No flood", false, false),
}];
