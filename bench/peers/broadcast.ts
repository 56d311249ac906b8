import { setTimeout as sleep } from "node:timers/promises";
import { MAX_ACK_DELAY_MS } from "../../limits.ts";
import { type Entrant, Lane } from "../harness/race.ts";
import { type Contender, LOOPBACK } from "../harness/workloads.ts";
import type * as Audience from "../roles/audience.ts";

const AUDIENCE = new URL("../roles/audience.ts", import.meta.url);

/** A paced run is longer, so that it spans several rounds of acknowledgements. */
const PACED_RUN_FACTOR = 3;

async function startRoom(lane: Lane, { driver, command, prepare }: Contender, audience: number) {
  await prepare?.(lane);
  const members = lane.settings.short ? audience / 10 : audience;
  const server = lane.spawn<typeof Audience>("server", AUDIENCE, command);
  const clients = lane.spawn<typeof Audience>("clients", AUDIENCE, command);
  const url = await server.call("listen", driver.href, LOOPBACK);
  const join = () => clients.call("join", driver.href, url, members);
  await join();
  return { members, server, clients, join };
}

/**
 * Bursts of broadcasts, each `pauseMs` after the last has reached everyone. Measures `perSecond`,
 * and the server's `cpuMicroseconds` for each delivery.
 */
export function broadcast(
  contender: Contender,
  audience: number,
  burst: number,
  pauseMs = 0,
): Entrant {
  return {
    name: contender.name,
    async start(lane) {
      const { members, server, clients } = await startRoom(lane, contender, audience);
      let total = 0;
      return async (ms) => {
        const before = { total, cpu: await server.call("cpuMicroseconds") };
        const start = performance.now();
        do {
          total += members * burst;
          await Promise.all([clients.call("delivered", total), server.call("send", burst)]);
          if (pauseMs > 0) await sleep(pauseMs);
        } while (performance.now() - start < (pauseMs > 0 ? PACED_RUN_FACTOR * ms : ms));
        const deliveries = total - before.total;
        const perSecond = deliveries / (performance.now() - start) * 1000;
        // The last acknowledgements are part of the cost.
        if (pauseMs > 0 && !lane.settings.short) await sleep(MAX_ACK_DELAY_MS + pauseMs);
        return {
          perSecond,
          cpuMicroseconds: (await server.call("cpuMicroseconds") - before.cpu) / deliveries,
        };
      };
    },
  };
}

/** Measures `kibibytes`: what each of a second `audience` adds to the server. That is done once. */
export function idleMemory(contender: Contender, audience: number): Entrant {
  return {
    name: contender.name,
    async start(lane) {
      await using own = new Lane(lane.label, lane.settings);
      const { members, server, join } = await startRoom(own, contender, audience);
      const before = await server.call("liveBytes");
      await join();
      const kibibytes = (await server.call("liveBytes") - before) / members / 1024;
      return () => Promise.resolve({ kibibytes });
    },
  };
}
