/** Numbers as people read them. */

const UNITS = ["B", "kB", "MB", "GB", "TB"];

export function formatBytes(bytes: number): string {
  let unit = 0;
  for (; bytes >= 999.5 && unit < UNITS.length - 1; unit++) bytes /= 1000;
  return `${bytes.toFixed(unit === 0 ? 0 : 1)} ${UNITS[unit]}`;
}

export function formatCount(count: number): string {
  return count.toLocaleString("en-US");
}

export function plural(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** In the largest unit of which there are at least two. */
export function formatDuration(ms: number): string {
  return inLargestUnit(ms, Math.floor);
}

/** The same, rounded up. */
export function formatLimit(ms: number): string {
  return inLargestUnit(ms, Math.ceil);
}

function inLargestUnit(ms: number, round: (count: number) => number): string {
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000]] as const;
  const [name, size] = units.find(([, size]) => ms >= 2 * size) ?? ["s", 1000];
  return `${Math.max(0, round(ms / size))} ${name}`;
}
