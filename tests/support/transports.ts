/** Every way of making a link, for the suites that run over all of them. */
import { once } from "node:events";
import * as http from "node:http";
import * as https from "node:https";
import * as net from "node:net";
import { dialHttp } from "../../transport/http/client_link.ts";
import { respondTo } from "../../transport/http/fetch.ts";
import { HttpLinks } from "../../transport/http/links.ts";
import { network, parseUrl } from "../../transport/network.ts";
import { platform } from "../../transport/this_platform.ts";
import { hostAndPort } from "../../transport/urls.ts";
import { dialBuiltinWebSocket } from "../../transport/websocket/builtin.ts";
import { makeCertificates } from "./certificates.ts";
import { PulledLink, writeAll } from "./pulled_link.ts";
import { onDeno, tempFolder } from "./runtime.ts";

export const SCHEMES = ["tcp", "tls", "unix", "ws", "wss"];
/** The HTTP servers that can give Holdfast its WebSockets. */
export const HOSTS = onDeno ? ["node:http", "Deno.serve"] : ["node:http"];
export const { ca, cert, key } = await makeCertificates();
export const SERVER = { tls: { cert, key } };
export const CLIENT = { tls: { caCerts: [ca] } };
export const NEVER = new AbortController().signal;

export { tempFolder, writeAll };

export function freeUrl(scheme, folder) {
  if (scheme === "memory") return `memory://${crypto.randomUUID()}`;
  if (scheme === "unix") return `unix://${folder.path}/test.sock`;
  return `${scheme}://127.0.0.1:0${scheme.startsWith("ws") ? "/link" : ""}`;
}

/** A listener with no session layer above it. `next()` gives the next link that it accepts. */
export async function listen(url, options = SERVER, { inside } = {}) {
  const links = [];
  const { readable, writable } = new TransformStream();
  const [reader, writer] = [readable.getReader(), writable.getWriter()];
  const acceptor = {
    link(given) {
      const link = new PulledLink(given);
      links.push(link);
      writer.write(link);
    },
    error(error) {
      throw error;
    },
    request: (exchange) => httpLinks.serve(exchange),
  };
  const httpLinks = new HttpLinks(options, acceptor);
  let detach;
  const listener = inside
    ? await host(inside, url, options, {
      fetch: (request, { remoteAddr }) =>
        request.headers.has("holdfast-link")
          ? respondTo(request, hostAndPort(remoteAddr), acceptor.request)
          : platform.upgrade(request, options, acceptor, hostAndPort(remoteAddr)),
      attach: (http, { path }) => detach = platform.attach(http, path, options, acceptor),
    })
    : await network.listen(parseUrl(url), options, acceptor);
  return {
    url: listener.url,
    links,
    next: async () => (await reader.read()).value,
    close: () => listener.close(),
    async [Symbol.asyncDispose]() {
      for (const link of links) link.close();
      detach?.();
      await listener.close();
    },
  };
}

/** One of `HOSTS` at a WebSocket URL with port 0, which gives that path to `server`. */
export async function host(kind, url, options, server) {
  if (kind === "Deno.serve") {
    return serveHttp(url, options, server.fetch);
  }
  const site = await startSite(url, (_, response) => response.end("welcome"), options);
  server.attach(site.http, { path: new URL(url).pathname });
  return site;
}

/** A `node:http` app at a URL with port 0. */
export async function startSite(url, handler, options) {
  const bound = new URL(url);
  const site = /^(wss|https):/.test(url)
    ? https.createServer(options.tls, handler)
    : http.createServer(handler);
  await once(site.listen(0, bound.hostname), "listening");
  bound.port = site.address().port;
  const close = () => Promise.resolve(void site.close().closeIdleConnections());
  return { http: site, url: bound.href, close, [Symbol.asyncDispose]: close };
}

/** A `Deno.serve` app at a WebSocket URL with port 0. */
export function serveHttp(url, options, handler) {
  const bound = new URL(url);
  const tls = bound.protocol === "wss:" ? options.tls : {};
  const http = Deno.serve({ hostname: bound.hostname, port: 0, ...tls, onListen() {} }, handler);
  bound.port = http.addr.port;
  const close = () => http.shutdown();
  return { url: bound.href, close, [Symbol.asyncDispose]: close };
}

export async function dial(url, options = CLIENT, signal = NEVER) {
  const only = { transports: ["websocket"], ...options };
  return new PulledLink(await network.dial(parseUrl(url), only, signal));
}

