/** The fields of one section of `INFO`. */
export function parseInfo(reply: unknown): Record<string, string | undefined> {
  const fields = String(reply).matchAll(/^(\w+):(.*?)\r?$/gm);
  return Object.fromEntries(Array.from(fields, ([, name, value]) => [name, value]));
}
