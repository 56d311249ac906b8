/** `tls://` on `node:tls`. */
import type { X509Certificate } from "node:crypto";
import type { Socket } from "node:net";
import type { SecureContext, TlsOptions as TlsSettings, TLSSocket } from "node:tls";
import { checkRuntime } from "../../versions.ts";
import type { Peer, Transport, TransportOptions } from "../link.ts";
import { explainClientHandshake, explainHandshake } from "../tls_errors.ts";
import { endpointOf, showUrl } from "../urls.ts";
import { authoritiesOf, keyPairOf } from "./certificates.ts";
import * as modules from "./modules.ts";
import { addressOf, listenOn, opened, SOCKET_OPTIONS } from "./sockets.ts";
import { StreamLink } from "./stream_link.ts";

type TlsOptions = NonNullable<TransportOptions["tls"]>;

interface ClientContext {
  /** The options that it was made from. */
  text: string;
  context: SecureContext;
  /** The client's own certificate. */
  own: X509Certificate | undefined;
}

const NEWER = { deno: "2.8.0" };
/** The longest timeout that there is. The acceptor's own limits cover a handshake. */
const NO_TIMEOUT_MS = 2 ** 31 - 1;

/** A context that has the usual authorities is slow to make, so the latest serves every redial. */
let latest: ClientContext | undefined;

export const tls: Transport = {
  async dial(url, options, signal) {
    const { hostname: host, port } = endpointOf(url);
    checkRuntime(NEWER, "a client certificate");
    const { context: secureContext, own } = clientContext(options.tls ?? {});
    const servername = modules.net().isIP(host) ? undefined : host;
    const socket = modules.tls().connect({
      ...{ host, port, servername, secureContext, ...SOCKET_OPTIONS },
      // No environment variable may turn the check off.
      rejectUnauthorized: true,
    });
    let connected = false;
    socket.once("connect", () => connected = true);
    await opened(socket, "secureConnect", signal).catch((error) => {
      throw connected && !signal.aborted ? explainHandshake(error) : error;
    });
    socket.setNoDelay(true);
    const peer = { transport: "tls", address: addressOf(socket) } as const;
    const link = new StreamLink(socket, peer, { needsReplies: true });
    // It dials all the same: the server may ask for no certificate, or this clock may be wrong.
    if (own && Date.parse(own.validTo) < Date.now()) {
      link.certificateFault = `the client certificate ${own.subject} expired on ${own.validTo}`;
    }
    return link;
  },

  async listen(url, options, acceptor) {
    let settings = serverSettings(url, options.tls);
    const server = modules.tls().createServer({ ...settings, ...SOCKET_OPTIONS });
    trustIntermediates(server);
    // A link is handed over before its handshake, and the two ends of its socket find it again.
    const handshakes = new Map<string, (socket: TLSSocket) => void>();
    const keyOf = (socket: Socket): string => `${addressOf(socket)} ${socket.localAddress}`;
    server.on("connection", (plain: Socket) => {
      const key = keyOf(plain);
      const demanded = settings;
      const peer = { transport: "tls", address: addressOf(plain) } as const;
      const link = new StreamLink(plain, peer, { awaitsTls: true });
      const finish = (socket: TLSSocket): void => {
        handshakes.delete(key);
        admit(link, socket.setNoDelay(true), demanded);
      };
      handshakes.set(key, finish);
      plain.once("close", () => handshakes.get(key) === finish && handshakes.delete(key));
      acceptor.link(link);
    });
    server.on("secureConnection", (socket) => {
      const finish = handshakes.get(keyOf(socket));
      if (finish) finish(socket);
      else socket.destroy();
    });
    server.on("tlsClientError", (error, socket) => {
      // Once a socket has closed, Node has these only on the one beneath it. Bun counts no bytes.
      const plain: Socket | null = Reflect.get(socket, "_parent");
      const cause = explainClientHandshake(error, socket.authorizationError);
      if (plain?.bytesRead !== 0) acceptor.refused?.(addressOf(plain ?? socket), cause);
      socket.destroy();
    });
    const setTls = (next: TlsOptions): void => {
      const { requestCert } = settings;
      const changed = serverSettings(url, next);
      if (process.versions.bun && changed.requestCert !== requestCert) {
        throw new TypeError(
          "on Bun, a server that has started cannot begin to demand certificates",
        );
      }
      server.setSecureContext(changed);
      trustIntermediates(server);
      Object.assign(server, { requestCert: changed.requestCert });
      settings = changed;
    };
    return { ...await listenOn(server, url, acceptor), setTls };
  },
};

/** Starts a link whose handshake is done, unless its client had to show a certificate and did not. */
export function admit(link: StreamLink, socket: TLSSocket, { requestCert }: TlsSettings): void {
  const certificate = requestCert ? certificateOf(socket) : undefined;
  if (certificate) Object.assign(link.peer, { certificate });
  else if (requestCert) link.close();
  link.readFrom(socket);
}

/** The certificate of a client that an authority has vouched for. */
export function certificateOf(socket: TLSSocket): Peer["certificate"] {
  const raw = socket.authorized ? socket.getPeerCertificate().raw : undefined;
  return raw && new (modules.crypto().X509Certificate)(raw);
}

export function serverSettings(
  url: URL,
  { cert, key, clientCaCerts }: TlsOptions = {},
): TlsSettings {
  checkRuntime(NEWER, "a TLS server");
  if (!cert || !key) throw new TypeError(`${showUrl(url)} needs the option tls: { cert, key }`);
  const ca = clientCaCerts === undefined
    ? undefined
    : authoritiesOf("clientCaCerts", clientCaCerts);
  if (ca?.length === 0) {
    throw new TypeError("tls.clientCaCerts is empty, so no client could connect");
  }
  const demand = { ca, requestCert: ca !== undefined, rejectUnauthorized: true };
  return {
    ...keyPairOf(cert, key),
    ...demand,
    allowPartialTrustChain: true,
    handshakeTimeout: NO_TIMEOUT_MS,
  };
}

/** Node's servers ignore `allowPartialTrustChain`, and then want an authority's root as well. */
function trustIntermediates(server: object): void {
  Reflect.get(server, "_sharedCreds")?.context.setAllowPartialTrustChain?.();
}

export function clientContext({ caCerts = [], cert, key }: TlsOptions): ClientContext {
  const text = JSON.stringify([caCerts, cert, key]);
  if (latest?.text !== text) {
    const pair = cert || key ? keyPairOf(cert, key) : undefined;
    const context = modules.tls().createSecureContext(pair);
    // The `ca` option would take the place of the usual authorities.
    for (const pem of authoritiesOf("caCerts", caCerts)) context.context.addCACert(pem);
    latest = { text, context, own: pair && new (modules.crypto().X509Certificate)(pair.cert) };
  }
  return latest;
}
