/** Sorts the connections to a `ws://` or `wss://` port into WebSockets and the requests of HTTP links. */
import { isForLink } from "../http/exchange.ts";
import { type Head, headReader, pathOfTarget, REQUEST_START } from "../http/head.ts";
import { parseOrigins } from "../http/origins.ts";
import { type HttpPort, HttpSocket } from "../http/socket.ts";
import type { Acceptor, Link, TransportOptions } from "../link.ts";
import { answerHead, type Rules } from "./handshake.ts";
import { WebSocketLink } from "./link.ts";

export class WebPort implements HttpPort {
  readonly scheme: HttpPort["scheme"];
  readonly waiting: HttpPort["waiting"] = new Map();
  isClosed = false;
  readonly #url: URL;
  readonly #rules: Rules;
  readonly #acceptor: Acceptor;

  constructor(url: URL, options: TransportOptions, acceptor: Acceptor) {
    this.scheme = url.protocol === "wss:" ? "https" : "http";
    this.#url = url;
    this.#rules = { ...options, origins: parseOrigins(options.origins) };
    this.#acceptor = acceptor;
  }

  /** The link is handed over before its request has come, so the acceptor's limits cover that. */
  accept(socket: Link, readHead = headReader(REQUEST_START)): WebSocketLink {
    const link = new WebSocketLink(socket, "server");
    Object.assign(link.peer, { transport: this.scheme === "https" ? "wss" : "ws" });
    link.opening = (bytes) => {
      const [head, rest] = readHead(bytes) ?? [];
      if (!rest) return;
      if (head && this.#isForLink(head)) {
        link.giveUpSocket();
        return void this.route(new HttpSocket(socket, this), head, rest);
      }
      answerHead(link, head, this.#url, this.#rules, this.#acceptor);
      return rest;
    };
    this.#acceptor.link(link);
    return link;
  }

  /** A proxy or a browser may use a connection that it has for any request. */
  route(from: HttpSocket, head: Head, rest: Uint8Array): void {
    if (this.#isForLink(head)) return from.serve(head, rest, this.#acceptor.request!);
    from.leave();
    this.accept(from.socket, (bytes) => [head, bytes]).received(rest, rest.length);
  }

  close(): void {
    this.isClosed = true;
    for (const waiting of [...this.waiting.keys()]) waiting.closeWhenWritten();
  }

  #isForLink({ firstLine, headers }: Head): boolean {
    const [method, target = ""] = firstLine.split(" ");
    return pathOfTarget(target) === pathOfTarget(this.#url.pathname) &&
      isForLink(method, (name) => headers.get(name));
  }
}
