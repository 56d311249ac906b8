/** Reads the URL of a Valkey server. No error repeats it, since it may hold a password. */
import { tidyPem } from "../../codec/pem.ts";
import { isIP } from "node:net";

export interface Address {
  /** The URL without its credentials. */
  name: string;
  host: string;
  port: number;
  tls?: { servername?: string; ca?: string[]; cert?: string; key?: string };
  username?: string;
  password?: string;
  database: number;
}

export function parseAddress(
  text: string | URL,
  tls?: { caCerts?: string[]; cert?: string; key?: string },
): Address {
  const url = URL.parse(text);
  if (!url?.hostname || !/^(valkey|redis)s?:$/.test(url.protocol) || url.search || url.hash) {
    throw new TypeError(
      "a Valkey URL looks like valkey://[user:password@]host[:port][/database], or starts with " +
        "valkeys://, redis:// or rediss:// (percent-encode any of / ? # % in the password)",
    );
  }
  if (!/^\/?\d*$/.test(url.pathname)) {
    throw new TypeError("the path of a Valkey URL must be a database number, such as /0");
  }
  const secure = url.protocol === "valkeys:" || url.protocol === "rediss:";
  // Other clients take `tls: {}` to mean "encrypt", so it must not pass for that here.
  if (tls && !secure) throw new TypeError("the tls option needs a valkeys:// or rediss:// URL");
  // One text will do as well as a list.
  const ca = tls?.caCerts && [tls.caCerts].flat().map((pem) => readPem("caCerts", pem));
  const own = tls?.cert || tls?.key
    ? { cert: readPem("cert", tls.cert), key: readPem("key", tls.key) }
    : {};
  const host = url.hostname.replace(/^\[|\]$/g, "");
  const port = Number(url.port || 6379);
  return {
    name: `${url.protocol}//${url.hostname}:${port}`,
    host,
    port,
    tls: secure ? { servername: isIP(host) ? undefined : host, ca, ...own } : undefined,
    username: decode(url.username),
    password: decode(url.password),
    database: Number(url.pathname.slice(1)),
  };
}

/** Another node, which is reached with the same credentials. */
export function addressAt(known: Address, host: string, port: number): Address {
  const scheme = known.name.slice(0, known.name.indexOf(":"));
  return {
    ...known,
    name: `${scheme}://${isIP(host) === 6 ? `[${host}]` : host}:${port}`,
    host,
    port,
    tls: known.tls && { ...known.tls, servername: isIP(host) ? undefined : host },
  };
}

/** The bytes of a file will do as well as its text. */
function readPem(name: string, pem: unknown): string {
  const text = pem instanceof Uint8Array ? new TextDecoder().decode(pem) : pem;
  if (typeof text === "string" && text.includes("-----BEGIN ")) return tidyPem(text);
  // The value stays out of the message, since it may be a key.
  throw new TypeError(`tls.${name} must hold PEM text, which starts with "-----BEGIN"`);
}

function decode(credential: string): string | undefined {
  try {
    return decodeURIComponent(credential) || undefined;
  } catch {
    throw new TypeError("write % as %25 in the user name and password of a Valkey URL");
  }
}
