/** Reads URLs, and shows them. */

/** `URL.parse`, which Safari has only from version 18. */
export function tryUrl(text: string | URL, base?: string): URL | undefined {
  return URL.canParse(text, base) ? new URL(text, base) : undefined;
}

export function isSecure({ protocol }: URL): boolean {
  return protocol === "tls:" || protocol === "wss:";
}

/** A URL's host and port as sockets take them: an IPv6 address loses its brackets. */
export function endpointOf(url: URL): { hostname: string; port: number } {
  // Only WebSocket URLs may be without a port, and the parser drops their default one.
  const port = Number(url.port || (url.protocol === "wss:" ? 443 : 80));
  return { hostname: url.hostname.replace(/^\[|\]$/g, ""), port };
}

/** The file that a `unix://` URL names. */
export function pathOf(url: URL): string {
  return decodeURIComponent(url.pathname);
}

export function boundUrl(url: URL, { port }: { port: number }): string {
  const bound = new URL(url);
  bound.port = String(port);
  return bound.href;
}

export function hostAndPort({ hostname, port }: { hostname: string; port: number }): string {
  return hostname.includes(":") ? `[${hostname}]:${port}` : `${hostname}:${port}`;
}

/**
 * A URL as errors and logs may show it: with no user, password, query or fragment. It takes any
 * text, because a URL is most often shown when it is mistyped.
 */
export function showUrl(text: string | URL): string {
  const url = tryUrl(String(text));
  if (url?.host && !mayHavePassword(url)) return `${url.protocol}//${url.host}${url.pathname}`;
  const [, scheme = "", rest] = /^(\s*[a-z][a-z\d+.-]*:\/\/)?(.*)$/is.exec(String(text))!;
  const [beforeQuery] = rest.split(/[?#]/, 1);
  const at = rest.lastIndexOf("@");
  const isPath = /^\/(?!\/)[^:]*$/.test(beforeQuery);
  if (at < 0 || isPath) return scheme + beforeQuery;
  // If the @ comes after a ?, either side of it may be the secret, and nothing is left.
  return `${scheme}…${beforeQuery.slice(at)}`;
}

/** A password that has a raw / or ? in it can parse as a port and a path or a query. */
function mayHavePassword({ username, password, pathname, search, hash }: URL): boolean {
  return Boolean(username || password) || /[^/]@/.test(pathname) || /^[^=]*@/.test(search + hash);
}
