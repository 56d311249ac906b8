import { setTimeout as sleep } from "node:timers/promises";
import { type CuttingProxy, startProxy } from "../../tests/support/proxy.ts";
import type { Entrant } from "../harness/race.ts";
import { type Contender, startPair } from "../harness/workloads.ts";

/** Libraries hold back a redial that soon follows another: NATS, the longest, for 2.1 s. */
const BETWEEN_CUTS_MS = 2500;
const BEFORE_CUT_MS = 100;

/** Cuts the client's link under a trickle from the server. Measures `silenceMs` and `lost`. */
export function recovery(contender: Contender): Entrant {
  return {
    name: contender.name,
    async start(lane) {
      // The proxy outlives the processes, or they would take its end for one more cut.
      const proxies = lane.use(new AsyncDisposableStack());
      let proxy: CuttingProxy;
      const route = (url: string) => (proxy = proxies.use(startProxy(url))).url;
      const { server, client } = await startPair(lane, contender, "object", route);
      let first = 0;
      let connectedAt = performance.now();
      return async () => {
        await sleep(Math.max(0, connectedAt + BETWEEN_CUTS_MS - performance.now()));
        await client.call("watch", first);
        const cut = async () => {
          await client.call("flowing");
          await sleep(BEFORE_CUT_MS);
          if (proxy.cut() === 0) throw new Error(`${lane.label}: no link crosses the proxy`);
          await server.call("mark");
          const sample = await client.call("result");
          first = await server.call("rest");
          return sample;
        };
        const [sample] = await Promise.all([cut(), server.call("pulse")]);
        connectedAt = performance.now();
        return sample;
      };
    },
  };
}
