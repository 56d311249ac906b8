/** A request to a `node:http` server as an `Exchange`. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { TLSSocket } from "node:tls";
import type { Exchange } from "../http/exchange.ts";
import { urlOfRequest } from "../http/head.ts";
import type { Peer } from "../link.ts";
import { addressOf } from "./sockets.ts";
import { certificateOf } from "./tls.ts";

/** `schemes` are those without and with TLS. */
export function peerOf(request: IncomingMessage, ...schemes: Peer["transport"][]): Peer {
  const { socket } = request;
  const certificate = certificateOf(socket as TLSSocket);
  const transport = schemes[isSecure(request) ? 1 : 0];
  return { transport, address: addressOf(socket), ...certificate && { certificate } };
}

export function headersOf({ rawHeaders }: IncomingMessage): Headers {
  const headers = new Headers();
  for (let at = 0; at < rawHeaders.length; at += 2) {
    // HTTP/2 lists its method and path among them.
    const name = rawHeaders[at] === ":authority" ? "host" : rawHeaders[at];
    if (!name.startsWith(":")) headers.append(name, rawHeaders[at + 1]);
  }
  return headers;
}

export function exchangeOf(request: IncomingMessage, response: ServerResponse): Exchange {
  const headers = headersOf(request);
  const exchange: Exchange = {
    method: request.method!,
    headers,
    isSecure: isSecure(request),
    get peer() {
      const peer = peerOf(request, "http", "https");
      return { ...peer, url: urlOfRequest(peer.transport, headers, request.url!) };
    },
    read: (take) =>
      new Promise((done) => {
        const onData = (bytes: Uint8Array): void => {
          if (!take(bytes)) request.off("data", onData), done();
        };
        request.on("data", onData).on("end", done).on("close", done);
      }),
    respond(status, fields, body = "") {
      response.writeHead(status, { ...fields, "content-length": body.length }).end(body);
    },
    stream(fields) {
      let writes = 0;
      response.writeHead(200, fields);
      return {
        write: (bytes) =>
          new Promise((written) => {
            writes++;
            response.write(bytes, () => (writes--, written()));
          }),
        end: () => void (writes > 0 ? response.destroy() : response.end()),
      };
    },
  };
  request.on("error", () => {});
  response.on("error", () => {}).on("close", () => response.writableEnded || exchange.onGone?.());
  return exchange;
}

function isSecure({ socket }: IncomingMessage): boolean {
  return (socket as TLSSocket).encrypted === true;
}
