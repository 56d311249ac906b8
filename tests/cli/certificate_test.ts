import assert from "node:assert/strict";
import { createPrivateKey } from "node:crypto";
import { writeFileSync } from "node:fs";
import { makeCertificates } from "../support/certificates.ts";
import { holdfast } from "../support/cli.ts";
import { ca, cert, key, tempFolder } from "../support/transports.ts";

const other = await makeCertificates();

function folderWith(files) {
  const folder = tempFolder();
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(`${folder.path}/${name}`, text);
  }
  return folder;
}

Deno.test("one file may hold the key and the chain, as pasted and saved on Windows", async () => {
  const saved = (...parts) => `\ufeff${parts.join("\n").replaceAll("\n", " \r\n")}`;
  using folder = folderWith({ both: saved(key, cert, ca), cas: saved("# Ours", other.ca, ca) });
  const cwd = folder.path;
  const flags = ["--cert", "both", "--key", "both"];
  await using listener = holdfast(["listen", "tls://127.0.0.1:0", ...flags], { cwd });
  await using client = holdfast(["connect", await listener.url(), "--ca", "cas"], {
    input: "hello",
    cwd,
  });
  assert.equal((await client.done).code, 0, (await client.done).stderr);
  assert.equal((await listener.done).stdout, "hello");
});

const encrypted = createPrivateKey(key)
  .export({ type: "pkcs8", format: "pem", cipher: "aes-256-cbc", passphrase: "sesame" });
for (
  const [fault, files, cause] of [
    ["a key with a passphrase", { cert, key: encrypted }, /--key key has a passphrase/],
    ["a certificate in place of the key", { cert, key: cert }, /--key key is not a PEM private/],
    ["another certificate's key", { cert, key: other.key }, /not the key of the first certif/],
    [
      "a damaged chain",
      { cert: `${cert}\n${ca.replace(/\n.*\n/, "\n")}`, key },
      /certificate 2 in --cert cert is damaged/,
    ],
  ]
) {
  Deno.test(`${fault} exits 2 and names the file`, async () => {
    using folder = folderWith(files);
    const args = ["demo", "server", "wss://127.0.0.1:0", "--cert", "cert", "--key", "key"];
    await using server = holdfast(args, { cwd: folder.path });
    const { code, stderr } = await server.done;
    assert.match(stderr, cause);
    assert.equal(code, 2);
  });
}