/** Passes on the bytes of connections to `target`, until it is paused. */
async function startRelay(target) {
  const url = new URL(target), isUnix = url.protocol === "unix:", sockets = [];
  const to = isUnix ? { path: url.pathname } : { host: url.hostname, port: Number(url.port) };
  let isPaused = false;
  const relay = net.createServer((near) => {
    sockets.push(near, net.connect(to));
    for (const socket of sockets.slice(-2)) socket.on("error", () => {});
    if (!isPaused) near.pipe(sockets.at(-1)).pipe(near);
  });
  const resume = () => {
    isPaused = false;
    sockets.forEach((socket, at) => socket.pipe(sockets[at ^ 1]));
  };
  await once(
    relay.listen(isUnix ? { path: url.pathname += "2" } : { ...to, port: 0 }),
    "listening",
  );
  if (!isUnix) url.port = relay.address().port;
  return {
    url: url.href,
    pause: () => (isPaused = true, sockets.forEach((socket) => socket.unpipe().pause())),
    resume,
    async [Symbol.asyncDispose]() {
      for (const socket of sockets) socket.destroy();
      await new Promise((resolve) => relay.close(resolve));
    },
  };
}

/** It has no place when it opens, and then for "long" polls always has one. */
function pollingClient(polls) {
  let asked = 0;
  return { fetch, takePlace: () => polls === "long" && asked++ > 0 ? () => {} : undefined };
}

/** Both ends of one link, after a first byte has crossed it. */
export async function linkPair({ scheme, inside, builtinClient, overHttp, polls, hasRelay }) {
  const stack = new AsyncDisposableStack();
  const listener = stack.use(
    await listen(freeUrl(scheme, stack.use(tempFolder())), SERVER, { inside }),
  );
  const relay = hasRelay && stack.use(await startRelay(listener.url));
  const { url } = relay || listener;
  /** A port hands each connection over until it knows that that is not a WebSocket. */
  const accepted = () =>
    listener.next().then((link) =>
      overHttp && !/^http/.test(link.peer.transport) ? accepted() : link
    );
  const dialling = builtinClient
    ? dialBuiltinWebSocket(new URL(url), NEVER)
    : polls
    ? dialHttp(new URL(url), undefined, NEVER, pollingClient(polls))
    : network.dial(parseUrl(url), { ...CLIENT, transports: overHttp && ["http"] }, NEVER);
  const [client, server] = await Promise.all([
    dialling.then((link) => new PulledLink(link))
      .then(async (link) => (await link.write(Uint8Array.of(1)), link)),
    accepted().then(async (link) => (await link.read(new Uint8Array(1)), link)),
  ]);
  stack.defer(() => client.close());
  return { client, server, listener, relay, [Symbol.asyncDispose]: () => stack.disposeAsync() };
}

/** A write that began earlier on a link of this kind, and is not done after this, is being held. */
export async function carryOnAnotherLink(kind, writer, length) {
  await using pair = await linkPair(kind);
  const chunk = new Uint8Array(2 ** 18);
  const writing = (async () => {
    for (let left = length; left > 0;) left -= await pair[writer].write(chunk.subarray(0, left));
  })();
  await Promise.all([
    readExactly(pair[writer === "client" ? "server" : "client"], length),
    writing,
  ]);
}

export async function readExactly(link, length, step = length) {
  const bytes = new Uint8Array(length);
  for (let at = 0; at < length;) {
    const read = await link.read(bytes.subarray(at, at + step));
    if (read === null) throw new Error(`the link ended after ${at} of ${length} bytes`);
    at += read;
  }
  return bytes;
}

/** Everything up to the end of a link or connection, be that an orderly one or not. */
export async function readToEnd(link) {
  const buffer = new Uint8Array(65536);
  let text = "";
  for (let length; (length = await link.read(buffer).catch(() => null)) !== null;) {
    text += new TextDecoder().decode(buffer.subarray(0, length));
  }
  return text;
}

/** Bytes of every value, with no short period, that are the same on every run. */
export function noise(length, seed = 1) {
  const words = new Uint32Array(Math.ceil(length / 4));
  for (let i = 0; i < words.length; i++) {
    seed ^= seed << 13;
    seed ^= seed >>> 17;
    words[i] = seed ^= seed << 5;
  }
  return new Uint8Array(words.buffer, 0, length);
}
