import { encode } from "../../codec/encode.ts";
import { useEffect, useRef } from "./react.ts";

/** Text that is equal for values that would be sent alike, for a list of dependencies. */
export function keyOf(value: unknown): string {
  return encode(value).join();
}

/** The value of the latest render, for an effect that should not start again when it changes. */
export function useLatest<Value>(value: Value): { readonly current: Value } {
  const latest = useRef(value);
  useEffect(() => void (latest.current = value));
  return latest;
}
