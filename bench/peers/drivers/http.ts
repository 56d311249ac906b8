import { once } from "node:events";
import type { Server } from "node:http";
import type { AddressInfo } from "node:net";

/** Listens on a free port of the URL's host, and resolves to the WebSocket URL. */
export async function listenOn(server: Server, url: string): Promise<string> {
  const { hostname } = new URL(url);
  await once(server.listen(0, hostname), "listening");
  return `ws://${hostname}:${(server.address() as AddressInfo).port}`;
}
