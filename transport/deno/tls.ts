/**
 * Deno's own TLS dials, because it trusts what `--cert` names. It cannot show or ask for a client's
 * certificate, change a server's, or let go of a socket whose handshake has stalled. So a server runs
 * `node:tls`, on Deno's own sockets: a `node:net` listener stops for good once descriptors run out.
 */
import type { Duplex } from "node:stream";
import { chunkOf } from "../../codec/scratch.ts";
import { abortable, type Link, type Transport } from "../link.ts";
import { authoritiesOf } from "../node/certificates.ts";
import * as modules from "../node/modules.ts";
import { StreamLink } from "../node/stream_link.ts";
import { admit, serverSettings, tls as nodeTls } from "../node/tls.ts";
import { SocketLink } from "../socket_link.ts";
import { explainClientHandshake, explainHandshake } from "../tls_errors.ts";
import { endpointOf, hostAndPort } from "../urls.ts";
import { isStillTrusted } from "./resumption.ts";
import { tcp } from "./tcp.ts";

export const tls: Transport = {
  async dial(url, options, signal) {
    if (options.tls?.cert || options.tls?.key) return await nodeTls.dial(url, options, signal);
    const caCerts = authoritiesOf("caCerts", options.tls?.caCerts ?? []);
    // `Deno.connectTls` can neither be aborted nor turn off Nagle's algorithm.
    const endpoint = endpointOf(url);
    const plain = await Deno.connect({ ...endpoint, signal });
    try {
      plain.setNoDelay(true);
      // If the handshake is given up, Deno holds the socket until the peer closes it or is found dead.
      plain.setKeepAlive(true);
      const conn = await Deno.startTls(plain, { hostname: endpoint.hostname, caCerts });
      const peer = { transport: "tls", address: hostAndPort(conn.remoteAddr) } as const;
      const link = new SocketLink(conn, peer, true);
      const handshake = conn.handshake().catch((cause) => Promise.reject(explainHandshake(cause)));
      await abortable(handshake, link, signal);
      return link;
    } finally {
      plain[Symbol.dispose]();
    }
  },

  async listen(url, options, acceptor) {
    let settings = serverSettings(url, options.tls);
    const listener = await tcp.listen(url, options, {
      ...acceptor,
      link(plain) {
        const demanded = settings;
        const stream = streamOf(plain);
        const link = new StreamLink(stream, { ...plain.peer, transport: "tls" }, {
          awaitsTls: true,
        });
        const hangUp = (): void => link.close();
        stream.on("end", hangUp);
        // A TLS server that does not listen costs little, and this one can only mean this link.
        modules.tls().createServer(settings, (socket) => {
          const ca = demanded.ca as string[] | undefined;
          if (ca && socket.isSessionReused() && !isStillTrusted(socket, ca)) link.close();
          stream.off("end", hangUp);
          admit(link, socket, demanded);
        }).on("tlsClientError", (error, socket) => {
          const cause = explainClientHandshake(error, socket.authorizationError);
          if (stream.readableDidRead) acceptor.refused?.(plain.peer.address, cause);
          hangUp();
        }).emit("connection", stream);
        acceptor.link(link);
      },
    });
    return { ...listener, setTls: (next) => void (settings = serverSettings(url, next)) };
  },
};

function streamOf(link: Link): Duplex {
  let written: ((error?: Error) => void) | undefined;
  const stream = new (modules.stream().Duplex)({
    read() {},
    write(bytes, _encoding, done) {
      written = done;
      if (bytes.length === 0 || link.write(chunkOf(bytes))) done();
    },
    destroy(error, done) {
      link.close();
      done(error);
    },
  });
  link.start({
    received(bytes, length) {
      // TLS takes a copy of what it is given, so only what has to wait needs one from here.
      const isTaken = stream.readableFlowing && stream.readableDidRead &&
        stream.readableLength === 0;
      if (isTaken) stream.emit("data", bytes.subarray(0, length));
      else stream.push(bytes.slice(0, length));
    },
    drained: () => written!(),
    writeFailed: (cause) => written!(cause as Error),
    ended: (cause) => cause ? stream.destroy(cause as Error) : stream.push(null),
  });
  return stream;
}
