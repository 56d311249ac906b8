/** For drivers that carry only bytes: objects go through cbor-x, and bytes go as they are. */
import { Decoder, Encoder } from "npm:cbor-x@^1.6.9/index-no-eval";
import type { Message, Payload } from "../roles/messages.ts";

const PLAIN = { useRecords: false, mapsAsObjects: true, variableMapSize: true };
const encoder = new Encoder({ ...PLAIN });
const decoder = new Decoder({ ...PLAIN });

export function toBytes(message: Message): Uint8Array {
  return message instanceof Uint8Array ? message : encoder.encode(message);
}

export function fromBytes(bytes: Uint8Array, payload: Payload): Message {
  return payload === "object" ? decoder.decode(bytes) : bytes;
}
