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
      ["for another host", other, [other.ca], /for another host/],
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

async function assertLinks(url, serverTls, clientTls) {
  await using listener = await listen(url, { tls: serverTls });
  const heard = listener.next().then(readToEnd);
  const link = await dial(listener.url, { tls: clientTls });
  await link.write(Uint8Array.of(65));
  link.close();
  assert.equal(await heard, "A");
}

Deno.test("one tls object serves both sides", async () => {
  const shared = { cert, key, caCerts: [ca] };
  await assertLinks(freeUrl("tls"), shared, shared);
});

const SAVED = {
  "a byte order mark": (pem) => `\ufeff${pem}`,
  "Windows line endings": (pem) => pem.replaceAll("\n", "\r\n"),
  "indentation": (pem) => pem.replace(/^/gm, " \t"),
  "no final newline": (pem) => pem.trimEnd(),
  "text around it": (pem) => `Bag Attributes\n  name: é\n${pem}\nThat is all.`,
  "its line breaks spelt out": (pem) => pem.replaceAll("\n", "\\n"),
  "spaces for line breaks": (pem) => pem.replaceAll("\n", " "),
  "an old block commented out": (pem) => `${other.cert.replace(/^/gm, "# ")}\n${pem}`,
};

for (const [name, save] of Object.entries(SAVED)) {
  Deno.test(`PEM text with ${name} works`, async () => {
    const caCerts = [save(other.ca) + save(ca)];
    await assertLinks(freeUrl("tls"), { cert: save(cert), key: save(key) }, { caCerts });
  });
}

Deno.test("an entry of caCerts with no usable certificate is named, and not quoted", async () => {
  await using listener = await listen(freeUrl("tls"));
  const damaged = ca.replace(/\n.*\n/, "\n");
  for (const entry of [key, damaged, ca.slice(0, 200), ca.replace(/^/gm, "#"), ""]) {
    await assert.rejects(dial(listener.url, { tls: { caCerts: [ca, entry] } }), {
      name: "TypeError",
      message: /^the TLS authority caCerts\[1\] .{9,60}$/,
    });
  }
  await assertLinks(freeUrl("tls"), { cert, key }, { caCerts: [`${damaged}\n${ca}`] });
});
