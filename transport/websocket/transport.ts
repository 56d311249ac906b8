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
      const rules = { origins: parseOrigins(options.origins), healthPath: options.healthPath };
      return sockets.listen(url, options, {
        ...acceptor,
        // The link is handed over before its request has come, so the acceptor's limits cover that.
        link(socket: Link) {
          Object.assign(socket.peer, { transport });
          const handshake = acceptUpgrade(socket, url, rules, acceptor);
          acceptor.link(new WebSocketLink(socket, "server", handshake));
        },
      });
    },
  };
}
