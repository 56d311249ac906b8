/**
 * Decides whether a value can be carried, and what cbor-x is given for it. That is the value itself,
 * unless a part has to be replaced: an object from another realm, or one with a `toJSON`. Then the
 * containers above that part are copied. It counts as the peer's `check.ts` does.
 */
import { count, EncodeError } from "../errors.ts";
import { MAX_BIGINT_BYTES, MAX_DEPTH, MAX_ITEMS } from "../limits.ts";
import { Tag } from "./cbor_x.ts";
import { kindOf, localBuiltIn, localView } from "./realms.ts";
import { callToJSON, hasToJSON } from "./to_json.ts";

const BIGNUM = 2n ** 64n;
const BIGINT_BOUND = 2n ** BigInt(8 * MAX_BIGINT_BYTES);
const SHOWN_STEPS = 8;

/** Why a value is refused. Each level adds its step to the path on the way out. */
class Unsendable {
  readonly what: string;
  readonly path: string[] = [];

  constructor(what: string) {
    this.what = what;
  }
}

let items = 0;
let bytes = 0;
let usingToJSON = true;

/** Returns what to encode, or throws `EncodeError`. It never changes `value`. */
export function inspect(value: unknown, useToJSON: boolean = true): unknown {
  items = 1;
  bytes = 0;
  usingToJSON = useToJSON;
  try {
    return visit(value, 0, "");
  } catch (error) {
    if (!(error instanceof Unsendable)) throw error;
    const { what, path } = error;
    const shown = path.slice(0, SHOWN_STEPS).join("") + (path.length > SHOWN_STEPS ? "…" : "");
    throw new EncodeError(`cannot send value${shown}: ${what}`);
  }
}

/** How many items the value that was last inspected has. */
export function inspectedItems(): number {
  return items;
}

/** A number of bytes that the encoding of that value is no shorter than. */
export function inspectedBytes(): number {
  return bytes;
}

function within(error: unknown, step: string): unknown {
  if (error instanceof Unsendable) error.path.unshift(step);
  return error;
}

function countItems(more: number): void {
  if ((items += more) > MAX_ITEMS) throw tooManyItems();
}

function tooManyItems(): Unsendable {
  return new Unsendable(
    `the message has over ${count(MAX_ITEMS)} items (split it, or use a typed array for numbers)`,
  );
}

/** The value's container has counted it. */
function visit(value: unknown, depth: number, key: string | number): unknown {
  if (typeof value !== "object" || value === null) return visitPrimitive(value);
  if (!usingToJSON || !hasToJSON(value)) return visitObject(value, depth);
  const json = callToJSON(value, key);
  return typeof json === "object" && json ? visitObject(json, depth) : visitPrimitive(json);
}

/** Takes the commonest values without the call of `visit`, which recurses and so is not inlined. */
function isTextOrNumber(value: unknown): boolean {
  if (typeof value !== "string") return typeof value === "number";
  bytes += value.length;
  return true;
}

function visitPrimitive(value: unknown): unknown {
  if (typeof value === "string") bytes += value.length;
  else if (typeof value === "bigint") visitBigint(value);
  else if (typeof value === "function" || typeof value === "symbol") {
    throw new Unsendable(`it is a ${typeof value}`);
  }
  return value;
}

function visitBigint(value: bigint): void {
  if (value < BIGNUM && value > -BIGNUM) return;
  const magnitude = value < 0n ? -1n - value : value;
  if (magnitude >= BIGINT_BOUND) {
    throw new Unsendable(`it is a bigint of over ${count(MAX_BIGINT_BYTES)} bytes`);
  }
  countItems(Math.ceil(magnitude.toString(16).length / 2));
}

function visitObject(value: object, depth: number): object {
  const { constructor } = value;
  if (constructor === Object) return visitFields(value, deeper(depth));
  if (!Array.isArray(value)) return visitInstance(localBuiltIn(value), depth);
  const elements = visitElements(value, deeper(depth));
  // cbor-x reads any other array through its iterator, if it has one.
  return constructor === Array ? elements : copyOf(elements);
}

function deeper(depth: number): number {
  if (depth < MAX_DEPTH) return depth + 1;
  throw new Unsendable(`it is nested over ${MAX_DEPTH} levels deep, or contains itself`);
}

