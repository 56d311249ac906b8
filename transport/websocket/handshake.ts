/**
 * The HTTP exchange that opens a WebSocket (RFC 6455, section 4). Each side resolves to the bytes
 * that it read past the end of the exchange.
 */
import { count, messageOf, ProtocolError } from "../../errors.ts";
import { MAX_HTTP_HEAD_BYTES } from "../../limits.ts";
import { type Acceptor, type Link, UnavailableError, writeAll } from "../link.ts";
import { certificateDoubt } from "../tls_errors.ts";
import { isSecure, tryUrl } from "../urls.ts";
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
  rest: Uint8Array;
}

export async function requestUpgrade(socket: Link, url: URL, added?: Headers): Promise<Uint8Array> {
  const hungUp = (cause?: unknown): never => {
    const detail = cause === undefined ? "" : ` (${messageOf(cause)})`;
    const doubt = isSecure(url) ? `; ${certificateDoubt(socket)}?` : "";
    throw new Error(`the server hung up or does not speak WebSocket${detail}${doubt}`, { cause });
  };
  const key = toBase64(crypto.getRandomValues(new Uint8Array(16)));
  await writeHead(socket, `GET ${url.pathname}${url.search} HTTP/1.1`, {
    host: url.host,
    ...Object.fromEntries(added ?? []),
    ...UPGRADE,
    "sec-websocket-version": "13",
    "sec-websocket-key": key,
  }).catch(hungUp);
  const head = await readHead(socket, ["HTTP/1."]).catch(hungUp);
  if (!head) return hungUp();
  const status = /^\S+ (\d{3})\b/.exec(head.firstLine)?.[1] ?? "with no status";
  if (status !== "101") {
    const Failure = status === "503" ? UnavailableError : Error;
    throw new Failure(`the server answered HTTP ${status}, not a WebSocket${HINTS[status] ?? ""}`);
  }
  if (head.headers.get("sec-websocket-accept") !== await answerTo(key)) {
    throw new Error("the server's answer to the WebSocket key is wrong");
  }
  return head.rest;
}

/** Reads a request for `url`, and answers it. `origins` comes from `parseOrigins`. */
export async function acceptUpgrade(
  socket: Link,
  url: URL,
  { origins, healthPath }: { origins: string[]; healthPath?: string },
  acceptor: Acceptor,
): Promise<Uint8Array> {
  const head = await readHead(socket, ["GET ", "HEAD "]);
  if (head === undefined) throw new Error("the peer hung up before it had made a request");
  if (!head) return refuse(socket, NOT_A_WEBSOCKET);
  const { firstLine, headers, rest } = head;
  const [method, target] = firstLine.split(" ");
  const path = pathOfTarget(target);
  if (path === healthPath && !(path === url.pathname && headers.has("upgrade"))) {
    return refuse(socket, healthOf(acceptor), method);
  }
  if (path !== url.pathname) return refuse(socket, notFound(path), method);
  await answerUpgrade(socket, () => ({ method, target, headers }), origins, acceptor);
  return rest;
}

/** Answers a request that has been read, and adds what it says to the link's `peer`. */
export async function answerUpgrade(
  socket: Link,
  readRequest: () => { method: string; target: string; headers: Headers },
  origins: string[],
  acceptor: Acceptor,
): Promise<void> {
  const { method, target, headers } = readRequest();
  const { transport } = socket.peer;
  const refusal = refusalOf({ method, headers }, transport === "wss", origins, acceptor);
  if (refusal) return refuse(socket, refusal, method);
  const host = tryUrl(`${transport}://${headers.get("host") ?? ""}`)?.host ?? "unknown";
  Object.assign(socket.peer, { headers, url: `${transport}://${host}${target}` });
  await writeHead(socket, "HTTP/1.1 101 Switching Protocols", {
    ...UPGRADE,
    "sec-websocket-accept": await answerTo(headers.get("sec-websocket-key")!),
  });
}

export function pathOfTarget(target: string): string {
  return target.split("?", 1)[0];
}

export async function refuse(socket: Link, refusal: Refusal, method = "GET"): Promise<never> {
  const { status, statusText, text, cause } = refusal;
  const headers = { ...REFUSAL_HEADERS, "content-length": `${text.length}`, connection: "close" };
  await writeHead(
    socket,
    `HTTP/1.1 ${status} ${statusText}`,
    headers,
    method === "HEAD" ? "" : text,
  );
  throw cause ? new ProtocolError(`HTTP ${status}: ${cause}`) : new Error("it was a health check");
}

/**
 * Resolves to `null` as soon as it is clear that no head with one of these starts is coming, and to
 * `undefined` if the peer hangs up without a byte.
 */
async function readHead(socket: Link, starts: string[]): Promise<Head | null | undefined> {
  const buffer = new Uint8Array(MAX_HTTP_HEAD_BYTES);
  // One byte is one character, as in `Headers`.
  let text = "";
  let end = -1;
  while (end < 0) {
    const start = text.length;
    if (start === buffer.length) {
      throw new ProtocolError(`the HTTP headers are over ${count(start)} bytes`);
    }
    const length = await socket.read(buffer.subarray(start));
    if (length === null) return text ? null : undefined;
    text += String.fromCharCode(...buffer.subarray(start, start + length));
    if (!starts.some((prefix) => prefix.startsWith(text.slice(0, prefix.length)))) return null;
    end = text.indexOf("\r\n\r\n", start - 3);
  }
  const [firstLine, ...lines] = text.slice(0, end).split("\r\n");
  const headers = new Headers();
  for (const line of lines) {
    const colon = line.indexOf(":");
    if (colon < 0) return null;
    try {
      headers.append(line.slice(0, colon), line.slice(colon + 1));
    } catch {
      // The runtime's error would quote the header, which may be a cookie.
      return null;
    }
  }
  return { firstLine, headers, rest: buffer.slice(end + 4, text.length) };
}

function writeHead(
  socket: Link,
  firstLine: string,
  headers: Record<string, string>,
  body = "",
): Promise<void> {
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}`);
  const text = [firstLine, ...lines, "", body].join("\r\n");
  return writeAll(socket, Uint8Array.from(text, (character) => character.charCodeAt(0)));
}

async function answerTo(key: string): Promise<string> {
  const digest = await crypto.subtle.digest("SHA-1", new TextEncoder().encode(key + KEY_SUFFIX));
  return toBase64(new Uint8Array(digest));
}

function toBase64(bytes: Uint8Array): string {
  return btoa(String.fromCharCode(...bytes));
}
