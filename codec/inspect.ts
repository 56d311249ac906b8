/** Decides whether a value can be carried. It counts exactly as the peer's `check.ts` does. */
import { count, EncodeError } from "../errors.ts";
import { MAX_BIGINT_BYTES, MAX_DEPTH, MAX_ITEMS } from "../limits.ts";
import { Tag } from "./cbor_x.ts";

const BIGNUM = 2n ** 64n;
const BIGINT_BOUND = 2n ** BigInt(8 * MAX_BIGINT_BYTES);
const SHOWN_STEPS = 8;

/** Why a value is refused. Each level adds its step to the path on the way out. */
interface Refusal {
  what: string;
  path: string[];
}

let items = 0;
let bytes = 0;

/** Throws `EncodeError`, or returns a number of bytes that the encoding is no shorter than. */
export function inspect(value: unknown): number {
  items = bytes = 0;
  const refusal = visit(value, 0);
  if (!refusal) return bytes;
  const { what, path } = refusal;
  const shown = path.slice(0, SHOWN_STEPS).join("") + (path.length > SHOWN_STEPS ? "…" : "");
  throw new EncodeError(`cannot send value${shown}: ${what}`);
}

/** How many items the value that was last inspected has. */
export function inspectedItems(): number {
  return items;
}

function refuse(what: string): Refusal {
  return { what, path: [] };
}

function within(refusal: Refusal, step: string): Refusal {
  refusal.path.unshift(step);
  return refusal;
}

function visit(value: unknown, depth: number): Refusal | undefined {
  if (++items > MAX_ITEMS) return tooManyItems();
  if (typeof value === "string") bytes += value.length;
  else if (typeof value === "object") return value === null ? undefined : visitObject(value, depth);
  else if (typeof value === "bigint") return visitBigint(value);
  else if (typeof value === "function" || typeof value === "symbol") {
    return refuse(`it is a ${typeof value}`);
  }
}

function tooManyItems(): Refusal {
  return refuse(
    `the message has over ${count(MAX_ITEMS)} items (split it, or use a typed array for numbers)`,
  );
}

function visitBigint(value: bigint): Refusal | undefined {
  if (value < BIGNUM && value > -BIGNUM) return;
  const magnitude = value < 0n ? -1n - value : value;
  if (magnitude >= BIGINT_BOUND) {
    return refuse(`it is a bigint of over ${count(MAX_BIGINT_BYTES)} bytes`);
  }
  items += Math.ceil(magnitude.toString(16).length / 2);
  if (items > MAX_ITEMS) return tooManyItems();
}

function visitObject(value: object, depth: number): Refusal | undefined {
  const plain = value.constructor === Object;
  if (!plain && !Array.isArray(value)) {
    if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) return visitBinary(value);
    if (value instanceof Date) return;
  }
  if (++depth > MAX_DEPTH) {
    return refuse(`it is nested over ${MAX_DEPTH} levels deep, or contains itself`);
  }
  if (plain) return visitFields(value, depth);
  if (Array.isArray(value)) return visitElements(value, depth);
  if (value instanceof Set) return visitElements([...value], depth);
  if (value.constructor === Map) return visitEntries(value as Map<unknown, unknown>, depth);
  return isRecord(value) ? visitFields(value, depth) : unsupported(value);
}

function visitBinary(value: ArrayBufferView | ArrayBuffer): Refusal | undefined {
  bytes += value.byteLength;
  if (kindOf(value) === "Float16Array") return unsupported(value);
}

/** Whether an object's own fields are all that there is to it. */
function isRecord(value: object): boolean {
  if (kindOf(value) !== "Object" || value instanceof Tag || value instanceof Error) return false;
  if (Symbol.iterator in value || Symbol.asyncIterator in value) return false;
  return Object.getPrototypeOf(value) === null || Object.keys(value).length > 0;
}

function kindOf(value: object): string {
  return Object.prototype.toString.call(value).slice(8, -1);
}

function unsupported(value: object): Refusal {
  const name = value.constructor?.name || kindOf(value);
  const advice = value instanceof Promise ? "await it first" : "send plain data instead";
  return refuse(`an instance of ${name} would not arrive whole (${advice})`);
}

function visitFields(value: object, depth: number): Refusal | undefined {
  const before = items;
  for (const key in value) {
    // V8 compiles this form of the test away inside `for…in`, and `Object.hasOwn` it does not.
    if (!Object.prototype.hasOwnProperty.call(value, key)) continue;
    items++;
    bytes += key.length;
    const refusal = visit((value as Record<string, unknown>)[key], depth);
    if (refusal) return within(refusal, `.${key.slice(0, 40)}`);
  }
  if (items === before && (Symbol.iterator in value || Symbol.asyncIterator in value)) {
    return refuse("an iterable would arrive empty (send an array instead)");
  }
}

function visitElements(value: unknown[], depth: number): Refusal | undefined {
  for (let index = 0; index < value.length; index++) {
    const refusal = visit(value[index], depth);
    if (refusal) return within(refusal, `[${index}]`);
  }
}

function visitEntries(value: Map<unknown, unknown>, depth: number): Refusal | undefined {
  let index = 0;
  for (const [key, entry] of value) {
    const refusal = visit(key, depth) ?? visit(entry, depth);
    if (refusal) return within(refusal, `[entry ${index}]`);
    index++;
  }
}
