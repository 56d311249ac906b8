/**
 * Gives each typed array in a freshly decoded value a buffer of its own. Otherwise they are views of
 * one that holds other messages too, and transferring it would destroy those.
 */
export function withOwnBytes(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (ArrayBuffer.isView(value)) return (value as Uint8Array).slice();
  if (Array.isArray(value)) return value.map(withOwnBytes);
  if (value instanceof Set) return new Set(Array.from(value, withOwnBytes));
  if (value instanceof Map) return new Map(withOwnBytes([...value]) as [unknown, unknown][]);
  const fields = value as Record<string, unknown>;
  for (const key of Object.keys(fields)) fields[key] = withOwnBytes(fields[key]);
  return fields;
}
