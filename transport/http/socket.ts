/**
 * HTTP/1.1 on a port of Holdfast's own, as far as the requests of HTTP links need it. The port reads
 * the first head itself, since that is usually a WebSocket's.
 */
import { Scratch } from "../../codec/scratch.ts";
import { ABORT_GRACE_MS } from "../../limits.ts";
import { HTTP_IDLE, MAX_HTTP_BODY_BYTES } from "../../server_limits.ts";
import type { Link, LinkOwner } from "../link.ts";
import * as modules from "../node/modules.ts";
import type { WebPort } from "../websocket/port.ts";
import { type Exchange, type Fields, LINK_TYPE, lists, type Outlet } from "./exchange.ts";
import { bytesOfHead, type Head, headOf, headReader, REQUEST_START, urlOfRequest } from "./head.ts";
import { type Reply, tooLarge } from "./links.ts";

const NO_LENGTH: Reply = [411, "a request needs one Content-Length, and no Transfer-Encoding"];

export class HttpSocket implements LinkOwner {
  readonly socket: Link;
  readonly #port: WebPort;
  #readHead = headReader(REQUEST_START);
  /** Present from a request's head until its response has been written and its body has come. */
  #exchange: Exchange | undefined;
  #bodyLeft = 0;
  #body: { take(bytes: Uint8Array): boolean; done(): void } | undefined;
  #response: "none" | "streaming" | "whole" = "none";
  #keepsAlive = false;
  /** What has come of the next request meanwhile, and what waits to be written. */
  readonly #early = new Scratch();
  readonly #out = new Scratch();
  #isWriting = false;
  #onWritten: (() => void)[] = [];
  #hasEnded = false;

  constructor(socket: Link, port: WebPort) {
    this.socket = socket;
    this.#port = port;
    socket.start(this);
  }

