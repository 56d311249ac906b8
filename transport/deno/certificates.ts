/** From the `tls` option to PEM that Deno takes. No error quotes the text, since it may be a key. */
import { certificatesIn, hasPassphrase, privateKeyIn } from "../pem.ts";

/** Deno passes over what it cannot read, and then blames the server's certificate. */
export function authoritiesOf(caCerts: unknown): string[] {
  if (!Array.isArray(caCerts)) throw new TypeError("tls.caCerts must be an array of PEM texts");
  return caCerts.map((pem, index) => {
    const name = `authority caCerts[${index}]`;
    const certificates = certificatesIn(checkPem(name, pem));
    const usable = certificates.filter(isUsable);
    if (usable.length > 0) return usable.join("");
    const fault = certificates.length > 0
      ? "is damaged"
      : 'has no "-----BEGIN CERTIFICATE-----" block';
    throw new TypeError(`the TLS ${name} ${fault}`);
  });
}

export function keyPairOf(certPem: unknown, keyPem: unknown): { cert: string; key: string } {
  const cert = certificatesIn(checkPem("cert", certPem)).join("");
  const key = privateKeyIn(checkPem("key", keyPem));
  if (!cert) throw new TypeError('the TLS cert has no "-----BEGIN CERTIFICATE-----" block');
  if (!key) throw new TypeError('the TLS key has no "-----BEGIN PRIVATE KEY-----" block');
  if (hasPassphrase(key)) {
    throw new TypeError("the TLS key has a passphrase; remove it with openssl pkey");
  }
  return { cert, key };
}

function checkPem(name: string, pem: unknown): string {
  if (typeof pem === "string" && pem.includes("-----BEGIN ")) return pem;
  throw new TypeError(`the TLS ${name} is not PEM text, which starts with "-----BEGIN"`);
}

function isUsable(certificate: string): boolean {
  // An import would end up in browser bundles.
  const { X509Certificate } = process.getBuiltinModule("node:crypto");
  try {
    return Boolean(new X509Certificate(certificate));
  } catch {
    return false;
  }
}
