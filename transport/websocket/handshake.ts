/** The HTTP exchange that opens a WebSocket (RFC 6455, section 4). */
import { messageOf, ProtocolError } from "../../errors.ts";
import { headOf, headReader, RESPONSE_START, urlOfRequest } from "../http/head.ts";
import { type Refusal, REFUSAL_HEADERS, refusalOf } from "../http/refusal.ts";
import { clientAddress, type Rules } from "../http/rules.ts";
import { type Link, UnavailableError } from "../link.ts";
import * as modules from "../node/modules.ts";
import { certificateDoubt } from "../tls_errors.ts";
import { isSecure } from "../urls.ts";
import type { WebSocketLink } from "./link.ts";

const KEY_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const UPGRADE = { upgrade: "websocket", connection: "Upgrade" };

const NOT_HTTP = "the server does not speak WebSocket or HTTP";
const HINTS: Record<string, string> = {
  403: "; the server may not accept this origin",
  404: "; check the URL's path",
};

/** `socket` is the link beneath. */
export function requestUpgrade(
  link: WebSocketLink,
  socket: Link,
  url: URL,
  added?: Headers,
): Promise<void> {
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  const hungUp = (cause?: unknown): void => {
    const detail = cause === undefined ? "" : ` (${messageOf(cause)})`;
    const doubt = isSecure(url) ? `; ${certificateDoubt(socket)}?` : "";
    reject(new Error(`the server hung up or does not speak WebSocket${detail}${doubt}`, { cause }));
  };
  const key = modules.crypto().randomBytes(16).toString("base64");
  let readHead = headReader(RESPONSE_START);
  link.opening = (bytes) => {
    for (let read; (read = readHead(bytes));) {
      const [head, rest] = read;
      if (!head) return void (reject(new ProtocolError(NOT_HTTP)), link.fail());
      const status = /^\S+ (\d{3})\b/.exec(head.firstLine)?.[1] ?? "with no status";
      if (status === "101" || !status.startsWith("1")) {
        const fault = faultOf(status, head.headers, key);
        if (fault) return void (reject(fault), link.fail());
        resolve();
        return rest;
      }
      // A proxy may send interim responses first.
      [readHead, bytes] = [headReader(RESPONSE_START), rest];
    }
  };
  const received = (): void => link.fail(new Error("it sent data before the client had sent any"));
  link.start({ received, drained() {}, writeFailed: hungUp, ended: hungUp });
  link.writeHead(headOf(`GET ${url.pathname}${url.search} HTTP/1.1`, {
    host: url.host,
    ...Object.fromEntries(added ?? []),
    ...UPGRADE,
    "sec-websocket-version": "13",
    "sec-websocket-key": key,
  }));
  return promise;
}

/** Answers a request that has been read, and adds what it says to the link's `peer`. */
export function answerUpgrade(
  link: WebSocketLink,
  { method, target, headers }: { method: string; target: string; headers: Headers },
  rules: Rules,
): void {
  const { transport, address } = link.peer;
  Object.assign(link.peer, { address: clientAddress(address, headers, rules) });
  const refusal = refusalOf({ method, headers }, transport === "wss", rules);
  if (refusal) return refuse(link, refusal, method);
  Object.assign(link.peer, { headers, url: urlOfRequest(transport, headers, target) });
  link.writeHead(headOf("HTTP/1.1 101 Switching Protocols", {
    ...UPGRADE,
    "sec-websocket-accept": answerTo(headers.get("sec-websocket-key")!),
  }));
}

export function responseOf({ status, statusText, text }: Refusal, method = "GET"): string {
  const fields = {
    ...REFUSAL_HEADERS,
    "content-length": `${text.length}`,
    date: new Date().toUTCString(),
    // RFC 9110 has a 426 name what it wants.
    ...status === 426 ? { ...UPGRADE, connection: "Upgrade, close" } : { connection: "close" },
  };
  return headOf(`HTTP/1.1 ${status} ${statusText}`, fields) + (method === "HEAD" ? "" : text);
}

function faultOf(status: string, headers: Headers, key: string): Error | undefined {
  if (status !== "101") {
    const Failure = status === "503" ? UnavailableError : Error;
    return new Failure(`the server answered HTTP ${status}, not a WebSocket${HINTS[status] ?? ""}`);
  }
  if (headers.get("sec-websocket-accept") !== answerTo(key)) {
    return new Error("the server's answer to the WebSocket key is wrong");
  }
  if (!headers.get("sec-websocket-extensions")) return;
  return new Error("the server chose a WebSocket extension that was not offered");
}

export function refuse(link: WebSocketLink, refusal: Refusal, method?: string): void {
  const { status, cause } = refusal;
  link.refuse(
    responseOf(refusal, method),
    cause ? new ProtocolError(`HTTP ${status}: ${cause}`) : new Error("it was a health check"),
  );
}

function answerTo(key: string): string {
  return modules.crypto().createHash("sha1").update(key + KEY_SUFFIX).digest("base64");
}