  serve(
    { firstLine, headers }: Head,
    rest: Uint8Array,
    answer: (exchange: Exchange) => void,
  ): void {
    const [method, target, version] = firstLine.split(" "), transport = this.#port.scheme;
    const length = headers.get("content-length") ?? "0";
    const hasLength = !headers.has("transfer-encoding") && /^\d{1,15}$/.test(length);
    const isChunked = version === "HTTP/1.1";
    const refusal = !hasLength ? NO_LENGTH : Number(length) > MAX_HTTP_BODY_BYTES && tooLarge();
    this.#bodyLeft = refusal ? 0 : Number(length);
    this.#keepsAlive = isChunked && !lists(headers.get("connection"), "close") &&
      rest.length <= this.#bodyLeft;
    this.#response = "none";
    const { socket } = this;
    const exchange = this.#exchange = {
      method,
      headers,
      isSecure: transport === "https",
      get peer() {
        return { ...socket.peer, transport, url: urlOfRequest(transport, headers, target) };
      },
      read: (take) =>
        new Promise((done) => this.#bodyLeft > 0 ? this.#body = { take, done } : done()),
      respond: (status, fields, body) => this.#respond(status, fields, body),
      stream: (fields) => this.#stream(fields, isChunked),
    } as Exchange;
    this.#setWaiting(this.#bodyLeft > 0);
    if (refusal) return this.#respond(refusal[0], { "content-type": LINK_TYPE }, refusal[1]);
    if (isChunked && lists(headers.get("expect"), "100-continue")) {
      this.#out.put(bytesOfHead(headOf("HTTP/1.1 100 Continue", {})));
      this.#flush();
    }
    answer(exchange);
    if (this.#bodyLeft > 0) this.#takeBody(rest.subarray(0, this.#bodyLeft));
  }

  /** The socket is about to have another owner. */
  leave(): void {
    this.#setWaiting(false);
  }

  /** The port has closed. A response that is on its way gets a moment. */
  closeWhenWritten(): void {
    this.#setWaiting(this.#isWriting);
    if (!this.#isWriting) this.socket.close();
  }

  received(all: Uint8Array, length: number): void {
    const rest = all.subarray(0, length);
    if (this.#exchange) {
      // No client sends a request before the answer to its last, so one that does gets only that answer.
      const isNext = this.#response === "whole" && this.#bodyLeft === 0;
      if (length > this.#bodyLeft && !isNext) this.#keepsAlive = false;
      if (this.#bodyLeft > 0) return this.#takeBody(rest.subarray(0, this.#bodyLeft));
      if (this.#keepsAlive) this.#early.put(rest);
      if (this.#early.length > MAX_HTTP_BODY_BYTES) this.socket.close();
      return;
    }
    if (this.#hasEnded) return;
    let read;
    try {
      read = this.#readHead(rest);
    } catch {
      return this.socket.close();
    }
    if (!read) return;
    this.#readHead = headReader(REQUEST_START);
    if (read[0]) this.#port.route(this, read[0], read[1]);
    else this.socket.close();
  }

  drained(): void {
    this.#isWriting = false;
    this.#flush();
  }

  writeFailed(): void {
    this.socket.close();
  }

  ended(): void {
    const exchange = this.#exchange;
    this.#hasEnded = true;
    this.#exchange = undefined;
    this.socket.close();
    this.#setWaiting(false);
    this.#early.clear();
    this.#body?.done();
    this.#flush();
    if (this.#response !== "whole") exchange?.onGone?.();
  }

  #takeBody(bytes: Uint8Array): void {
    const body = this.#body;
    this.#bodyLeft -= bytes.length;
    if (body && (!body.take(bytes) || this.#bodyLeft === 0)) {
      this.#body = undefined;
      body.done();
    }
    if (this.#bodyLeft > 0) return;
    if (this.#response === "whole") this.#flush();
    else this.#setWaiting(false);
  }

  #respond(status: number, fields: Fields, body: Uint8Array | string = ""): void {
    this.#keepsAlive &&= status === 200;
    this.#putHead(status, { ...fields, "content-length": `${body.length}` });
    this.#out.put(typeof body === "string" ? bytesOfHead(body) : body);
    this.#endResponse();
  }

  /** For HTTP/1.0, which nginx speaks unless told otherwise, the connection's end is the body's. */
  #stream(fields: Fields, isChunked: boolean): Outlet {
    this.#response = "streaming";
    this.#putHead(200, isChunked ? { ...fields, "transfer-encoding": "chunked" } : fields);
    const put = (bytes: Uint8Array): void => {
      if (isChunked) this.#out.put(bytesOfHead(`${bytes.length.toString(16)}\r\n`));
      this.#out.put(bytes);
      if (isChunked) this.#out.put(bytesOfHead("\r\n"));
    };
    return {
      write: (bytes) =>
        new Promise((written) => {
          this.#onWritten.push(written);
          put(bytes);
          this.#flush();
        }),
      end: () => {
        if (this.#onWritten.length > 0) return this.socket.close();
        put(new Uint8Array(0));
        this.#endResponse();
      },
    };
  }

  #putHead(status: number, fields: Fields): void {
    this.#keepsAlive &&= !this.#port.isClosed;
    const connection = this.#keepsAlive ? "keep-alive" : "close", date = new Date().toUTCString();
    const reason = modules.http().STATUS_CODES[status];
    this.#out.put(
      bytesOfHead(headOf(`HTTP/1.1 ${status} ${reason}`, { ...fields, date, connection })),
    );
  }

  #endResponse(): void {
    this.#response = "whole";
    this.#setWaiting(true);
    this.#flush();
  }

  #flush(): void {
    if (this.#hasEnded) this.#out.clear();
    else if (this.#isWriting) return;
    else if (this.#out.length > 0) {
      this.#isWriting = !this.socket.write(this.#out.toChunk());
      if (this.#isWriting) return;
    }
    for (const written of this.#onWritten.splice(0)) written();
    // Closing with a body unread would reset the connection, and could take the response with it.
    if (this.#response !== "whole" || this.#bodyLeft > 0 || !this.#exchange) return;
    if (!this.#keepsAlive || this.#port.isClosed) return this.socket.close();
    this.#exchange = undefined;
    if (this.#early.length === 0) return;
    const early = this.#early.finish();
    this.received(early, early.length);
  }

  /** A client may keep the port waiting only for so long, and only so many of them. */
  #setWaiting(isWaiting: boolean): void {
    const { waiting } = this.#port;
    clearTimeout(waiting.get(this));
    waiting.delete(this);
    if (!isWaiting || this.#hasEnded) return;
    const ms = this.#port.isClosed ? ABORT_GRACE_MS : HTTP_IDLE.ms;
    waiting.set(this, setTimeout(() => this.socket.close(), ms));
    if (waiting.size <= HTTP_IDLE.connections) return;
    const [oldest] = waiting.keys();
    oldest.leave();
    oldest.socket.close();
  }
}
