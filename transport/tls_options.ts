/**
 * Refuses the keys by which other libraries demand or check a certificate. Ignoring one would let in
 * a peer that the program meant to keep out. Any other key is ignored, so that one object can serve
 * both sides, and other libraries too.
 */
import type { Side, TransportOptions } from "./link.ts";
import { isSecure } from "./urls.ts";

// These are matched in any case, and with or without _ and -.
const DEMANDS_CLIENT_CERTIFICATE =
  /^((request|require|verify)(client|peer)?cert(ificate)?s?|(require|verify|need|want)client(auth)?|client(ca(cert|file)?s?|auth(entication|type)?|certrequired|verify)|mtls|mutual(tls|auth)?)$/;
const CHECKS_MORE =
  /^(checkserveridentity|verifypeercertificate|crls?(file)?|pins?|pinned\w+|(cert)?fingerprints?(256|512)?)$/;
/** A client always does what these ask, and a server does with `clientCaCerts`. */
const VERIFIES_PEER = /^(rejectunauthorized|verify(peer|mode)?)$/;
const NAMES_AUTHORITY = /^(ca|cas|cacert|cafile|rootcas)$/;
const OFF: unknown[] = [undefined, null, false, 0, "", "none", "off"];

/** Throws a `TypeError` if the URL is for TLS, and `tls` asks for a check that is not made. */
export function checkTlsOptions(url: URL, { tls }: TransportOptions, side: Side): void {
  if (!tls || !isSecure(url)) return;
  for (const key in tls) {
    if (key === "clientCaCerts" || OFF.includes(Reflect.get(tls, key))) continue;
    const fault = faultOf(key.toLowerCase().replace(/[_-]/g, ""), tls, side);
    if (fault) throw new TypeError(`tls.${key} is not supported: ${fault}`);
  }
}

function faultOf(
  name: string,
  tls: NonNullable<TransportOptions["tls"]>,
  side: Side,
): string | undefined {
  // In an object that has the other side's option too, a key may be meant for that side.
  const forServer = side === "server" && !tls.caCerts && !tls.clientCaCerts;
  if (DEMANDS_CLIENT_CERTIFICATE.test(name) || (forServer && VERIFIES_PEER.test(name))) {
    return "a server demands a client's certificate with tls.clientCaCerts, an array of PEM texts";
  }
  if (CHECKS_MORE.test(name)) {
    return "a server's certificate is checked only for its authority, its dates and the URL's host";
  }
  if (side === "client" && !tls.key && !tls.caCerts && NAMES_AUTHORITY.test(name)) {
    return "put the authority's PEM text in the array tls.caCerts, which adds to the usual ones";
  }
}