function visitInstance(value: object, depth: number): object {
  if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) {
    bytes += value.byteLength;
    return ArrayBuffer.isView(value) ? localView(value) ?? refuseInstance(value) : value;
  }
  if (value instanceof Date) return value;
  if (value instanceof Set) {
    const members = [...value];
    const sent = visitElements(members, deeper(depth));
    return sent === members ? value : new Set(sent);
  }
  if (value.constructor === Map) return visitEntries(value as Map<unknown, unknown>, deeper(depth));
  return isRecord(value) ? visitFields(value, deeper(depth)) : refuseInstance(value);
}

/** Whether an object's own fields are all that there is to it. */
function isRecord(value: object): boolean {
  if (kindOf(value) !== "Object" || value instanceof Tag || value instanceof Error) return false;
  if (Symbol.iterator in value || Symbol.asyncIterator in value) return false;
  if (Object.keys(value).length > 0) return true;
  // An empty instance may have private fields. Another realm's `{}` has none.
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

function refuseInstance(value: object): never {
  const name = value.constructor?.name || kindOf(value);
  let advice = kindOf(value) === "Promise" ? "await it first" : "send plain data instead";
  if (!usingToJSON && hasToJSON(value)) advice += ", or leave useToJSON on";
  throw new Unsendable(`an instance of ${name} would not arrive whole (${advice})`);
}

function visitFields(value: object, depth: number): object {
  const before = items;
  let uncounted = 0;
  let replaced: Map<string, unknown> | undefined;
  for (const key in value) {
    // V8 compiles this form of the test away inside `for…in`, and `Object.hasOwn` it does not.
    if (!Object.prototype.hasOwnProperty.call(value, key)) continue;
    uncounted += 2;
    bytes += key.length;
    try {
      const field = (value as Record<string, unknown>)[key];
      if (isTextOrNumber(field)) continue;
      // Before going deeper, or a wide object that contains itself would be read at every level.
      countItems(uncounted);
      uncounted = 0;
      const sent = visit(field, depth, key);
      if (sent !== field) (replaced ??= new Map()).set(key, sent);
    } catch (error) {
      throw within(error, `.${key.slice(0, 40)}`);
    }
  }
  countItems(uncounted);
  if (items === before && (Symbol.iterator in value || Symbol.asyncIterator in value)) {
    throw new Unsendable("an iterable would arrive empty (send an array instead)");
  }
  return replaced ? withFields(value, replaced) : value;
}

function withFields(value: object, replaced: Map<string, unknown>): object {
  return Object.fromEntries(
    Object.keys(value).map((key) => [
      key,
      replaced.has(key) ? replaced.get(key) : Reflect.get(value, key),
    ]),
  );
}

function visitElements(value: unknown[], depth: number): unknown[] {
  let copy: unknown[] | undefined;
  const { length } = value;
  countItems(length);
  for (let index = 0; index < length; index++) {
    try {
      const element = value[index];
      if (isTextOrNumber(element)) continue;
      const sent = visit(element, depth, index);
      if (sent !== element) (copy ??= copyOf(value))[index] = sent;
    } catch (error) {
      throw within(error, `[${index}]`);
    }
  }
  if (value.length !== length) throw new Unsendable("its length changed while it was being read");
  return copy ?? value;
}

/** Unlike `slice` and spreading, this runs none of a subclass's code. */
function copyOf(array: unknown[]): unknown[] {
  return Array.from(Array.prototype.values.call(array));
}

function visitEntries(value: Map<unknown, unknown>, depth: number): object {
  let copy: [unknown, unknown][] | undefined;
  let index = 0;
  countItems(2 * value.size);
  for (const [key, entry] of value) {
    try {
      const sentKey = visit(key, depth, "");
      const sent = visit(entry, depth, typeof key === "string" ? key : "");
      if (!Object.is(sentKey, key) || !Object.is(sent, entry)) {
        (copy ??= [...value])[index] = [sentKey, sent];
      }
    } catch (error) {
      throw within(error, `[entry ${index}]`);
    }
    index++;
  }
  return copy ? new Map(copy) : value;
}
