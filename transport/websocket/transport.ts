import { abortable, type Link, type Transport } from "../link.ts";
import { parseOrigins } from "./origins.ts";
import { acceptUpgrade, requestUpgrade } from "./handshake.ts";
import { WebSocketLink } from "./link.ts";

/** `ws://` or `wss://`, with Holdfast's own framing on top of a platform's sockets. */
export function webSocketOver(sockets: Transport, transport: "ws" | "wss"): Transport {
  return {
    async dial(url, options, signal) {
      const socket = await sockets.dial(url, options, signal);
      const handshake = requestUpgrade(socket, url, options.headers);
      await abortable(handshake, socket, signal);
      Object.assign(socket.peer, { transport });
      return new WebSocketLink(socket, "client", handshake);
    },

    listen(url, options, acceptor) {
      const origins = parseOrigins(options.origins);
      return sockets.listen(url, options, {
        // The link is handed over before its request has come, so the acceptor's limits cover that.
        link(socket: Link) {
          Object.assign(socket.peer, { transport });
          acceptor.link(new WebSocketLink(socket, "server", acceptUpgrade(socket, url, origins)));
        },
        error: (error) => acceptor.error(error),
      });
    },
  };
}
