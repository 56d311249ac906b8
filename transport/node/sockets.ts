/** `tcp://` and `unix://` on `node:net`, and what `tls://` shares with them. */
import type { AddressInfo, ListenOptions, Server, Socket } from "node:net";
import { LISTEN_BACKLOG } from "../../limits.ts";
import { abortable, type Acceptor, type Link, type Listener, type Transport } from "../link.ts";
import { boundUrl, endpointOf, hostAndPort, pathOf } from "../urls.ts";
import { fs, net } from "./modules.ts";
import { StreamLink } from "./stream_link.ts";

// Holdfast gathers its own writes, so Nagle's algorithm would only add delay.
export const SOCKET_OPTIONS = { noDelay: true };

export function addressOf({ remoteAddress = "unknown", remotePort = 0 }: Socket): string {
  return hostAndPort({ hostname: remoteAddress, port: remotePort });
}

/** Waits for a socket that is dialling to fire `event`. */
export function opened(socket: Socket, event: string, signal: AbortSignal): Promise<void> {
  const opening = new Promise((resolve, reject) => {
    socket.once(event, resolve).on("error", (error) => reject(readable(error)));
    socket.once("close", () => reject(new Error("the connection was closed")));
  });
  return abortable(opening, { close: () => socket.destroy() }, signal);
}

export async function listenOn(server: Server, url: URL, acceptor: Acceptor): Promise<Listener> {
  const isUnix = url.protocol === "unix:";
  const { hostname: host, port } = endpointOf(url);
  const address: ListenOptions = isUnix ? { path: pathOf(url) } : { host, port };
  await new Promise<void>((resolve, reject) => {
    server.once("error", reject).listen({ ...address, backlog: LISTEN_BACKLOG }, resolve);
  });
  server.removeAllListeners("error").on("error", (error) => acceptor.error(error));
  return {
    url: isUnix ? url.href : boundUrl(url, server.address() as AddressInfo),
    // The callback of `close` would wait for the links too.
    close: () => Promise.resolve(void server.close(() => {})),
  };
}

export const tcp: Transport = {
  async dial(url, _options, signal) {
    const { hostname: host, port } = endpointOf(url);
    const socket = net().connect({ host, port, ...SOCKET_OPTIONS });
    await opened(socket, "connect", signal);
    return tcpLink(socket);
  },

  listen(url, _options, acceptor) {
    const accept = (socket: Socket): void => acceptor.link(tcpLink(socket));
    return listenOn(net().createServer(SOCKET_OPTIONS, accept), url, acceptor);
  },
};

export const unix: Transport = {
  async dial(url, _options, signal) {
    const socket = net().connect(pathOf(url));
    await opened(socket, "connect", signal);
    return unixLink(socket, url);
  },

  async listen(url, _options, acceptor) {
    await clearPath(url);
    const accept = (socket: Socket): void => acceptor.link(unixLink(socket, url));
    return listenOn(net().createServer(accept), url, acceptor);
  },
};

function tcpLink(socket: Socket): Link {
  return new StreamLink(socket, { transport: "tcp", address: addressOf(socket) });
}

function unixLink(socket: Socket, url: URL): Link {
  return new StreamLink(socket, { transport: "unix", address: pathOf(url) });
}

/** Removes a socket that a crashed server left behind. Nothing else may be removed. */
async function clearPath(url: URL): Promise<void> {
  const path = pathOf(url);
  if (!fs().lstatSync(path, { throwIfNoEntry: false })?.isSocket()) return;
  await unix.dial(url, {}, new AbortController().signal).then(
    (link) => link.close(),
    (error) => error.code === "ECONNREFUSED" && fs().rmSync(path),
  );
}

/** A dial that tried several addresses fails with an error that has no message of its own. */
function readable(error: Error): Error {
  if (error instanceof AggregateError) error.message ||= error.errors[0].message;
  return error;
}
