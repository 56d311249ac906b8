/** From the `tls` option to PEM that every runtime takes. No error quotes the text, since it may be a key. */
import { certificatesIn, hasPassphrase, privateKeyIn } from "../../codec/pem.ts";
import { crypto } from "./modules.ts";

/** A runtime passes over what it cannot read, and then blames the server's certificate. */
export function authoritiesOf(option: string, caCerts: unknown): string[] {
  if (!Array.isArray(caCerts)) throw new TypeError(`tls.${option} must be an array of PEM texts`);
  return caCerts.map((pem, index) => {
    const name = `authority ${option}[${index}]`;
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
  const fault = mismatchOf(cert, key);
  if (fault) throw new TypeError(`cannot use the TLS cert and key: ${fault}`);
  return { cert, key };
}

function checkPem(name: string, pem: unknown): string {
  if (typeof pem === "string" && pem.includes("-----BEGIN ")) return pem;
  throw new TypeError(`the TLS ${name} is not PEM text, which starts with "-----BEGIN"`);
}

function mismatchOf(cert: string, key: string): string | undefined {
  const { X509Certificate, createPrivateKey } = crypto();
  if (!certificatesIn(cert).every(isUsable)) return "a certificate is damaged";
  try {
    if (new X509Certificate(cert).checkPrivateKey(createPrivateKey(key))) return;
    return "the key is not that of the first certificate";
  } catch {
    return "the key is damaged";
  }
}

function isUsable(certificate: string): boolean {
  const { X509Certificate } = crypto();
  try {
    return Boolean(new X509Certificate(certificate));
  } catch {
    return false;
  }
}
