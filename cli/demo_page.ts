/** Serves the demo page. Its files are imports, so an installed or compiled command has them. */
import type { ServeOptions, Server } from "../mod.ts";
import { showUrl } from "../transport/show_url.ts";
import script from "./page/bundle.js" with { type: "text" };
import html from "./page/index.html" with { type: "text" };
import style from "./page/style.css" with { type: "text" };

const FILES = new Map([
  ["/bundle.js", { type: "text/javascript", body: script }],
  ["/style.css", { type: "text/css", body: style }],
]);
const PAGE = { type: "text/html", body: html };

export interface Page extends Disposable {
  url: string;
  socketUrl: string;
}

/** Serves both the page and the server's WebSocket at the host, port and path of `socketUrl`. */
export function servePage(server: Server, socketUrl: string, tls: ServeOptions["tls"]): Page {
  const url = URL.parse(socketUrl);
  if (!url) throw new TypeError(`"${showUrl(socketUrl)}" is not a valid URL`);
  const secure = url.protocol === "wss:";
  const http = Deno.serve({
    hostname: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port || (secure ? 443 : 80)),
    ...secure ? tls : {},
    onListen() {},
  }, (request, info) => {
    const path = URL.parse(request.url)?.pathname ?? "";
    const file = path === url.pathname ? PAGE : FILES.get(path);
    if (!file) return new Response(`The page is at ${url.pathname}\n`, { status: 404 });
    if (file === PAGE && request.headers.has("upgrade")) return server.upgrade(request, info);
    return new Response(file.body, {
      headers: {
        "content-type": `${file.type}; charset=utf-8`,
        "content-security-policy": "default-src 'self'; img-src data:",
        "cache-control": "no-cache",
      },
    });
  });
  url.port = String(http.addr.port);
  return {
    url: url.href.replace(/^ws/, "http"),
    socketUrl: url.href,
    // Not awaited, because an open tab can hold a shutdown up.
    [Symbol.dispose]: () => void http.shutdown(),
  };
}
