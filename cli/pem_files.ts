/** Reads the files of `--ca`, `--cert` and `--key`, so that a fault names its flag and its file. */
import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { certificatesIn, hasPassphrase, privateKeyIn } from "../codec/pem.ts";
import { usageError } from "./arguments.ts";
import { messageOf } from "./failure.ts";

export function readAuthority(path: string): string {
  return readCertificates("ca", path).join("");
}

export function readKeyPair(certPath: string, keyPath: string): { cert: string; key: string } {
  const chain = readCertificates("cert", certPath);
  const key = privateKeyIn(readText("key", keyPath)) ?? "";
  if (hasPassphrase(key)) {
    throw usageError(`--key ${keyPath} has a passphrase; remove it with openssl pkey`);
  }
  let matches: boolean;
  try {
    matches = chain[0].checkPrivateKey(createPrivateKey(key));
  } catch {
    throw usageError(`--key ${keyPath} is not a PEM private key`);
  }
  if (!matches) {
    throw usageError(`--key ${keyPath} is not the key of the first certificate in ${certPath}`);
  }
  return { cert: chain.join(""), key };
}

function readCertificates(flag: string, path: string): X509Certificate[] {
  const blocks = certificatesIn(readText(flag, path));
  if (blocks.length === 0) throw usageError(`--${flag} ${path} is not a PEM certificate`);
  return blocks.map((block, index) => {
    try {
      return new X509Certificate(block);
    } catch {
      throw usageError(`certificate ${index + 1} in --${flag} ${path} is damaged`);
    }
  });
}

function readText(flag: string, path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    throw usageError(`cannot read --${flag} ${path}: ${messageOf(error)}`);
  }
}
