import { messageOf, ProtocolError } from "../../errors.ts";
import { LISTEN_BACKLOG } from "../../limits.ts";
import { abortable, type Link, type Transport } from "../link.ts";
import { showUrl } from "../show_url.ts";
import { authoritiesOf, keyPairOf } from "./certificates.ts";
import { acceptLinks, boundUrl, endpointOf, hostAndPort, SocketLink } from "./socket.ts";

/** What the TLS library says, and what that means for whoever has to fix it. */
const CAUSES: [RegExp, string][] = [
  [/UnknownIssuer|BadSignature/, "no trusted authority signed the server's certificate"],
  [/CaUsedAsEndEntity/, "the server's certificate is an authority's; sign a separate one with it"],
  [/not valid for name|NotValidForName/, "the server's certificate is for another host"],
  [/expired/i, "the server's certificate has expired"],
  [/corrupt message/i, "the server does not speak TLS"],
];
const HUNG_UP = /eof|end of file|reset|broken pipe/i;

function toLink(conn: Deno.TlsConn, dialled = false): Link {
  return new SocketLink(conn, { transport: "tls", address: hostAndPort(conn.remoteAddr) }, dialled);
}

export const tls: Transport = {
  async dial(url, options, signal) {
    const caCerts = authoritiesOf(options.tls?.caCerts ?? []);
    // `Deno.connectTls` can neither be aborted nor turn off Nagle's algorithm.
    const endpoint = endpointOf(url);
    using plain = await Deno.connect({ ...endpoint, signal });
    plain.setNoDelay(true);
    // If the handshake is given up, Deno holds the socket until the peer closes it or is found dead.
    plain.setKeepAlive(true);
    const conn = await Deno.startTls(plain, { hostname: endpoint.hostname, caCerts });
    const link = toLink(conn, true);
    await abortable(conn.handshake().catch(explain), link, signal);
    return link;
  },

  listen(url, options, acceptor) {
    const { cert, key } = options.tls ?? {};
    if (!cert || !key) throw new TypeError(`${showUrl(url)} needs the option tls: { cert, key }`);
    const pair = keyPairOf(cert, key);
    const listener = listenTls({ ...endpointOf(url), ...pair, tcpBacklog: LISTEN_BACKLOG });
    // The handshake happens under the first read, so the acceptor's limits cover it.
    return Promise.resolve(acceptLinks(boundUrl(url, listener.addr), listener, toLink, acceptor));
  },
};

function listenTls(options: Deno.ListenTlsOptions & Deno.TlsCertifiedKeyPem): Deno.TlsListener {
  try {
    return Deno.listenTls(options);
  } catch (cause) {
    // Deno gives these faults no class that sets them apart from those of the address.
    if (!/key|cert/i.test(messageOf(cause))) throw cause;
    throw new TypeError(`cannot use the TLS cert and key: ${messageOf(cause)}`, { cause });
  }
}

function explain(cause: unknown): never {
  const detail = messageOf(cause);
  if (HUNG_UP.test(detail)) {
    throw new Error(`the server hung up or does not speak TLS (${detail})`, { cause });
  }
  const meaning = CAUSES.find(([pattern]) => pattern.test(detail))?.[1] ?? "TLS handshake failed";
  throw new ProtocolError(`${meaning} (${detail})`, { cause });
}
