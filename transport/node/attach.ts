/** Takes the WebSockets of one path from an application's `node:http` or `node:https` server. */
import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import type { TLSSocket } from "node:tls";
import type { Acceptor, HttpServer, Peer, TransportOptions } from "../link.ts";
import { answerUpgrade, pathOfTarget, responseOf } from "../websocket/handshake.ts";
import { WebSocketLink } from "../websocket/link.ts";
import { parseOrigins } from "../websocket/origins.ts";
import { notFound } from "../websocket/refusal.ts";
import { addressOf } from "./sockets.ts";
import { StreamLink } from "./stream_link.ts";
import { certificateOf } from "./tls.ts";

/** From Node 26, `stream` is no socket if the request has a body. */
type Take = (request: IncomingMessage, stream: Duplex, early: Uint8Array) => void;

/** Node lets a server say which requests are upgrades. Without that, any with the header is. */
type Choosy = HttpServer & { shouldUpgradeCallback?(request: IncomingMessage): boolean };

interface Attached {
  paths: Map<string, Take>;
  stop(): void;
}

/** Each HTTP server has one listener, for the paths of all Holdfast servers. */
const attached = new WeakMap<HttpServer, Attached>();

/** Returns how to detach. */
export function attach(
  http: HttpServer,
  path: string,
  options: TransportOptions,
  acceptor: Acceptor,
): () => void {
  const origins = parseOrigins(options.origins);
  const { paths, stop } = attached.get(http) ?? listenForUpgrades(http);
  if (paths.has(path)) throw new TypeError(`a server is attached at "${path}" already`);
  paths.set(path, (request, stream, early) => {
    const { socket } = request;
    const certificate = certificateOf(socket as TLSSocket);
    const transport = "encrypted" in socket && socket.encrypted ? "wss" : "ws";
    const peer: Peer = { transport, address: addressOf(socket), ...certificate && { certificate } };
    socket.setNoDelay(true).setTimeout(0);
    const link = new WebSocketLink(new StreamLink(stream, peer), "server");
    link.opening = (bytes) => {
      answerUpgrade(link, requestOf(request), origins, acceptor);
      return bytes;
    };
    // The stream may hold bytes that follow these, and gives them up as soon as the link starts.
    if (early.length > 0) stream.unshift(early);
    acceptor.link(link);
    // An empty read has the request answered, now that the link has an owner.
    link.received(early, 0);
  });
  return () => {
    paths.delete(path);
    if (paths.size === 0) stop();
  };
}

function listenForUpgrades(http: Choosy): Attached {
  const paths = new Map<string, Take>();
  const listener: Take = (request, stream, early) => {
    const path = pathOfTarget(request.url!);
    const take = paths.get(path);
    if (take) return take(request, stream, early);
    if (http.listenerCount("upgrade") > 1) return;
    // Before Node 22.21 this request comes here all the same, and would hang.
    stream.on("error", () => {}).end(responseOf(notFound(path)), () => stream.destroy());
  };
  const { shouldUpgradeCallback: usual } = http;
  // An app with no listener of its own takes such requests as plain ones, as it did before.
  http.shouldUpgradeCallback = (request) =>
    paths.has(pathOfTarget(request.url!)) ||
    (http.listenerCount("upgrade") > 1 && (usual?.call(http, request) ?? true));
  http.on("upgrade", listener);
  const stop = (): void => {
    http.off("upgrade", listener);
    http.shouldUpgradeCallback = usual;
    attached.delete(http);
  };
  attached.set(http, { paths, stop });
  return { paths, stop };
}

function requestOf({ method, url, rawHeaders }: IncomingMessage) {
  const headers = new Headers();
  for (let at = 0; at < rawHeaders.length; at += 2) {
    headers.append(rawHeaders[at], rawHeaders[at + 1]);
  }
  return { method: method!, target: url!, headers };
}
