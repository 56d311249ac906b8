import type { Entrant } from "../harness/race.ts";
import { type Contender, LOOPBACK } from "../harness/workloads.ts";
import type * as Audience from "../roles/audience.ts";

const AUDIENCE = new URL("../roles/audience.ts", import.meta.url);

/** Bursts of broadcasts, each after the last has reached everyone. Measures `perSecond`. */
export function broadcast(contender: Contender, audience: number, burst: number): Entrant {
  const { name, driver, command } = contender;
  return {
    name,
    async start(lane) {
      const members = lane.settings.short ? audience / 10 : audience;
      const server = lane.spawn<typeof Audience>("server", AUDIENCE, command);
      const clients = lane.spawn<typeof Audience>("clients", AUDIENCE, command);
      const url = await server.call("listen", driver.href, LOOPBACK);
      await clients.call("join", driver.href, url, members);
      let total = 0;
      return async (ms) => {
        const before = total;
        const start = performance.now();
        do {
          total += members * burst;
          await Promise.all([clients.call("delivered", total), server.call("send", burst)]);
        } while (performance.now() - start < ms);
        return { perSecond: (total - before) / (performance.now() - start) * 1000 };
      };
    },
  };
}
