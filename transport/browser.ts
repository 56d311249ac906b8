import { dialHttp } from "./http/client_link.ts";
import { dialEither } from "./http/fallback.ts";
import { takePlace } from "./http/places.ts";
import type { Transport } from "./link.ts";
import { page, pageReturn } from "./page.ts";
import type { Platform } from "./platform.ts";
import { dialBuiltinWebSocket } from "./websocket/builtin.ts";

const webSocket: Transport = {
  async dial(url, { headers, transports }, signal) {
    if (headers) throw new TypeError("a browser cannot send headers; use credentials or a cookie");
    // An open socket would keep the page out of the back/forward cache.
    if (pageReturn) await pageReturn;
    // What has no location is no browser, and shares its connections with no other tab.
    const client = { fetch: fetch.bind(globalThis), takePlace: globalThis.location && takePlace };
    return await dialEither(
      {
        websocket: (signal, reached) => (reached(), dialBuiltinWebSocket(url, signal)),
        http: (signal, reached) => (reached(), dialHttp(url, undefined, signal, client)),
      },
      transports,
      signal,
    );
  },
  listen: cannotServe,
};
let waiting: (() => void)[] = [];

/** A runtime that has only the Web's APIs, and so can dial a WebSocket or HTTP and nothing else. */
export const platform: Platform = {
  transports: { "ws:": webSocket, "wss:": webSocket },
  attach: cannotServe,
  atEndOfTurn: inNextTask,
  afterIo: inNextTask,
  keepsClientsApart: !globalThis.location,
  page: "onpagehide" in globalThis ? page : undefined,
  watchOnline(callback) {
    // React Native has no such event.
    globalThis.addEventListener?.("online", callback);
    return () => globalThis.removeEventListener?.("online", callback);
  },
};

function inNextTask(callback: () => void): void {
  // Only a browser delays a timer, and workerd may have no `MessageChannel`.
  if (!globalThis.location) return void setTimeout(callback);
  if (waiting.push(callback) > 1) return;
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = () => {
    port1.close();
    const due = waiting;
    waiting = [];
    for (const callback of due) callback();
  };
  port2.postMessage(0);
}

function cannotServe(): never {
  throw new TypeError("a server needs Deno, Node or Bun, and a bundle that is not for browsers");
}
