import { DECODED_BYTES, MIN_WEIGHED_ITEMS } from "../../server_limits.ts";

/** About what a decoded value of this many items takes in memory, besides its encoded size. */
export function decodedBytes(value: unknown, items: number): number {
  return items < MIN_WEIGHED_ITEMS ? items * DECODED_BYTES.object : weigh(value);
}

function weigh(value: unknown): number {
  if (typeof value === "string") return DECODED_BYTES.string;
  if (typeof value !== "object" || value === null) return DECODED_BYTES.number;
  if (ArrayBuffer.isView(value) || value instanceof Date) return DECODED_BYTES.builtIn;
  const isCollection = value instanceof Map || value instanceof Set;
  let bytes = isCollection ? DECODED_BYTES.builtIn : DECODED_BYTES.object;
  if (isCollection || Array.isArray(value)) {
    for (const member of value) bytes += weigh(member);
  } else {
    for (const member of Object.values(value)) bytes += DECODED_BYTES.key + weigh(member);
  }
  return bytes;
}
