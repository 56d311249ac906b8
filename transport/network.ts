/** Checks URLs, and picks the transport that each names. */
import type { Transport } from "./link.ts";
import { platform } from "./this_platform.ts";
import { pathOf, showUrl, tryUrl } from "./urls.ts";

const SCHEMES = ["tcp:", "tls:", "unix:", "ws:", "wss:", "memory:"];

/** Like `parseUrl`. A client may also give the address as HTTP has it, or in a page only a path. */
export function parseClientUrl(text: string | URL): URL {
  const isPath = /^\s*\.{0,2}\//.test(String(text));
  const url = tryUrl(text, isPath ? globalThis.location?.href : undefined);
  return parseUrl(url && /^https?:$/.test(url.protocol) ? url.href.replace("http", "ws") : text);
}

/** Throws a `TypeError` that says what is wrong with the URL. */
export function parseUrl(text: string | URL): URL {
  const url = tryUrl(text);
  if (!url || !SCHEMES.includes(url.protocol)) {
    const schemes = SCHEMES.map((scheme) => `${scheme}//`).join(", ");
    throw new TypeError(`"${showUrl(text)}" is not a valid URL that starts with one of ${schemes}`);
  }
  if (url.username || url.password) {
    throw new TypeError(`"${showUrl(text)}" has a user or password; pass credentials instead`);
  }
  const fault = faultOf(url);
  if (fault) throw new TypeError(`"${showUrl(text)}" ${fault}`);
  return url;
}

function faultOf(url: URL): string | undefined {
  if (url.hash) return "has a # part, which no transport uses";
  if (url.protocol === "ws:" || url.protocol === "wss:") return;
  if (!platform.transports[url.protocol]) {
    return "needs Deno, Node or Bun; here only ws:// and wss:// work";
  }
  if (url.protocol === "memory:") {
    const isName = url.host && url.pathname.length <= 1 && !url.search;
    return isName ? undefined : "is not just a name (as in memory://test)";
  }
  if (url.protocol !== "unix:") {
    return url.port ? undefined : `has no port (as in ${url.protocol}//127.0.0.1:7000)`;
  }
  if (url.search) return "has a ? part (write a ? in a path as %3F)";
  if (url.host || !/^\/./.test(url.pathname)) {
    return "is not an absolute path (as in unix:///run/app.sock)";
  }
  try {
    pathOf(url);
  } catch {
    return "has a stray % (write it as %25)";
  }
}

/** Takes URLs that came from `parseUrl`. */
export const network: Transport = {
  async dial(url, options, signal) {
    return await platform.transports[url.protocol].dial(url, options, signal);
  },
  async listen(url, options, acceptor) {
    return await platform.transports[url.protocol].listen(url, options, acceptor);
  },
};
