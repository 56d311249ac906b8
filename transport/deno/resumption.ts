/**
 * Deno's `node:tls` servers resume each other's TLS sessions, and then check no certificate. So a
 * client that another server trusts, or that this one used to, has to be checked again.
 */
import type { X509Certificate } from "node:crypto";
import type { TLSSocket } from "node:tls";
import { certificatesIn } from "../../codec/pem.ts";
import { crypto } from "../node/modules.ts";

const MAX_CHAIN_LENGTH = 8;

/** Whether the chain that the client once showed leads to one of these authorities. */
export function isStillTrusted(socket: TLSSocket, authorities: string[]): boolean {
  const { X509Certificate } = crypto();
  const trusted = authorities.flatMap(certificatesIn).map((pem) => new X509Certificate(pem));
  let shown = socket.getPeerCertificate(true);
  for (let length = 0; shown?.raw && length < MAX_CHAIN_LENGTH; length++) {
    const certificate = new X509Certificate(shown.raw);
    if (Date.parse(certificate.validTo) < Date.now()) return false;
    if (trusted.some((authority) => signed(authority, certificate))) return true;
    shown = shown.issuerCertificate;
    const issuer = shown?.raw && new X509Certificate(shown.raw);
    if (!issuer?.ca || !signed(issuer, certificate)) return false;
  }
  return false;
}

function signed(issuer: X509Certificate, certificate: X509Certificate): boolean {
  try {
    return certificate.issuer === issuer.subject && certificate.verify(issuer.publicKey);
  } catch {
    // A key of a kind that Deno cannot check vouches for nothing.
    return false;
  }
}
