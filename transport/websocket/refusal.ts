/** Which HTTP requests may become links. */
import { allowsOrigin } from "./origins.ts";

/** An HTTP answer other than the upgrade. */
export interface Refusal {
  status: number;
  statusText: string;
  text: string;
}

export const REFUSAL_HEADERS = {
  "content-type": "text/plain; charset=utf-8",
  "sec-websocket-version": "13",
};

export const NOT_A_WEBSOCKET: Refusal = {
  status: 426,
  statusText: "Upgrade Required",
  text: "This is a Holdfast endpoint. Connect to it with a ws:// or wss:// URL.\n",
};

export const NOT_FOUND: Refusal = {
  status: 404,
  statusText: "Not Found",
  text: "There is no Holdfast endpoint at this path.\n",
};

const FOREIGN_ORIGIN: Refusal = {
  status: 403,
  statusText: "Forbidden",
  text: "Pages from this origin may not connect. The server's origins option admits them.\n",
};

/** Why a GET request with these headers may not become a link, if it may not. */
export function refusalOf(headers: Headers, secure: boolean, origins: string[]): Refusal | null {
  const lists = (name: string, token: string) =>
    headers.get(name)?.split(",").some((item) => item.trim().toLowerCase() === token);
  const asksForWebSocket = lists("upgrade", "websocket") && lists("connection", "upgrade") &&
    lists("sec-websocket-version", "13") && headers.get("sec-websocket-key");
  if (!asksForWebSocket) return NOT_A_WEBSOCKET;
  return allowsOrigin(headers, secure, origins) ? null : FOREIGN_ORIGIN;
}
