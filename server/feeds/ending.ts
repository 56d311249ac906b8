/** How a feed ended, as its store keeps it: `null`, or an error's message, code and any data. */
import { decode } from "../../codec/decode.ts";
import { encode } from "../../codec/encode.ts";
import { RemoteError } from "../../errors.ts";
import type { Settings } from "../../endpoint/api/settings.ts";
import { fieldsOf, isDeliberate } from "../../endpoint/calls/failures.ts";
import type { Close } from "../../endpoint/channels/inbox.ts";

type Failure = [message: string, code?: string | number, data?: unknown];

export function encodeFeedEnding(
  error: unknown,
  { maxMessageBytes, useToJSON }: Settings,
): Uint8Array {
  if (error === undefined) return encode(null);
  const fields = isDeliberate(error) ? fieldsOf(error) : ["the feed's writer failed"];
  return encode(fields, maxMessageBytes, useToJSON);
}

export function decodeFeedEnding(bytes: Uint8Array): Close {
  const ending = decode(bytes) as Failure | null;
  if (!ending) return "done";
  const [message, code = "feed-failed", data] = ending;
  return { error: new RemoteError(message, code, { data }) };
}
