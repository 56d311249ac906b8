/**
 * Which web pages may connect. Any page can open a WebSocket to any server, with the visitor's
 * cookies, so the server has to check.
 */
import { showUrl, tryUrl } from "../urls.ts";

/** Throws a `TypeError` for an entry that could never match. */
export function parseOrigins(origins: readonly string[] = []): string[] {
  if (!Array.isArray(origins)) {
    throw new TypeError(`origins must be an array, not "${showUrl(String(origins))}"`);
  }
  return origins.map((text) => {
    if (text === "*" || text === "null") return text;
    const url = tryUrl(text);
    // A packaged app's may have no host, as in `file://`.
    const isWhole = url?.host || /^[^:]+:\/\/\/?$/.test(String(text).trim());
    if (!url || !isWhole || url.host.includes("*") || url.pathname.length > 1) {
      throw new TypeError(
        `"${showUrl(text)}" is not an origin (as in https://app.example.com) or "*"`,
      );
    }
    return originOf(url);
  });
}

/** `allowed` comes from `parseOrigins`. A request without an origin is not from a browser. */
export function allowsOrigin(headers: Headers, secure: boolean, allowed: string[]): boolean {
  const origin = headers.get("origin");
  if (origin === null || allowed.includes("*") || allowed.includes(origin)) return true;
  const page = tryUrl(origin);
  if (!page) return false;
  if (allowed.includes(originOf(page))) return true;
  // A plain request may come from an https page, through a proxy that has removed the TLS.
  if (page.protocol !== "https:" && (secure || page.protocol !== "http:")) return false;
  return tryUrl(`${page.protocol}//${headers.get("host") ?? ""}`)?.host === page.host;
}

/** `URL.origin` is "null" for the schemes of browser extensions and packaged apps. */
function originOf(url: URL): string {
  return `${url.protocol}//${url.host}`;
}
