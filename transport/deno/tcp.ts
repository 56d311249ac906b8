import { LISTEN_BACKLOG } from "../../limits.ts";
import type { Link, Transport } from "../link.ts";
import { boundUrl, endpointOf, hostAndPort } from "../urls.ts";
import { SocketLink } from "../socket_link.ts";
import { acceptLinks } from "./listener.ts";

function toLink(conn: Deno.TcpConn): Link {
  // Holdfast gathers its own writes, so Nagle's algorithm would only add delay.
  conn.setNoDelay(true);
  return new SocketLink(conn, { transport: "tcp", address: hostAndPort(conn.remoteAddr) });
}

export const tcp: Transport = {
  async dial(url, _options, signal) {
    return toLink(await Deno.connect({ ...endpointOf(url), signal }));
  },

  listen(url, _options, acceptor) {
    const listener = Deno.listen({ ...endpointOf(url), tcpBacklog: LISTEN_BACKLOG });
    return Promise.resolve(acceptLinks(boundUrl(url, listener.addr), listener, toLink, acceptor));
  },
};
