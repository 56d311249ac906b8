/** The ways in that an application's own HTTP server gives a Holdfast server. */
import { checkConfiguration } from "../endpoint/api/option_names.ts";
import { HoldfastError } from "../errors.ts";
import { isForLink, lists } from "../transport/http/exchange.ts";
import { respondTo } from "../transport/http/fetch.ts";
import { pathOfTarget } from "../transport/http/head.ts";
import { NOT_A_WEBSOCKET, REFUSAL_HEADERS } from "../transport/http/refusal.ts";
import type { Acceptor, HttpServer, TransportOptions } from "../transport/link.ts";
import { platform } from "../transport/this_platform.ts";
import { hostAndPort, showUrl } from "../transport/urls.ts";
import type { Directory } from "./directory.ts";

/** What the application knows of a request's client. `Deno.serve` gives `remoteAddr`. */
export type RequestInfo = { address?: string; remoteAddr?: object };

export class Entrances {
  readonly #directory: Directory;
  readonly #options: TransportOptions;
  readonly #acceptor: Acceptor;
  readonly #attached: { http: HttpServer; detach(): void }[] = [];
  #takesRequests = false;

  constructor(directory: Directory, options: TransportOptions, acceptor: Acceptor) {
    this.#directory = directory;
    this.#options = options;
    this.#acceptor = acceptor;
  }

  /** Whether a new link could still come through one of them. */
  get isAnyOpen(): boolean {
    return this.#takesRequests || this.#attached.some(({ http }) => Reflect.get(http, "listening"));
  }

  upgrade(request: Request, info?: RequestInfo): Response {
    if (!platform.upgrade) {
      throw new TypeError(
        "upgrade works only inside Deno.serve; use fetch, or attach to node:http",
      );
    }
    return this.#admit() ??
      platform.upgrade(request, this.#options, this.#acceptor, addressOf(info));
  }

  async fetch(request: Request, info?: RequestInfo): Promise<Response> {
    if (typeof request?.headers?.get !== "function") {
      throw new TypeError("fetch needs a Request (in Hono, that is c.req.raw)");
    }
    const { method, headers } = request;
    if (platform.upgrade && lists(headers.get("upgrade"), "websocket")) {
      return this.upgrade(request, info);
    }
    if (!isForLink(method, (name) => headers.get(name))) {
      return new Response(NOT_A_WEBSOCKET.text, { status: 426, headers: REFUSAL_HEADERS });
    }
    if (request.bodyUsed) throw new TypeError("fetch needs a Request whose body has not been read");
    return this.#admit() ?? await respondTo(request, addressOf(info), this.#acceptor.request!);
  }

  attach(http: HttpServer, options?: { path?: string }): void {
    checkConfiguration("attach", options, ["path"]);
    // An Express app has `on` too, and never fires "upgrade".
    if (typeof http !== "object" || typeof http?.listenerCount !== "function") {
      throw new TypeError(
        "attach needs a node:http server: what Express's listen returns, or Fastify's app.server",
      );
    }
    const path = parsePath("path", options?.path ?? "/");
    if (this.#directory.hasReached("closed")) {
      throw new HoldfastError("cannot attach: the server has shut down");
    }
    this.#directory.takesLinks = true;
    this.#attached.push({
      http,
      detach: platform.attach(http, path, this.#options, this.#acceptor),
    });
  }

  detach(): void {
    for (const { detach } of this.#attached.splice(0)) detach();
  }

  /** Returns a refusal if the server takes no more links. */
  #admit(): Response | undefined {
    if (this.#directory.hasReached("closed")) {
      return new Response("The server has shut down.\n", { status: 503 });
    }
    this.#takesRequests = this.#directory.takesLinks = true;
  }
}

export function parsePath(name: string, path: unknown): string {
  if (typeof path !== "string" || !/^\/[^?#]*$/.test(path)) {
    throw new TypeError(
      `${name} is "${showUrl(String(path))}"; it must start with / and have no ?`,
    );
  }
  return pathOfTarget(new URL(`ws://host${path}`).pathname);
}

function addressOf(info: RequestInfo | undefined): string {
  const { address, remoteAddr } = info ?? {};
  if (typeof address === "string") return address;
  return remoteAddr && "hostname" in remoteAddr ? hostAndPort(remoteAddr as never) : "unknown";
}
