/** A relay on loopback that stands for a real link: it delays bytes, and limits their rate. */
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

export interface Line {
  roundTripMs: number;
  bytesPerSecond: number;
}

/** Resolves to the URL to dial in place of `target`. */
export async function startLine(
  target: string,
  line: Line,
  stack: AsyncDisposableStack,
): Promise<string> {
  const { hostname: host, port } = new URL(target);
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host, port: Number(port), noDelay: true });
    carry(client, upstream, line);
    carry(upstream, client, line);
  });
  await once(server.listen(0, host), "listening");
  stack.defer(() => void server.close());
  return `tcp://${host}:${(server.address() as AddressInfo).port}`;
}

/** Like a router with a deep queue, it takes all that comes, and drops nothing. */
function carry(from: Socket, to: Socket, { roundTripMs, bytesPerSecond }: Line): void {
  const packetBytes = Math.max(1500, bytesPerSecond / 200);
  const queue: { bytes: Uint8Array; dueAt: number }[] = [];
  let freeAt = 0;
  let timer: ReturnType<typeof setTimeout> | undefined;
  const deliver = (): void => {
    while (queue[0]?.dueAt <= performance.now()) to.write(queue.shift()!.bytes);
    timer = queue[0] && setTimeout(deliver, Math.max(0, queue[0].dueAt - performance.now()));
  };
  from.on("data", (chunk: Uint8Array) => {
    for (let at = 0; at < chunk.length; at += packetBytes) {
      const bytes = chunk.subarray(at, at + packetBytes);
      freeAt = Math.max(freeAt, performance.now()) + 1000 * bytes.length / bytesPerSecond;
      queue.push({ bytes, dueAt: freeAt + roundTripMs / 2 });
    }
    if (timer === undefined) deliver();
  });
  from.on("error", () => {}).on("close", () => {
    clearTimeout(timer);
    to.destroy();
  });
}
