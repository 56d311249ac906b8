/**
 * `ws://` and `wss://`. On Deno these run on its sockets rather than on its `WebSocket`, which
 * buffers a message of any size before anyone can refuse it, cannot stop reading, and leaves Nagle's
 * algorithm on in clients, at 40 ms a stall.
 */
import { dialBuiltinWebSocket } from "./builtin.ts";
import type { Link, Transport } from "../link.ts";
import { parseOrigins } from "./origins.ts";
import { abortable } from "../deno/socket.ts";
import { acceptUpgrade, requestUpgrade } from "./handshake.ts";
import { WebSocketLink } from "./link.ts";

export function webSocketOver(sockets: Transport, transport: "ws" | "wss"): Transport {
  return {
    async dial(url, options, signal) {
      if (typeof Deno === "undefined") return dialBuiltinWebSocket(url, signal);
      const socket = await sockets.dial(url, options, signal);
      const handshake = requestUpgrade(socket, url);
      await abortable(handshake, socket, signal);
      return new WebSocketLink(socket, { ...socket.peer, transport }, "client", handshake);
    },

    listen(url, options, acceptor) {
      const origins = parseOrigins(options.origins);
      return sockets.listen(url, options, {
        // The link is handed over before its request has come, so the acceptor's limits cover that.
        link(socket: Link) {
          const peer = { ...socket.peer, transport, headers: new Headers() };
          const handshake = acceptUpgrade(socket, url, origins, peer.headers);
          acceptor.link(new WebSocketLink(socket, peer, "server", handshake));
        },
        error: (error) => acceptor.error(error),
      });
    },
  };
}
