/** Makes certificates for tests, so that none is checked in and no `openssl` is needed. */
import * as x509 from "npm:@peculiar/x509@1.14.0";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 86_400_000;

/** PEM text: `tls: { cert, key }` for a server, and `tls: { caCerts: [ca] }` for its clients. */
export interface Certificates {
  ca: string;
  cert: string;
  key: string;
}

/** A new authority, and a server certificate that it has signed for `hosts`. */
export async function makeCertificates(
  { hosts = ["localhost", "127.0.0.1"], expired = false, intermediate = false } = {},
): Promise<Certificates> {
  const makeKeys = () => crypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
  const daysFromNow = (days: number) => new Date(Date.now() + days * DAY_MS);
  const [caKeys, keys] = await Promise.all([makeKeys(), makeKeys()]);
  const name = `CN=Holdfast test authority ${crypto.randomUUID()}`;
  const ca = await x509.X509CertificateGenerator.create({
    subject: name,
    issuer: intermediate ? "CN=A root that nobody has" : name,
    publicKey: caKeys.publicKey,
    signingKey: (intermediate ? await makeKeys() : caKeys).privateKey,
    signingAlgorithm: ALGORITHM,
    notBefore: daysFromNow(-2),
    notAfter: daysFromNow(2),
    extensions: [
      new x509.BasicConstraintsExtension(true, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ],
  });
  const cert = await x509.X509CertificateGenerator.create({
    subject: `CN=${hosts[0]}`,
    issuer: ca.subject,
    publicKey: keys.publicKey,
    signingKey: caKeys.privateKey,
    signingAlgorithm: ALGORITHM,
    notBefore: daysFromNow(-2),
    notAfter: daysFromNow(expired ? -1 : 2),
    extensions: [
      new x509.SubjectAlternativeNameExtension(
        hosts.map((value) => ({
          type: /^[\d.]+$|:/.test(value) ? "ip" as const : "dns" as const,
          value,
        })),
      ),
    ],
  });
  const key = await crypto.subtle.exportKey("pkcs8", keys.privateKey);
  return {
    ca: ca.toString("pem"),
    cert: cert.toString("pem"),
    key: x509.PemConverter.encode(key, "PRIVATE KEY"),
  };
}
