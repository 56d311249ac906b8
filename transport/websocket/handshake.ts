/** The HTTP exchange that opens a WebSocket (RFC 6455, section 4). */
import { count, messageOf, ProtocolError } from "../../errors.ts";
import { MAX_HTTP_HEAD_BYTES } from "../../limits.ts";
import { type Acceptor, type Link, UnavailableError } from "../link.ts";
import * as modules from "../node/modules.ts";
import { certificateDoubt } from "../tls_errors.ts";
import { isSecure, tryUrl } from "../urls.ts";
import type { Opening, WebSocketLink } from "./link.ts";
import {
  healthOf,
  NOT_A_WEBSOCKET,
  notFound,
  type Refusal,
  REFUSAL_HEADERS,
  refusalOf,
} from "./refusal.ts";

const KEY_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const UPGRADE = { upgrade: "websocket", connection: "Upgrade" };

const HINTS: Record<string, string> = {
  403: "; the server may not accept this origin",
  404: "; check the URL's path",
};

interface Head {
  firstLine: string;
  headers: Headers;
}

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
  link.opening = readHead(["HTTP/1."], (head) => {
    if (!head) return link.fail();
    const status = /^\S+ (\d{3})\b/.exec(head.firstLine)?.[1] ?? "with no status";
    if (status !== "101") {
      const Failure = status === "503" ? UnavailableError : Error;
      reject(
        new Failure(`the server answered HTTP ${status}, not a WebSocket${HINTS[status] ?? ""}`),
      );
    } else if (head.headers.get("sec-websocket-accept") !== answerTo(key)) {
      reject(new Error("the server's answer to the WebSocket key is wrong"));
    } else return resolve();
    link.fail();
  });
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

/** Has the link read a request for `url`, and answer it. `origins` comes from `parseOrigins`. */
export function acceptUpgrade(
  link: WebSocketLink,
  url: URL,
  { origins, healthPath }: { origins: string[]; healthPath?: string },
  acceptor: Acceptor,
): void {
  link.opening = readHead(["GET ", "HEAD "], (head) => {
    if (!head) return refuse(link, NOT_A_WEBSOCKET);
    const { firstLine, headers } = head;
    const [method, target] = firstLine.split(" ");
    const path = pathOfTarget(target);
    if (path === healthPath && !(path === url.pathname && headers.has("upgrade"))) {
      refuse(link, healthOf(acceptor), method);
    } else if (path !== url.pathname) refuse(link, notFound(path), method);
    else answerUpgrade(link, { method, target, headers }, origins, acceptor);
  });
}

/** Answers a request that has been read, and adds what it says to the link's `peer`. */
export function answerUpgrade(
  link: WebSocketLink,
  { method, target, headers }: { method: string; target: string; headers: Headers },
  origins: string[],
  acceptor: Acceptor,
): void {
  const { transport } = link.peer;
  const refusal = refusalOf({ method, headers }, transport === "wss", origins, acceptor);
  if (refusal) return refuse(link, refusal, method);
  const host = tryUrl(`${transport}://${headers.get("host") ?? ""}`)?.host ?? "unknown";
  Object.assign(link.peer, { headers, url: `${transport}://${host}${target}` });
  link.writeHead(headOf("HTTP/1.1 101 Switching Protocols", {
    ...UPGRADE,
    "sec-websocket-accept": answerTo(headers.get("sec-websocket-key")!),
  }));
}

export function pathOfTarget(target: string): string {
  return target.split("?", 1)[0];
}

export function responseOf({ status, statusText, text }: Refusal, method = "GET"): string {
  const headers = { ...REFUSAL_HEADERS, "content-length": `${text.length}`, connection: "close" };
  return headOf(`HTTP/1.1 ${status} ${statusText}`, headers) + (method === "HEAD" ? "" : text);
}

function refuse(link: WebSocketLink, refusal: Refusal, method?: string): void {
  const { status, cause } = refusal;
  link.refuse(
    responseOf(refusal, method),
    cause ? new ProtocolError(`HTTP ${status}: ${cause}`) : new Error("it was a health check"),
  );
}

/** `onHead` gets nothing as soon as it is clear that no head with one of these starts is coming. */
function readHead(starts: string[], onHead: (head?: Head) => void): Opening {
  // One byte is one character, as in `Headers`.
  let text = "";
  return (bytes) => {
    const start = text.length;
    text += String.fromCharCode(...bytes.subarray(0, MAX_HTTP_HEAD_BYTES - start));
    if (!starts.some((prefix) => prefix.startsWith(text.slice(0, prefix.length)))) {
      return void onHead();
    }
    const end = text.indexOf("\r\n\r\n", start - 3);
    if (end < 0 && text.length < MAX_HTTP_HEAD_BYTES) return;
    if (end < 0) throw new ProtocolError(`the HTTP headers are over ${count(text.length)} bytes`);
    onHead(parseHead(text.slice(0, end)));
    return bytes.subarray(end + 4 - start);
  };
}

function parseHead(text: string): Head | undefined {
  const [firstLine, ...lines] = text.split("\r\n");
  const headers = new Headers();
  for (const line of lines) {
    const colon = line.indexOf(":");
    if (colon < 0) return;
    try {
      headers.append(line.slice(0, colon), line.slice(colon + 1));
    } catch {
      // The runtime's error would quote the header, which may be a cookie.
      return;
    }
  }
  return { firstLine, headers };
}

function headOf(firstLine: string, headers: Record<string, string>): string {
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}`);
  return [firstLine, ...lines, "", ""].join("\r\n");
}

function answerTo(key: string): string {
  return modules.crypto().createHash("sha1").update(key + KEY_SUFFIX).digest("base64");
}
