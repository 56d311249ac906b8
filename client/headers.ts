import { isPlainObject } from "../endpoint/api/checks.ts";

/** Checks the `headers` option, or what it returned. No error shows a value, which may be a secret. */
export function toHeaders(fields: unknown): Headers | undefined {
  if (fields === undefined || fields instanceof Headers) return fields;
  if (!isPlainObject(fields)) {
    throw new TypeError("headers must be a plain object of names and text");
  }
  const headers = new Headers();
  for (const [name, value] of Object.entries(fields!)) {
    try {
      if (value !== undefined) headers.append(name, value);
    } catch {
      const fault = "has a line break or another character that HTTP forbids";
      throw new TypeError(`the header ${JSON.stringify(name)} ${fault}`);
    }
  }
  return headers;
}
