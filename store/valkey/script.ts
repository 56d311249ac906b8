import type { Buffer } from "node:buffer";
import { createHash } from "node:crypto";

export type Argument = string | number | Buffer;

/** Lua source. Running it twice with the same arguments must do no more than running it once. */
export class Script {
  static readonly all: Script[] = [];
  readonly source: string;
  readonly digest: string;

  constructor(source: string) {
    this.source = source;
    this.digest = createHash("sha1").update(source).digest("hex");
    Script.all.push(this);
  }

  /** The command that runs it, once Valkey has loaded it. */
  command(keys: string[], args: Argument[]): (string | Buffer)[] {
    const words: (string | Buffer)[] = ["EVALSHA", this.digest, `${keys.length}`, ...keys];
    for (const arg of args) words.push(typeof arg === "number" ? `${arg}` : arg);
    return words;
  }
}
