/**
 * A URL as errors and logs may show it: with no user, password, query or fragment. It takes any
 * text, because a URL is most often shown when it is mistyped.
 */
export function showUrl(text: string | URL): string {
  const url = URL.parse(String(text));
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
