/** The demo's bad network: a loopback relay that drops each connection in mid-stream. */
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

const HOST = "127.0.0.1";

export interface CuttingRelay extends Disposable {
  url: string;
  cuts: number;
}

/** A connection carries a random number of bytes, `meanBytes` on average, before its cut. */
export async function startRelay(target: string, meanBytes: number): Promise<CuttingRelay> {
  const listener = createServer({ noDelay: true }, (client) => {
    const server = connect({ host: HOST, port: Number(new URL(target).port), noDelay: true });
    let budget = Math.ceil(meanBytes * (0.5 + Math.random()));
    const forward = (from: Socket, to: Socket): void => {
      // A connection that fails by itself is one more outage for the session to survive.
      from.on("error", () => {}).on("close", () => to.destroySoon());
      from.on("data", (chunk: Uint8Array) => {
        if (budget <= 0) return;
        to.write(chunk.subarray(0, budget));
        if ((budget -= chunk.length) > 0) return;
        relay.cuts++;
        from.destroy();
      });
    };
    forward(client, server);
    forward(server, client);
  });
  await once(listener.listen(0, HOST), "listening");
  const url = `tcp://${HOST}:${(listener.address() as AddressInfo).port}`;
  const relay = { url, cuts: 0, [Symbol.dispose]: () => void listener.close() };
  return relay;
}
