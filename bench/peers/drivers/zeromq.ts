/** ZeroMQ, dealer to dealer. It runs on Node, as its addon is not dependable under Deno. */
import { createRequire } from "node:module";
import type * as ZeroMq from "npm:zeromq@6";
import { fromBytes, toBytes } from "../../drivers/cbor.ts";
import { type Driver, type Endpoint, type Receive, usualWindow } from "../../drivers/driver.ts";
import type { Payload } from "../../roles/messages.ts";

// An addon cannot be bundled, so Node has to find it in node_modules.
const { Dealer }: typeof ZeroMq = createRequire(import.meta.url)("zeromq");

/** A send that waits for room has been seen to wait for ever, so it gives up and tries again. */
const RETRY_MS = 20;

function open(payload: Payload): ZeroMq.Dealer {
  const window = usualWindow(payload);
  return new Dealer({
    sendHighWaterMark: window,
    receiveHighWaterMark: window,
    sendTimeout: RETRY_MS,
  });
}

function endpoint(socket: ZeroMq.Dealer, payload: Payload, receive: Receive): Endpoint {
  (async () => {
    for await (const [bytes] of socket) {
      const wait = receive(fromBytes(bytes, payload));
      if (wait) await wait;
    }
  })();
  const send = (bytes: Uint8Array): Promise<void> =>
    socket.send(bytes).catch((error) =>
      error.code === "EAGAIN" ? send(bytes) : Promise.reject(error)
    );
  return { send: (message) => send(toBytes(message)) };
}

export const driver: Driver = {
  borrows: true,

  async listen({ url, payload }, receive, accept) {
    const socket = open(payload);
    await socket.bind(`tcp://${new URL(url).hostname}:*`);
    accept(endpoint(socket, payload, receive));
    return socket.lastEndpoint!;
  },

  dial({ url, payload }, receive) {
    const socket = open(payload);
    socket.connect(url);
    return Promise.resolve(endpoint(socket, payload, receive));
  },
};
