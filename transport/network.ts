/** Picks the transport that a URL names. */
import type { Transport } from "./link.ts";
import { tcp } from "./tcp.ts";

const TRANSPORTS = new Map<string, Transport>([["tcp:", tcp]]);

/** Throws a `TypeError` that says what is wrong with the URL. */
export function parseUrl(text: string | URL): URL {
  const url = URL.parse(text);
  if (!url || !TRANSPORTS.has(url.protocol)) {
    const schemes = [...TRANSPORTS.keys()].map((scheme) => `${scheme}//`).join(", ");
    throw new TypeError(`"${text}" is not a valid URL that starts with ${schemes}`);
  }
  if (url.port === "") throw new TypeError(`"${text}" has no port (as in tcp://127.0.0.1:7000)`);
  return url;
}

/** Takes URLs that came from `parseUrl`. */
export const network: Transport = {
  dial: (url, options, signal) => TRANSPORTS.get(url.protocol)!.dial(url, options, signal),
  listen: (url, options, acceptor) => TRANSPORTS.get(url.protocol)!.listen(url, options, acceptor),
};
