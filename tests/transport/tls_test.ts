import assert from "node:assert/strict";
import { makeCertificates } from "../support/certificates.ts";
import { ca, cert, dial, freeUrl, key, listen, readToEnd } from "../support/transports.ts";

const other = await makeCertificates({ hosts: ["other.example"] });
const expired = await makeCertificates({ expired: true });

for (const scheme of ["tls", "wss"]) {
  for (
    const [what, tls, caCerts, cause] of [
      ["from an unknown authority", { cert, key }, undefined, /no trusted authority/],
      ["from another authority", { cert, key }, [other.ca], /no trusted authority/],
      ["for another host", other, [other.ca], /for another host.*other\.example/],
      ["that has expired", expired, [expired.ca], /has expired/],
    ]
  ) {
    Deno.test(`${scheme}: a certificate ${what} is refused, and the error says so`, async () => {
      await using listener = await listen(freeUrl(scheme), { tls });
      const serving = listener.next().then(readToEnd);
      await assert.rejects(dial(listener.url, { tls: { caCerts } }), cause);
      assert.equal(await serving, "");
    });
  }

  Deno.test(`${scheme}: a server without TLS is named as the cause`, async () => {
    await using listener = await listen(freeUrl("ws"));
    await assert.rejects(dial(listener.url.replace("ws", scheme)), /does not speak TLS/);
  });

  Deno.test(`${scheme}: a listener needs a certificate and its key, as PEM text`, async () => {
    const url = freeUrl(scheme);
    await assert.rejects(listen(url, {}), /needs the option tls: \{ cert, key \}/);
    await assert.rejects(listen(url, { tls: { cert: "cert.pem", key } }), /cert is not PEM text/);
    await assert.rejects(
      listen(url, { tls: { cert, key: other.key } }),
      /cannot use the TLS cert and key/,
    );
  });
}

Deno.test("an authority that is not PEM text is named as the cause", async () => {
  await using listener = await listen(freeUrl("tls"));
  await assert.rejects(dial(listener.url, { tls: { caCerts: ["ca.pem"] } }), /not PEM text/);
  await assert.rejects(dial(listener.url, { tls: { caCerts: ca } }), /must be an array/);
});

Deno.test("PEM text with Windows line endings works", async () => {
  const crlf = (pem) => pem.replaceAll("\n", "\r\n");
  await using listener = await listen(freeUrl("tls"), {
    tls: { cert: crlf(cert), key: crlf(key) },
  });
  const heard = listener.next().then(readToEnd);
  const link = await dial(listener.url, { tls: { caCerts: [crlf(ca)] } });
  await link.write(Uint8Array.of(65));
  link.close();
  assert.equal(await heard, "A");
});
