import { dialHttp } from "../http/client_link.ts";
import { dialEither } from "../http/fallback.ts";
import { abortable, type Transport } from "../link.ts";
import { httpClient } from "../node/fetch.ts";
import { isSecure } from "../urls.ts";
import { requestUpgrade } from "./handshake.ts";
import { WebSocketLink } from "./link.ts";
import { WebPort } from "./port.ts";

/** `ws://` or `wss://`, with Holdfast's own framing on top of a platform's sockets, or else HTTP. */
export function webSocketOver(sockets: Transport): Transport {
  return {
    dial: (url, options, signal) =>
      dialEither(
        {
          async websocket(signal, reached) {
            const socket = await sockets.dial(url, options, signal);
            const link = new WebSocketLink(socket, "client");
            Object.assign(link.peer, { transport: isSecure(url) ? "wss" : "ws" });
            reached();
            await abortable(requestUpgrade(link, socket, url, options.headers), link, signal);
            return link;
          },
          async http(signal, reached) {
            reached();
            return await dialHttp(url, options.headers, signal, httpClient(url, options));
          },
        },
        options.transports,
        signal,
      ),

    async listen(url, options, acceptor) {
      const port = new WebPort(url, options, acceptor);
      const listener = await sockets.listen(url, options, {
        ...acceptor,
        link: (socket) => port.accept(socket),
      });
      return { ...listener, close: () => (port.close(), listener.close()) };
    },
  };
}
