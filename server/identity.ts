/** Who a client is: what `authenticate` returned, as a resume has to match it. */
import { decode } from "../codec/decode.ts";
import { encode } from "../codec/encode.ts";
import { hasToJSON } from "../codec/to_json.ts";
import { EncodeError, messageOf } from "../errors.ts";
import { isPlainObject } from "../endpoint/api/checks.ts";
import * as modules from "../transport/node/modules.ts";

const NO_IDENTITY = encode(undefined);

/** `true` stands for no identity. So does a falsy value in a store, which version 0.1.0 let in. */
export function identityOf(result: unknown): unknown {
  return result && result !== true ? result : undefined;
}

/** Ignores `toJSON`: the bytes never leave the server, and a hidden field may tell two users apart. */
export function encodeIdentity(identity: unknown): Uint8Array {
  if (identity === undefined) return NO_IDENTITY;
  try {
    return encode(identity, Infinity, false);
  } catch (cause) {
    throw new EncodeError(
      `authenticate must return plain data, to compare at a resume: ${messageOf(cause)}`,
      { cause },
    );
  }
}

/** What the parts of an identity that have a `toJSON` give, each with its place in `partsOf`. */
export type JSONForms = [place: number, form: Uint8Array][];

/** A store keeps these beside the fields, so that what a `toJSON` hides stays hidden after a restart. */
export function jsonFormsOf(identity: unknown): JSONForms | undefined {
  const forms: JSONForms = [];
  partsOf(identity).forEach((part, place) => hasToJSON(part) && forms.push([place, encode(part)]));
  return forms.length > 0 ? forms : undefined;
}

export function decodeIdentity(bytes: Uint8Array | undefined, forms?: JSONForms): unknown {
  const identity = identityOf(bytes && decode(bytes));
  const parts = forms ? partsOf(identity) : [];
  for (const [place, form] of forms ?? []) {
    Object.defineProperty(parts[place], "toJSON", { value: () => decode(form) });
  }
  return identity;
}

/** The objects in a value, in an order that encoding keeps. */
function partsOf(value: unknown): object[] {
  if (typeof value !== "object" || value === null) return [];
  if (ArrayBuffer.isView(value)) return [value];
  const isCollection = value instanceof Map || value instanceof Set;
  return [value, ...(isCollection ? [...value.values()] : Object.values(value)).flatMap(partsOf)];
}

export function sameIdentity(a: Uint8Array, b: Uint8Array): boolean {
  return describe(decodeIdentity(a)) === describe(decodeIdentity(b));
}

/**
 * What a client may know of whom it is taken for: a word for its identity and one for its user, so
 * that either can change alone. It is `""` for a guest.
 */
export function tagOf(user: string | undefined, identityBytes: Uint8Array): string {
  const { createHash } = modules.crypto();
  const identity = decodeIdentity(identityBytes);
  return [identity !== undefined && `identity ${describe(identity)}`, user && `user ${user}`]
    .flatMap((text) =>
      text ? createHash("sha256").update(text).digest("base64url").slice(0, 16) : []
    )
    .join(" ");
}

/** Text that is equal for deeply equal values, whatever the order of their keys and members. */
function describe(value: unknown): string {
  const unordered = (items: Iterable<unknown>): string => Array.from(items, describe).sort().join();
  if (typeof value === "string") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(describe).join()}]`;
  if (value instanceof Set) return `Set(${unordered(value)})`;
  if (value instanceof Map) return `Map(${unordered(value)})`;
  return isPlainObject(value) ? `{${unordered(Object.entries(value!))}}` : `<${encode(value)}>`;
}
