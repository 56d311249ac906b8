/** The record for a broadcast: Bun's native `publish`, which promises nothing. */
import type { Room } from "./driver.ts";

interface BunServer {
  port: number;
  upgrade(request: Request): boolean;
  publish(topic: string, text: string): number;
}
declare const Bun: { serve(options: object): BunServer };

export const room: Room = {
  listen(url) {
    const { hostname } = new URL(url);
    const server = Bun.serve({
      hostname,
      port: 0,
      fetch: (request: Request, server: BunServer) => void server.upgrade(request),
      websocket: {
        open: (socket: { subscribe(topic: string): void }) => socket.subscribe("all"),
        message() {},
      },
    });
    return Promise.resolve({
      url: `ws://${hostname}:${server.port}`,
      broadcast: (message) => void server.publish("all", JSON.stringify(message)),
    });
  },

  join: (url, receive) =>
    new Promise((resolve, reject) => {
      const socket = new WebSocket(url);
      socket.onmessage = ({ data }) => receive(JSON.parse(data));
      socket.onopen = () => resolve();
      socket.onerror = reject;
    }),
};
