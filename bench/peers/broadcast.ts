import { setTimeout as sleep } from "node:timers/promises";
import { DEFAULTS, MAX_ACK_DELAY_MS } from "../../limits.ts";
import { type Entrant, Lane } from "../harness/race.ts";
import { type Contender, LOOPBACK } from "../harness/workloads.ts";
import type * as Audience from "../roles/audience.ts";

const AUDIENCE = new URL("../roles/audience.ts", import.meta.url);

/** A paced run has too few broadcasts to get its code compiled. */
const WARM_UP_BROADCASTS = 200;

async function startRoom(lane: Lane, { driver, command, prepare }: Contender, audience: number) {
  await prepare?.(lane);
  const members = lane.settings.short ? audience / 10 : audience;
  const server = lane.spawn<typeof Audience>("server", AUDIENCE, command);
  const clients = lane.spawn<typeof Audience>("clients", AUDIENCE, command);
  const url = await server.call("listen", driver.href, LOOPBACK);
  const join = () => clients.call("join", driver.href, url, members);
  await join();
  let total = 0;
  const send = (count: number) =>
    Promise.all([clients.call("delivered", total += members * count), server.call("send", count)]);
  return { members, server, join, send };
}

/** Bursts of broadcasts, each once the last has reached everyone. Measures `perSecond`. */
export function broadcast(contender: Contender, audience: number, burst: number): Entrant {
  return {
    name: contender.name,
    async start(lane) {
      const { members, send } = await startRoom(lane, contender, audience);
      return async (ms) => {
        const start = performance.now();
        let deliveries = 0;
        do {
          await send(burst);
          deliveries += members * burst;
        } while (performance.now() - start < ms);
        return { perSecond: deliveries / (performance.now() - start) * 1000 };
      };
    },
  };
}

/**
 * A broadcast every `everyMs`. Measures the server's `cpuMicroseconds` for each delivery. A run lasts
 * a heartbeat, so that it has its share of pings and acknowledgements.
 */
export function paced(contender: Contender, audience: number, everyMs: number): Entrant {
  return {
    name: contender.name,
    async start(lane) {
      const { members, server, send } = await startRoom(lane, contender, audience);
      const { short } = lane.settings;
      for (let left = short ? 0 : WARM_UP_BROADCASTS; left > 0; left--) await send(1);
      return async () => {
        const broadcasts = short ? 1 : DEFAULTS.heartbeatMs / everyMs;
        const before = await server.call("cpuMicroseconds");
        for (let left = broadcasts; left > 0; left--) {
          await Promise.all([send(1), short || sleep(everyMs)]);
        }
        const used = await server.call("cpuMicroseconds") - before;
        return { cpuMicroseconds: used / broadcasts / members };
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
      // Until then the server keeps the results of calls.
      const settle = () => sleep(lane.settings.short ? 0 : MAX_ACK_DELAY_MS);
      await settle();
      const before = await server.call("liveBytes");
      await join();
      await settle();
      const kibibytes = (await server.call("liveBytes") - before) / members / 1024;
      return () => Promise.resolve({ kibibytes });
    },
  };
}
