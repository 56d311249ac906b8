/** Pairs a contender with a kind of work, to make an entrant for a race. */
import type { Setup } from "../drivers/driver.ts";
import { type Payload, sizeOf } from "../roles/messages.ts";
import type * as Traffic from "../roles/traffic.ts";
import type { denoCommand } from "./child.ts";
import type { Entrant, Lane } from "./race.ts";

const TRAFFIC = new URL("../roles/traffic.ts", import.meta.url);

export const LOOPBACK = "tcp://127.0.0.1:0";

export interface Contender {
  name: string;
  /** A module that exports a `Driver` as `driver`. */
  driver: URL;
  /** Starts or makes what the driver needs, such as a broker or certificates. */
  prepare?(lane: Lane): Partial<Setup> | Promise<Partial<Setup>>;
  /** For a driver that needs other flags or another runtime. */
  command?: typeof denoCommand;
}

export const HOLDFAST: Contender = {
  name: "Holdfast",
  driver: new URL("../drivers/holdfast.ts", import.meta.url),
};

export const IN_ARRAYS: Contender = {
  name: "Holdfast, in arrays",
  driver: new URL("../drivers/holdfast_arrays.ts", import.meta.url),
};

export const RAW: Contender = {
  name: "Raw TCP",
  driver: new URL("../drivers/raw.ts", import.meta.url),
};

export const WEBSOCKET: Contender = {
  name: "Deno WebSocket",
  driver: new URL("../drivers/websocket.ts", import.meta.url),
};

/** Two connected processes. `route` may put something between them. */
export async function startPair(
  lane: Lane,
  { driver, prepare, command }: Contender,
  payload: Payload,
  route = (url: string) => url,
) {
  const setup = { payload, url: LOOPBACK, ...await prepare?.(lane) };
  const server = lane.spawn<typeof Traffic>("server", TRAFFIC, command);
  const client = lane.spawn<typeof Traffic>("client", TRAFFIC, command);
  const url = route(await server.call("listen", driver.href, setup));
  await client.call("dial", driver.href, { ...setup, url });
  await server.call("accepted");
  return { server, client };
}

/** Client to server. Measures `perSecond` and `megabytesPerSecond`. */
export function throughput(contender: Contender, payload: Payload): Entrant {
  return {
    name: contender.name,
    async start(lane) {
      const { server, client } = await startPair(lane, contender, payload);
      return async (ms) => {
        await server.call("count");
        // A receiver that ends over a failed check takes the sender with it, and either may be
        // noticed first. Only the receiver has the reason.
        const [flooded, counted] = await Promise.allSettled([
          client.call("flood", ms),
          server.call("result"),
        ]);
        if (flooded.status === "rejected" || counted.status === "rejected") {
          const failed = [counted, flooded].filter((outcome) => outcome.status === "rejected");
          throw new Error(failed.map(({ reason }) => reason.message).join("\n"));
        }
        const [sent, { received, seconds }] = [flooded.value, counted.value];
        if (received !== sent) throw new Error(`${lane.label}: ${received} of ${sent} arrived`);
        const perSecond = received / seconds;
        return { perSecond, megabytesPerSecond: perSecond * sizeOf(payload) / 1e6 };
      };
    },
  };
}

/** Client to server through a disk, each send awaited until it is stored. Measures `perSecond`. */
export function storedThroughput(contender: Contender, inFlight: number): Entrant {
  return {
    name: contender.name,
    async start(lane) {
      const { server, client } = await startPair(lane, contender, 64);
      return async (ms) => {
        await server.call("count", false);
        const [sent, { received, seconds }] = await Promise.all([
          client.call("persist", ms, inFlight),
          server.call("result"),
        ]);
        if (received !== sent) throw new Error(`${lane.label}: ${received} of ${sent} arrived`);
        return { perSecond: received / seconds };
      };
    },
  };
}

/** Echoed messages. Measures `perSecond`, and with one in flight `p50` and `p99` in µs. */
export function roundTrips(contender: Contender, payload: Payload, inFlight: number): Entrant {
  return {
    name: contender.name,
    async start(lane) {
      const { server, client } = await startPair(lane, contender, payload);
      await server.call("echo");
      return (ms) => client.call("exchange", ms, inFlight);
    },
  };
}

/** Calls that take and return the small object. Measures what `roundTrips` does. */
export function calls(contender: Contender, inFlight: number): Entrant {
  return {
    name: contender.name,
    async start(lane) {
      const { client } = await startPair(lane, contender, "object");
      return (ms) => client.call("call", ms, inFlight);
    },
  };
}
