import { abortable, type Link, type Transport } from "../link.ts";
import { parseOrigins } from "./origins.ts";
import { acceptUpgrade, requestUpgrade } from "./handshake.ts";
import { WebSocketLink } from "./link.ts";

/** `ws://` or `wss://`, with Holdfast's own framing on top of a platform's sockets. */
export function webSocketOver(sockets: Transport, transport: "ws" | "wss"): Transport {
  return {
    async dial(url, options, signal) {
      const socket = await sockets.dial(url, options, signal);
      const link = new WebSocketLink(socket, "client");
      Object.assign(link.peer, { transport });
      await abortable(requestUpgrade(link, socket, url, options.headers), link, signal);
      return link;
    },

    listen(url, options, acceptor) {
      const rules = { origins: parseOrigins(options.origins), healthPath: options.healthPath };
      return sockets.listen(url, options, {
        ...acceptor,
        // The link is handed over before its request has come, so the acceptor's limits cover that.
        link(socket: Link) {
          const link = new WebSocketLink(socket, "server");
          Object.assign(link.peer, { transport });
          acceptUpgrade(link, url, rules, acceptor);
          acceptor.link(link);
        },
      });
    },
  };
}
