import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";

export type Argument = string | number | Uint8Array;
export type Command = (string | Buffer)[];

/** Lua does not read "Infinity". */
export function finite(number: number): number {
  return Math.min(number, Number.MAX_SAFE_INTEGER);
}

/** What every script may use. */
const PRELUDE = `
local call = redis.call
local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end
-- A Valkey that is out of memory lets a script finish once it has written, even a deletion of nothing.
local function evenIfFull(hash) call('HDEL', hash, '') end
`;

/**
 * A script's last key never exists. Deleting it changes nothing, and fails on a replica, whose answer
 * would be from data that is old or gone. It comes last, so that a full Valkey still refuses to grow.
 */
function onPrimary(source: string): string {
  return `local reply = (function() ${source}\nend)()\ncall('UNLINK', KEYS[#KEYS])\nreturn reply`;
}

/** Lua source. Running it twice with the same arguments must do no more than running it once. */
export class Script {
  static readonly all: Script[] = [];
  readonly source: string;
  readonly digest: string;

  constructor(source: string) {
    this.source = PRELUDE + onPrimary(source);
    this.digest = createHash("sha1").update(this.source).digest("hex");
    Script.all.push(this);
  }

  /** The command that runs it, once Valkey has loaded it. */
  command(keys: string[], args: Argument[]): Command {
    const words: Command = ["EVALSHA", this.digest, `${keys.length}`, ...keys];
    for (const arg of args) {
      if (typeof arg !== "object") words.push(`${arg}`);
      else words.push(Buffer.from(arg.buffer, arg.byteOffset, arg.length));
    }
    return words;
  }
}
