/** Which HTTP requests may become links, and what the others are told. */
import type { Acceptor } from "../link.ts";
import { lists } from "./exchange.ts";
import { allowsOrigin } from "./origins.ts";
import type { Rules } from "./rules.ts";

/** An HTTP answer other than the upgrade. */
export interface Refusal {
  status: number;
  statusText: string;
  text: string;
  /** What the server's operator is told. Absent for a health check. */
  cause?: string;
}

export const REFUSAL_HEADERS = {
  "content-type": "text/plain; charset=utf-8",
  "cache-control": "no-store",
  "sec-websocket-version": "13",
};

export const NOT_A_WEBSOCKET: Refusal = {
  status: 426,
  statusText: "Upgrade Required",
  text: "This is a Holdfast endpoint. Connect to it with a ws:// or wss:// URL.\n",
  cause: "the request is not for a WebSocket; a proxy has to pass on Upgrade and Connection",
};

const DRAINING: Refusal = {
  status: 503,
  statusText: "Service Unavailable",
  text: "The server is shutting down.\n",
};

export function notFound(path: string): Refusal {
  return {
    status: 404,
    statusText: "Not Found",
    text: "There is no Holdfast endpoint at this path.\n",
    cause: `there is no endpoint at the path ${quote(path)}`,
  };
}

export function healthOf({ shutdown }: Acceptor): Refusal {
  return shutdown?.hasBegun ? DRAINING : { status: 200, statusText: "OK", text: "OK\n" };
}

/** Why this request may not become a WebSocket, if it may not. */
export function refusalOf(
  { method, headers }: { method: string; headers: Headers },
  secure: boolean,
  { origins, acceptor }: Rules,
): Refusal | undefined {
  const has = (name: string, token: string) => lists(headers.get(name), token);
  const asksForWebSocket = has("upgrade", "websocket") && has("connection", "upgrade") &&
    has("sec-websocket-version", "13") && headers.get("sec-websocket-key");
  const hasBody = headers.has("transfer-encoding") || Number(headers.get("content-length")) !== 0;
  if (method !== "GET" || !asksForWebSocket || hasBody) return NOT_A_WEBSOCKET;
  return originRefusal(headers, secure, origins) ?? shutdownRefusal(acceptor);
}

export function shutdownRefusal({ shutdown }: Acceptor): Refusal | undefined {
  return shutdown?.sendsElsewhere ? { ...DRAINING, cause: "it is shutting down" } : undefined;
}

export function originRefusal(
  headers: Headers,
  secure: boolean,
  origins: string[],
): Refusal | undefined {
  if (allowsOrigin(headers, secure, origins)) return;
  const [origin, host] = ["origin", "host"].map((name) => quote(headers.get(name) ?? ""));
  return {
    status: 403,
    statusText: "Forbidden",
    text: "Pages from this origin may not connect. The server's origins option admits them.\n",
    cause: `the page's Origin ${origin} is not in origins, and does not match the request's ` +
      `Host ${host}; a proxy has to pass on Host with its port`,
  };
}

/** The client chose this text, and it may go to a log. */
function quote(text: string): string {
  return JSON.stringify(text.slice(0, 100).replace(/[^ -~]/g, "?"));
}
