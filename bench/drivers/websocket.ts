/** Deno's own WebSocket, one message per frame. */
import { type Payload, sizeOf } from "../roles/messages.ts";
import { fromBytes, toBytes } from "./cbor.ts";
import { type Driver, type Endpoint, type Receive, usualWindow } from "./driver.ts";

function open(socket: WebSocket, payload: Payload, receive: Receive): Promise<Endpoint> {
  socket.binaryType = "arraybuffer";
  socket.onmessage = ({ data }) => receive(fromBytes(new Uint8Array(data), payload));
  return new Promise((resolve, reject) => {
    socket.onopen = () => resolve({ send: (message) => socket.send(toBytes(message)) });
    socket.onerror = (event) => reject(new Error((event as ErrorEvent).message));
  });
}

export const driver: Driver = {
  // Deno's client leaves Nagle's algorithm on, which stalls a small window of small messages.
  window: (payload) => sizeOf(payload) < 4096 ? 16_384 : usualWindow(payload),

  listen({ url, payload }, receive, accept) {
    const { hostname } = new URL(url);
    const server = Deno.serve({ hostname, port: 0, onListen() {} }, (request) => {
      const { socket, response } = Deno.upgradeWebSocket(request);
      open(socket, payload, receive).then(accept);
      return response;
    });
    return Promise.resolve(`ws://${hostname}:${server.addr.port}`);
  },

  dial: ({ url, payload }, receive) => open(new WebSocket(url), payload, receive),
};
