/** Finds the blocks in PEM text as people have it: pasted, indented, or saved on Windows. */

interface PemBlock {
  /** Such as `CERTIFICATE`. */
  label: string;
  /** The block alone, in the strict form that every parser takes. */
  text: string;
}

const COMMENT = /^[^\S\r\n]*#.*/gm;
const BLOCK = /-----BEGIN ([A-Z\d ]+)-----(.*?)(?=-----|$)/gs;
/** An environment variable often has its line breaks spelt out. */
const SPACE = /\s|\\[rn]/g;

function blocksIn(pem: string): PemBlock[] {
  return [...pem.replace(COMMENT, "").matchAll(BLOCK)].map(([, label, body]) => {
    const lines = body.replace(SPACE, "").match(/.{1,64}/g) ?? [];
    return {
      label,
      text: [`-----BEGIN ${label}-----`, ...lines, `-----END ${label}-----\n`].join("\n"),
    };
  });
}

/** All of its blocks, and nothing else. */
export function tidyPem(pem: string): string {
  return blocksIn(pem).map(({ text }) => text).join("");
}

/** In their order. They may still be damaged. */
export function certificatesIn(pem: string): string[] {
  return blocksIn(pem).filter(({ label }) => label === "CERTIFICATE").map(({ text }) => text);
}

export function privateKeyIn(pem: string): string | undefined {
  return blocksIn(pem).find(({ label }) => label.endsWith("PRIVATE KEY"))?.text;
}

/** Takes what `privateKeyIn` returned. */
export function hasPassphrase(key: string): boolean {
  return /BEGIN ENCRYPTED|Proc-Type:4,ENCRYPTED/.test(key);
}
