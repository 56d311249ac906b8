import { encode, Encoded } from "../../codec/encode.ts";
import type { Settings } from "../api/settings.ts";

/** Runs `beforeSend` and encodes a message that has no one session to go to yet. */
export function encodeMessage(
  { beforeSend, maxMessageBytes, useToJSON }: Settings,
  value: unknown,
  channel: string,
): Encoded {
  const sent = beforeSend ? beforeSend(value, { channel }) : value;
  return new Encoded(encode(sent, maxMessageBytes, useToJSON));
}
