/** Serves the demo page. Its files are imports, so an installed or compiled command has them. */
import { once } from "node:events";
import * as http from "node:http";
import * as https from "node:https";
import type { AddressInfo } from "node:net";
import type { ServeOptions, Server } from "../mod.ts";
import { boundUrl, endpointOf, showUrl } from "../transport/urls.ts";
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
export async function servePage(
  server: Server,
  socketUrl: string,
  tls: ServeOptions["tls"],
): Promise<Page> {
  const url = URL.parse(socketUrl);
  if (!url) throw new TypeError(`"${showUrl(socketUrl)}" is not a valid URL`);
  const answer: http.RequestListener = (request, response) => {
    const [path] = request.url!.split("?");
    const file = path === url.pathname ? PAGE : FILES.get(path);
    response.writeHead(file ? 200 : 404, {
      "content-type": `${file?.type ?? "text/plain"}; charset=utf-8`,
      "content-security-policy": "default-src 'self'; img-src data:",
      "cache-control": "no-cache",
    }).end(file?.body ?? `The page is at ${url.pathname}\n`);
  };
  const site = url.protocol === "wss:"
    ? https.createServer(tls!, answer)
    : http.createServer(answer);
  const { hostname, port } = endpointOf(url);
  server.attach(site, { path: url.pathname });
  await once(site.listen(port, hostname), "listening");
  const bound = boundUrl(url, site.address() as AddressInfo);
  return {
    url: bound.replace(/^ws/, "http"),
    socketUrl: bound,
    // Not awaited, because an open tab can hold a shutdown up.
    [Symbol.dispose]: () => void site.close(),
  };
}
