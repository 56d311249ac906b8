/** Which objects the `useToJSON` option applies to. */
import { kindOf } from "./realms.ts";

interface HasToJSON {
  toJSON(key: string): unknown;
}

/** `Date` and `Buffer` do not count, since CBOR carries them better than their JSON would. */
export function hasToJSON(value: object): value is HasToJSON {
  return typeof (value as HasToJSON).toJSON === "function" && !isDateOrBuffer(value);
}

function isDateOrBuffer(value: object): boolean {
  if (!ArrayBuffer.isView(value)) return value instanceof Date || kindOf(value) === "Date";
  // A browser has no global `Buffer`, but a bundle may bring its own.
  return "isBuffer" in value.constructor;
}

/** Calls `toJSON` as `JSON.stringify` does: with the key, and not again on what it returns. */
export function callToJSON(value: HasToJSON, key: string | number): unknown {
  const result = value.toJSON(String(key));
  if (typeof result !== "object" || result === null || !hasToJSON(result)) return result;
  if (!Object.prototype.propertyIsEnumerable.call(result, "toJSON")) return result;
  // `{ ...this }` copies an object literal's method along with its fields.
  const { toJSON: _, ...fields } = result;
  return fields;
}
