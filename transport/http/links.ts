/** A server's HTTP links, and the answers to their requests. */
import { count } from "../../errors.ts";
import { HTTP_POLL_MS, HTTP_PREFLIGHT_S, MAX_HTTP_BODY_BYTES } from "../../server_limits.ts";
import type { Acceptor, Peer, TransportOptions } from "../link.ts";
import { type Exchange, type Fields, LINK_HEADER, LINK_TYPE } from "./exchange.ts";
import { originRefusal, type Refusal, shutdownRefusal } from "./refusal.ts";
import { clientAddress, type Rules, rulesOf } from "./rules.ts";
import { HttpServerLink } from "./server_link.ts";

/** A request to a link that is open. Its `name` is its server's ID and its secret. */
export interface LinkRequest {
  verb: "send" | "wait" | "take";
  name: string;
  offset: number;
}

export type Reply = [status: number, body?: Uint8Array<ArrayBuffer> | string];

/** Takes requests to the server that has their link, since a balancer may give them to any. */
export interface Relay {
  /** Empty if no other server can be reached. */
  readonly id: string;
  /** Resolves to nothing if there is no such server. It never rejects. */
  pass(id: string, request: LinkRequest, exchange: Exchange): Promise<Reply | undefined>;
}

const REQUEST = /^(send|wait|take) (([\w-]{0,64})\.[\w-]{36}) (\d{1,15})$/;
/** The last two keep a browser and nginx from holding a stream back. */
const FIELDS = {
  "content-type": LINK_TYPE,
  "cache-control": "no-store, no-transform",
  "x-content-type-options": "nosniff",
  "x-accel-buffering": "no",
};

const UNKNOWN: Reply = [
  410,
  "the link has ended, or is on another server (servers that share no store need a sticky balancer)",
];
const OUT_OF_STEP: Reply = [409, "the link has ended, or a request or response was lost"];

/** Not a constant: the first `count` loads the locale data, which would slow every import. */
export function tooLarge(): Reply {
  return [413, `a body is limited to ${count(MAX_HTTP_BODY_BYTES)} bytes`];
}

export class HttpLinks {
  readonly #rules: Rules;
  readonly #relay: Relay | undefined;
  readonly #links = new Map<string, HttpServerLink>();

  constructor(options: TransportOptions, acceptor: Acceptor, relay?: Relay) {
    this.#rules = rulesOf(options, acceptor);
    this.#relay = relay;
  }

  /** For a request that `isForLink`. */
  async serve(exchange: Exchange): Promise<void> {
    const { method, headers, isSecure } = exchange;
    const refusal = originRefusal(headers, isSecure, this.#rules.origins);
    if (refusal) return this.#refuse(exchange, refusal, FIELDS);
    const fields = fieldsFor(headers), line = headers.get(LINK_HEADER) ?? "";
    if (method === "OPTIONS") return exchange.respond(200, { ...fields, ...preflight(headers) });
    if (line === "stream" || line === "poll") {
      return this.#open(exchange, fields, line === "stream");
    }
    const [status, body] = await this.#replyTo(line, exchange);
    exchange.respond(status, fields, body);
  }

  /** For a link of this server's. */
  async carryOut(
    { verb, name, offset }: LinkRequest,
    exchange: Pick<Exchange, "read" | "onGone">,
  ): Promise<Reply> {
    const link = this.#links.get(name);
    if (!link) return UNKNOWN;
    if (verb !== "send") {
      exchange.onGone = link.hungUp;
      const bytes = await link.poll(offset, verb === "wait" ? HTTP_POLL_MS : 0);
      return bytes ? [200, bytes] : OUT_OF_STEP;
    }
    let reply: Reply = [200], size = 0;
    await exchange.read((bytes) => {
      if (size + bytes.length > MAX_HTTP_BODY_BYTES) reply = tooLarge();
      else if (!link.receive(offset + size, bytes)) reply = OUT_OF_STEP;
      size += bytes.length;
      return reply[0] === 200;
    });
    return reply;
  }

  async #replyTo(line: string, exchange: Exchange): Promise<Reply> {
    const [, verb, name, server, offset] = REQUEST.exec(line) ?? [];
    if (!verb) return [400, `the header ${LINK_HEADER} is not valid`];
    if (Number(exchange.headers.get("content-length")) > MAX_HTTP_BODY_BYTES) return tooLarge();
    const request = { verb, name, offset: Number(offset) } as LinkRequest, relay = this.#relay;
    if (!relay?.id || relay.id === server) return await this.carryOut(request, exchange);
    return await relay.pass(server, request, exchange) ?? UNKNOWN;
  }

  #open(exchange: Exchange, common: Fields, streams: boolean): void {
    const refusal = shutdownRefusal(this.#rules.acceptor);
    if (refusal) return this.#refuse(exchange, refusal, common);
    const name = `${this.#relay?.id ?? ""}.${crypto.randomUUID()}`;
    const fields = { ...common, [LINK_HEADER]: name };
    const peer = this.#peerOf(exchange);
    const outlet = streams ? exchange.stream(fields) : void exchange.respond(200, fields);
    const link = new HttpServerLink(peer, outlet, () => this.#links.delete(name));
    if (outlet) exchange.onGone = link.hungUp;
    outlet?.write(new Uint8Array(1));
    this.#links.set(name, link);
    this.#rules.acceptor.link(link);
  }

  #refuse(exchange: Exchange, { status, text, cause }: Refusal, fields: Fields): void {
    this.#rules.acceptor.refused?.(this.#peerOf(exchange).address, `HTTP ${status}: ${cause}`);
    exchange.respond(status, fields, text.trim());
  }

  #peerOf({ peer, headers }: Exchange): Peer {
    return { ...peer, headers, address: clientAddress(peer.address, headers, this.#rules) };
  }
}

function fieldsFor(headers: Headers): Fields {
  const origin = headers.get("origin");
  if (origin === null) return FIELDS;
  return {
    ...FIELDS,
    "access-control-allow-origin": origin,
    "access-control-allow-credentials": "true",
    "access-control-expose-headers": LINK_HEADER,
    vary: "origin",
  };
}

/** A page's tracing library may add headers of its own. */
function preflight(headers: Headers): Fields {
  return {
    "access-control-allow-headers": headers.get("access-control-request-headers")!,
    "access-control-max-age": `${HTTP_PREFLIGHT_S}`,
  };
}
