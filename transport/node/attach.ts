/** Takes the links of one path from an application's `node:http` or `node:https` server. */
import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { HTTP_CLOSED_MS } from "../../server_limits.ts";
import { isForLink, lists } from "../http/exchange.ts";
import { pathOfTarget } from "../http/head.ts";
import { notFound } from "../http/refusal.ts";
import { rulesOf } from "../http/rules.ts";
import type { Acceptor, HttpServer, TransportOptions } from "../link.ts";
import { answerUpgrade, responseOf } from "../websocket/handshake.ts";
import { WebSocketLink } from "../websocket/link.ts";
import { exchangeOf, headersOf, peerOf } from "./exchange.ts";
import { StreamLink } from "./stream_link.ts";

interface Path {
  /** From Node 26, `stream` is no socket if the request has a body. */
  upgrade(request: IncomingMessage, stream: Duplex, early: Uint8Array): void;
  request(request: IncomingMessage, response: ServerResponse): void;
  /** The application has closed its server. */
  closed(): void;
}

/** Node lets a server say which requests are upgrades. Without that, any with the header is. */
type Choosy = Server & { shouldUpgradeCallback?(request: IncomingMessage): boolean };

interface Attached {
  paths: Map<string, Path>;
  stop(): void;
}

/** Each HTTP server is taken over once, for the paths of all Holdfast servers. */
const attached = new WeakMap<HttpServer, Attached>();

/** Returns how to detach. */
export function attach(
  http: HttpServer,
  path: string,
  options: TransportOptions,
  acceptor: Acceptor,
): () => void {
  const rules = rulesOf(options, acceptor);
  const { paths, stop } = attached.get(http) ?? takeOver(http as Choosy);
  if (paths.has(path)) throw new TypeError(`a server is attached at "${path}" already`);
  const open = new Set<Duplex | ServerResponse>();
  const keep = (each: Duplex | ServerResponse): void => {
    open.add(each);
    each.on("close", forget);
  };
  function forget(this: Duplex): void {
    open.delete(this);
  }
  let timer: ReturnType<typeof setTimeout> | undefined;
  paths.set(path, {
    upgrade(request, stream, early) {
      keep(stream);
      request.socket.setNoDelay(true).setTimeout(0);
      const link = new WebSocketLink(
        new StreamLink(stream, peerOf(request, "ws", "wss")),
        "server",
      );
      link.opening = (bytes) => {
        const { method, url: target } = request as Required<IncomingMessage>;
        answerUpgrade(link, { method, target, headers: headersOf(request) }, rules);
        return bytes;
      };
      // The stream may hold bytes that follow these, and gives them up as soon as the link starts.
      if (early.length > 0) stream.unshift(early);
      acceptor.link(link);
      // An empty read has the request answered, now that the link has an owner.
      link.received(early, 0);
    },
    request(request, response) {
      keep(response);
      acceptor.request!(exchangeOf(request, response));
    },
    // Its `close` waits for these links, and Fastify runs `onClose` only after that.
    closed() {
      clearTimeout(timer);
      timer = setTimeout(() => {
        if ((http as Server).listening || acceptor.entranceClosed?.()) return;
        for (const each of open) each.destroy();
      }, HTTP_CLOSED_MS);
    },
  });
  return () => {
    clearTimeout(timer);
    paths.delete(path);
    if (paths.size === 0) stop();
  };
}

/** Every listener hears every event, and `ws` refuses the paths that are not its own. So none hears ours. */
function takeOver(http: Choosy): Attached {
  const paths = new Map<string, Path>();
  const pathOf = ({ url, method, headers }: IncomingMessage, event: string): Path | undefined => {
    const isOurs = event === "upgrade"
      ? lists(headers.upgrade, "websocket")
      : event === "request" && isForLink(method, (name) => headers[name] as string);
    return isOurs ? paths.get(pathOfTarget(url!)) : undefined;
  };
  const listener: Path["upgrade"] = (request, stream) => {
    if (http.listenerCount("upgrade") > 1) return;
    // Before Node 22.21 this request comes here all the same, and would hang.
    const refusal = responseOf(notFound(pathOfTarget(request.url!)));
    stream.on("error", () => {}).end(refusal, () => stream.destroy());
  };
  const { emit, close, shouldUpgradeCallback: usual } = http;
  const restore = override(http, {
    emit(event: string, ...args: [IncomingMessage, never, never]) {
      const path = (event === "upgrade" || event === "request") && pathOf(args[0], event);
      if (!path) return Reflect.apply(emit, http, [event, ...args]);
      path[event](...args);
      return true;
    },
    close(...args: unknown[]) {
      for (const path of paths.values()) path.closed();
      return Reflect.apply(close, http, args);
    },
    // An app with no listener of its own takes other upgrades as plain requests, as it did before.
    shouldUpgradeCallback: (request: IncomingMessage) =>
      pathOf(request, "upgrade") !== undefined ||
      (http.listenerCount("upgrade") > (paths.size > 0 ? 1 : 0) &&
        (usual?.call(http, request) ?? true)),
  });
  http.on("upgrade", listener);
  const stop = (): void => {
    http.off("upgrade", listener);
    restore();
    attached.delete(http);
  };
  attached.set(http, { paths, stop });
  return { paths, stop };
}

/** Returns how to undo it. A method that someone else has wrapped since is left as it is. */
function override(target: object, methods: Record<string, unknown>): () => void {
  const before = Object.keys(methods).map((name) => [name, Reflect.get(target, name)]);
  Object.assign(target, methods);
  return () => {
    for (const [name, method] of before) {
      if (Reflect.get(target, name) === methods[name]) Reflect.set(target, name, method);
    }
  };
}
