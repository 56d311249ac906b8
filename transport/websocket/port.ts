/** Sorts the connections to a `ws://` or `wss://` port into WebSockets and the requests of HTTP links. */
import { isForLink, lists } from "../http/exchange.ts";
import { type Head, headReader, pathOfTarget, REQUEST_START } from "../http/head.ts";
import { healthOf, NOT_A_WEBSOCKET, notFound } from "../http/refusal.ts";
import { type Rules, rulesOf } from "../http/rules.ts";
import { HttpSocket } from "../http/socket.ts";
import type { Acceptor, Link, TransportOptions } from "../link.ts";
import { answerUpgrade, refuse } from "./handshake.ts";
import { WebSocketLink } from "./link.ts";

export class WebPort {
  readonly scheme: "http" | "https";
  /** The connections that wait for their clients, oldest first. */
  readonly waiting = new Map<HttpSocket, ReturnType<typeof setTimeout>>();
  isClosed = false;
  readonly #path: string;
  readonly #healthPath: string | undefined;
  readonly #rules: Rules;

  constructor(url: URL, options: TransportOptions, acceptor: Acceptor) {
    this.scheme = url.protocol === "wss:" ? "https" : "http";
    this.#path = pathOfTarget(url.pathname);
    this.#healthPath = options.healthPath;
    this.#rules = rulesOf(options, acceptor);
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
      if (head) this.#answer(link, head);
      else refuse(link, NOT_A_WEBSOCKET);
      return rest;
    };
    this.#rules.acceptor.link(link);
    return link;
  }

  /**
   * Gives a request to `serve`, or the socket itself to a new owner. A proxy or a browser may use a
   * connection that it has for any request.
   */
  route(from: HttpSocket, head: Head, rest: Uint8Array): void {
    if (this.#isForLink(head)) return from.serve(head, rest, this.#rules.acceptor.request!);
    from.leave();
    this.accept(from.socket, (bytes) => [head, bytes]).received(rest, rest.length);
  }

  close(): void {
    this.isClosed = true;
    for (const waiting of [...this.waiting.keys()]) waiting.closeWhenWritten();
  }

  #answer(link: WebSocketLink, { firstLine, headers }: Head): void {
    const [method, target = ""] = firstLine.split(" ");
    const path = pathOfTarget(target), isOurs = path === this.#path;
    if (path === this.#healthPath && !(isOurs && lists(headers.get("upgrade"), "websocket"))) {
      refuse(link, healthOf(this.#rules.acceptor), method);
    } else if (!isOurs) refuse(link, notFound(path), method);
    else answerUpgrade(link, { method, target, headers }, this.#rules);
  }

  #isForLink({ firstLine, headers }: Head): boolean {
    const [method, target = ""] = firstLine.split(" ");
    return pathOfTarget(target) === this.#path && isForLink(method, (name) => headers.get(name));
  }
}
