/**
 * `node:vm` and each iframe have built-in classes of their own. cbor-x knows only this realm's, and
 * writes any other as a list or as an empty object.
 */

type ViewClass = new (
  buffer: ArrayBufferLike,
  byteOffset: number,
  length: number,
) => ArrayBufferView;

const TYPED_ARRAYS = new Map<string, ViewClass>([
  Uint8Array,
  Uint8ClampedArray,
  Uint16Array,
  Uint32Array,
  BigUint64Array,
  Int8Array,
  Int16Array,
  Int32Array,
  BigInt64Array,
  Float32Array,
  Float64Array,
].map((Class) => [Class.name, Class]));

/** The name of the built-in class that an object is an instance of, in whichever realm. */
export function kindOf(value: object): string {
  return Object.prototype.toString.call(value).slice(8, -1);
}

/** A view of the same bytes that cbor-x knows, unless CBOR has no place for this kind. */
export function localView(view: ArrayBufferView): ArrayBufferView | undefined {
  if (view instanceof Uint8Array) return view;
  const { buffer, byteOffset, byteLength } = view;
  const kind = kindOf(view);
  if (kind === "DataView") return new Uint8Array(buffer, byteOffset, byteLength);
  const Class = TYPED_ARRAYS.get(kind);
  if (!Class) return undefined;
  return view instanceof Class ? view : new Class(buffer, byteOffset, (view as Uint8Array).length);
}

/**
 * This realm's equal of another's `ArrayBuffer`, `Date`, `Set` or `Map`. Any other object is
 * returned as it is, and one that only claims to be of those kinds throws.
 */
export function localBuiltIn(value: object): object {
  if (value instanceof Object) return value;
  switch (kindOf(value)) {
    case "ArrayBuffer":
      return new DataView(value as ArrayBuffer);
    case "Date":
      return new Date(Date.prototype.getTime.call(value));
    case "Set":
      return new Set(Set.prototype.values.call(value));
    case "Map":
      // A subclass is refused, whatever its realm.
      return (value as object).constructor.name === "Map"
        ? new Map(Map.prototype.entries.call(value))
        : value;
    default:
      return value;
  }
}
