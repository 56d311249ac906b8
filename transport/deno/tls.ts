/**
 * Deno's own TLS dials, because it trusts what `--cert` names. It cannot show or ask for a client's
 * certificate, change a server's, or let go of a socket whose handshake has stalled. So a server runs
 * `node:tls`, on Deno's own sockets: a `node:net` listener stops for good once descriptors run out.
 */
import type { Duplex } from "node:stream";
import { Slab } from "../../codec/slab.ts";
import { SOCKET_READ_BYTES } from "../../limits.ts";
import { abortable, type Link, type Transport, writeAll } from "../link.ts";
import { authoritiesOf } from "../node/certificates.ts";
import * as modules from "../node/modules.ts";
import { StreamLink } from "../node/stream_link.ts";
import { admit, serverSettings, tls as nodeTls } from "../node/tls.ts";
import { explainClientHandshake, explainHandshake } from "../tls_errors.ts";
import { endpointOf, hostAndPort } from "../urls.ts";
import { isStillTrusted } from "./resumption.ts";
import { SocketLink } from "./socket.ts";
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
        const link = new StreamLink(stream, { ...plain.peer, transport: "tls" });
        const hangUp = (): void => link.close();
        stream.on("end", hangUp);
        // A TLS server that does not listen costs little, and this one can only mean this link.
        modules.tls().createServer(settings, (socket) => {
          socket.on("pause", () => stream.pause()).on("resume", () => stream.resume());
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
  let size = 0;
  let last: Slab | undefined;
  return new (modules.stream().Duplex)({
    // It then reads only when all of the last read has been taken.
    readableHighWaterMark: 0,
    read() {
      last?.release();
      const slab = last = Slab.take(size);
      link.read(slab.bytes).then((length) => {
        if (length !== null) size = Math.min(4 * length, SOCKET_READ_BYTES);
        this.push(length === null ? null : slab.view(0, length));
      }, (error) => this.destroy(error));
    },
    write(bytes, _encoding, done) {
      writeAll(link, bytes).then(() => done(), done);
    },
    destroy(error, done) {
      link.close();
      done(error);
    },
  });
}
