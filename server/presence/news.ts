/** What servers tell each other of presence. It travels as JSON. */
import * as modules from "../../transport/node/modules.ts";
import type { Data } from "./tally.ts";

export type DataText = [stamp: number, base64: string] | null;

export interface News {
  group: string;
  reset: boolean;
  joined: string[];
  left: string[];
  /** A server of an earlier release sends none. */
  data?: [user: string, data: DataText][];
}

/** A user who stays present for a time, because a session that has left its server may go on. */
export type Stay = [group: string, user: string, ms: number, data?: DataText];

export function toText(data: Data | undefined): DataText {
  return data ? [data.stamp, modules.buffer().Buffer.from(data.bytes).toString("base64")] : null;
}

export function fromText(text: DataText | undefined): Data | undefined {
  if (!text) return;
  return { stamp: text[0], bytes: new Uint8Array(modules.buffer().Buffer.from(text[1], "base64")) };
}
